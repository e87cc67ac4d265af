"""What a user would write with pandas, NumPy, SciPy and OR-Tools. Scripts import it, so it has no relative import."""

import re
from itertools import pairwise, permutations
from pathlib import Path

import numpy as np
import pandas as pd


def forgetting(table: pd.DataFrame) -> float:
    scores = table.to_numpy()
    return (np.tril(scores)[:-1, :-1].max(axis=0) - scores[-1, :-1]).mean()


def longest_path(table: pd.DataFrame) -> float:
    """Its length, by trying every order of a few tasks, and by OR-Tools for more."""
    weights = table.to_numpy()
    n = len(weights)
    if n <= 8:
        return max(sum(weights[step] for step in pairwise(order)) for order in permutations(range(n)))
    from ortools.sat.python import cp_model

    model = cp_model.CpModel()
    arcs = {arc: model.new_bool_var("") for arc in permutations(range(n + 1), 2)}
    model.add_circuit([(*arc, used) for arc, used in arcs.items()])
    model.maximize(sum(round(1e9 * weights[arc]) * used for arc, used in arcs.items() if n not in arc))
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.solve(model)
    return solver.objective_value / 1e9


def order_test(runs: pd.DataFrame) -> float:
    """The p value of order, in a two-way analysis of variance."""
    from scipy import stats

    grid = runs.pivot(index="order", columns="seed", values="forgetting").to_numpy()
    n_orders, n_seeds = grid.shape
    residuals = grid - grid.mean(axis=0) - grid.mean(axis=1, keepdims=True) + grid.mean()
    dfs = n_orders - 1, (n_orders - 1) * (n_seeds - 1)
    return stats.f.sf(n_seeds * grid.mean(axis=1).var(ddof=1) / (np.square(residuals).sum() / dfs[1]), *dfs)


def by_order(runs: pd.DataFrame) -> pd.DataFrame:
    return runs.groupby("order")["forgetting"].agg(["mean", "std"]).sort_values("mean")


def by_position(runs: pd.DataFrame) -> pd.DataFrame:
    placed = runs.assign(task=runs["order"].str.split(" > ")).explode("task")
    return placed.assign(position=placed.groupby(level=0).cumcount()).pivot_table(
        "forgetting", "task", "position"
    )


def summary(runs: pd.DataFrame) -> tuple:
    return order_test(runs), by_order(runs), by_position(runs)


def mammoth_runs(log: Path | str) -> pd.DataFrame:
    rows = []
    for line in Path(log).read_text().splitlines():
        cells = np.array(re.findall(r"'accuracy_(\d+)_task(\d+)': ([\d.]+)", line), dtype=float)
        tasks, stages = cells[:, :2].T.astype(int) - 1
        scores = np.full((stages.max() + 1, tasks.max() + 1), np.nan)
        scores[stages, tasks] = cells[:, 2]
        table = pd.DataFrame(scores)
        order, seed = re.search(r"'custom_task_order': '(.*?)', 'seed': (\d+)", line).groups()
        rows.append({"order": order, "seed": seed, "forgetting": forgetting(table), "accuracy": table})
    return pd.DataFrame(rows)
