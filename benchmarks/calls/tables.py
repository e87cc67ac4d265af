"""The calls that take a table: metrics, statistics, paths, and audits of runs that exist."""

import json
from dataclasses import replace
from itertools import combinations, pairwise
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.stats.power import TTestPower

import taskorder as to

from . import by_pandas
from .case import Case, Inputs


def square(n: int, folder: Path) -> SimpleNamespace:
    """A table of random numbers between named tasks, which serves as scores and as distances."""
    names = [f"task{number}" for number in range(n, 0, -1)]
    cells = np.random.default_rng(0).random((n, n)) / 2 + np.eye(n) / 2
    table = pd.DataFrame(cells, names, names)
    table.to_csv(folder / "table.csv")
    return SimpleNamespace(table=table, cells=cells, names=names, initial=np.full(n, 0.2), folder=folder)


def samples(n: int, folder: Path) -> np.ndarray:
    return np.random.default_rng(0).normal([[0.3], [0]], 1, (2, n))


def _scores(order: tuple[str, ...], seed: int) -> np.ndarray:
    rng = np.random.default_rng([seed, *(int(task) for task in order)])
    return rng.integers(0, 1000, (len(order), len(order))) / 1000


def study(size: tuple[int, int], folder: Path) -> SimpleNamespace:
    """The runs of some orders with three seeds, as a long file, a table with a row a run, a log, and a report."""
    n_tasks, n_orders = size
    rng = np.random.default_rng(0)
    drawn = (tuple(map(str, rng.permutation(n_tasks))) for _ in range(10 * n_orders))
    orders = list(dict.fromkeys(drawn))[:n_orders]
    long, short, lines = [], [], []
    for order in orders:
        names = [f"task{task}" for task in order]
        text = " > ".join(names)
        for seed in range(3):
            scores = _scores(order, seed)
            cells = [(stage + 1, task, score) for (stage, task), score in np.ndenumerate(scores)]
            long += [(text, seed, stage, names[task], score) for stage, task, score in cells]
            short.append((text, seed, by_pandas.forgetting(pd.DataFrame(scores)), scores[-1].mean()))
            seen = {f"accuracy_{t + 1}_task{stage}": float(100 * x) for stage, t, x in cells if t < stage}
            lines.append(str({"model": "der", "custom_task_order": ",".join(order), "seed": seed} | seen))
    table = pd.DataFrame(long, columns=["order", "seed", "stage", "task", "accuracy"])
    table.to_csv(folder / "long.csv", index=False)
    unrounded = np.random.default_rng(1).random(len(table))
    table.assign(accuracy=unrounded).to_csv(folder / "unrounded.csv", index=False)
    runs = pd.DataFrame(short, columns=["order", "seed", "forgetting", "average_accuracy"])
    runs.to_csv(folder / "runs.csv", index=False)
    (folder / "logs.pyd").write_text("\n".join(lines))
    noise = rng.normal(0, 0.1, (3, len(runs)))
    rivals = [runs.assign(learner=f"method {n}", average_accuracy=0.5 + n / 10 + noise[n]) for n in range(3)]
    learners = pd.concat(rivals, ignore_index=True)
    reports = {"audit": to.audit_runs(runs), "ranking": to.audit_runs(learners)}
    return SimpleNamespace(orders=orders, runs=runs, learners=learners, folder=folder, **reports)


def _long_file(call: str, name: str, extra: str) -> Case:
    return Case(
        call,
        STUDIES,
        lambda x: to.audit_runs(x.folder / name),
        lambda x: pd.read_csv(x.folder / name).groupby(["order", "seed"]).accuracy.mean(),
        "read_csv and a groupby",
        extra,
    )


def _external_runs(given: Any, **options: Any) -> pd.DataFrame:
    trainer = to.External(_scores, version="1")
    return to.train_orders(trainer, given.orders[0], given.orders, seeds=range(3), n_jobs=1, **options)


def stored(size: tuple[int, int], folder: Path) -> Path:
    _external_runs(study(size, folder), store=folder / "store", progress=False)
    return folder / "store"


def _looped_runs(given: Any) -> pd.DataFrame:
    runs = [(order, seed) for order in given.orders for seed in range(3)]
    tables = [pd.DataFrame(_scores(order, seed), order, order) for order, seed in runs]
    table = pd.DataFrame(runs, columns=["order", "seed"])
    return table.assign(accuracy=tables, forgetting=[*map(by_pandas.forgetting, tables)])


def _paired_tests(given: Any) -> list:
    means = given.learners.pivot_table("average_accuracy", "order", "learner")
    return [means.mean(), *(stats.ttest_rel(means[a], means[b]) for a, b in combinations(means, 2))]


def _t_test(pair: np.ndarray) -> list[float]:
    test = stats.ttest_rel(*pair)
    return [test.pvalue, test.confidence_interval().low]


def _compared(pair: np.ndarray) -> list[float]:
    test = to.stats.compare(*pair, paired=True)
    return [test.p, test.ci_low]


def _runs_for_power(pair: np.ndarray) -> float:
    gaps = pair[0] - pair[1]
    return np.ceil(TTestPower().solve_power(abs(gaps.mean()) / gaps.std(ddof=1), alpha=0.05, power=0.8))


SQUARES = Inputs(square, {"5 tasks": 5, "100 tasks": 100})
PATHS = Inputs(square, {"7 tasks": 7, "40 tasks": 40})
SAMPLES = Inputs(samples, {"10 pairs": 10, "10,000 pairs": 10_000})
STUDIES = Inputs(study, {"36 runs of 4 tasks": (4, 12), "3,600 runs of 8 tasks": (8, 1200)})
TRIALS = Inputs(study, {"36 runs of 4 tasks": (4, 12), "600 runs of 8 tasks": (8, 200)})

LAYOUT = "It works out the table's layout from its labels and empty cells, and checks the cells it reads."
CHECKS = "It checks that the table is square and finite, with the same names on both axes."
REPORT = (
    "It corrects the test for unequal and shared noise, and tests each position and the average score too."
)

CASES = [
    Case(
        "average_accuracy",
        SQUARES,
        lambda x: to.average_accuracy(x.table),
        lambda x: x.table.iloc[-1].mean(),
        "the last row's mean",
        LAYOUT,
        True,
    ),
    Case(
        "forgetting",
        SQUARES,
        lambda x: to.forgetting(x.table),
        lambda x: by_pandas.forgetting(x.table),
        "NumPy",
        LAYOUT,
        True,
    ),
    Case(
        "backward_transfer",
        SQUARES,
        lambda x: to.backward_transfer(x.table),
        lambda x: (x.table.iloc[-1] - np.diag(x.table))[:-1].mean(),
        "pandas",
        LAYOUT,
        True,
    ),
    Case(
        "forward_transfer",
        SQUARES,
        lambda x: to.forward_transfer(x.table, x.initial),
        lambda x: (np.diag(x.table, 1) - x.initial[1:]).mean(),
        "NumPy",
        LAYOUT,
        True,
    ),
    Case("compare", SAMPLES, _compared, _t_test, "SciPy's t test and its interval", agree=True),
    Case(
        "required_runs",
        SAMPLES,
        lambda x: to.stats.required_runs(*x, paired=True),
        _runs_for_power,
        "statsmodels' solve_power",
        agree=True,
    ),
    Case(
        "best_path",
        PATHS,
        lambda x: to.best_path(x.table).length,
        lambda x: by_pandas.longest_path(x.table),
        "every order of 7, and OR-Tools for 40",
        "It first finds a good path by local search, which it can return if the time runs out.",
        True,
    ),
    Case(
        "path_length",
        SQUARES,
        lambda x: to.paths.path_length(x.table, x.names),
        lambda x: sum(x.table.loc[step] for step in pairwise(x.names)),
        "a sum of pandas cells",
        CHECKS,
        True,
    ),
    Case(
        "distance_graph",
        SQUARES,
        lambda x: to.paths.distance_graph(x.table),
        lambda x: nx.from_pandas_adjacency(x.table, nx.DiGraph),
        "networkx",
        CHECKS,
    ),
    _long_file(
        "audit_runs on a long file",
        "long.csv",
        "It looks for repeated and failed runs, and gives each run its forgetting and a labelled table of scores.",
    ),
    _long_file(
        "audit_runs on a long file of unrounded scores",
        "unrounded.csv",
        "It also reads each distinct cell as text first, to find decimal commas, percentages and words for failure.",
    ),
    Case(
        "audit_runs with its test",
        STUDIES,
        lambda x: to.audit_runs(x.runs).p_value,
        lambda x: by_pandas.order_test(x.runs),
        "a pivot and an F test",
        "It parses the orders, looks for repeated and failed runs, and corrects the test for unequal and shared noise.",
    ),
    Case(
        "Audit.verdict",
        STUDIES,
        lambda x: replace(x.audit).verdict,
        lambda x: by_pandas.summary(x.runs),
        "the F test, and means by order and position",
        REPORT,
    ),
    Case(
        "Audit.to_csv",
        STUDIES,
        lambda x: x.audit.to_csv(),
        lambda x: x.runs.to_csv(),
        "pandas' to_csv",
        "It makes sure that each order reads back as it is, and that no cell is a formula.",
    ),
    Case(
        "Audit.to_latex",
        STUDIES,
        lambda x: replace(x.audit).to_latex(),
        lambda x: (by_pandas.order_test(x.runs), by_pandas.by_order(x.runs).to_latex()),
        "the F test and pandas' to_latex",
        "It corrects the test for unequal and shared noise, and tabulates the average score too.",
    ),
    Case(
        "Ranking.verdict",
        STUDIES,
        lambda x: (
            to.rankings.Ranking({name: replace(audit) for name, audit in x.ranking.audits.items()}).verdict
        ),
        _paired_tests,
        "a pivot, and t tests of three learners",
        "It tests each pair for a reversal, allows for seeds, and simulates the runs that an unclear lead needs.",
    ),
    Case(
        "read_log",
        TRIALS,
        lambda x: to.read_log(x.folder / "logs.pyd").forgetting,
        lambda x: by_pandas.mammoth_runs(x.folder / "logs.pyd").forgetting,
        "a regular expression for Mammoth's log",
        "It tries each tool's format, tells learners apart by their settings, and looks for copies and mixed units.",
        True,
    ),
    Case(
        "train_orders with External",
        TRIALS,
        lambda x: _external_runs(x, progress=False).forgetting,
        lambda x: _looped_runs(x).forgetting,
        "a loop over a trainer that takes no time",
        "It gives each run a key and a folder, and checks, labels and scores the table that comes back.",
        True,
    ),
    Case(
        "read_store",
        TRIALS._replace(make=stored),
        to.read_store,
        lambda store: pd.DataFrame(json.loads(file.read_text()) for file in store.glob("runs/*.json")),
        "json.loads of each file",
        "It checks each entry, and gives each run its labelled table of scores and its forgetting.",
    ),
]
