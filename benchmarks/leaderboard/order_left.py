"""Measure how much of the effect of order is left under each method, and write nbs/results/order_left/."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import Parallel, delayed

import taskorder as to

from .command import code_digest, kept, parsed
from .rivals import REPLAY
from .search_settings import SEARCH_SETTINGS
from .trial import Row, Trial

N_SETS = {"air-4": 3, "cnn-5": 2, "rotated-4": 1}
N_ORDERS = 6
N_SEEDS = 3
METHODS: dict[str, Callable[[], Any]] = {
    "plain": lambda: None,
    "replay": lambda: REPLAY,
    "EWC": lambda: to.EWC(),
    "RegMean": lambda: to.RegMean(examples=None),
    "Distill": lambda: to.Distill(),
    "AnalyticHead": lambda: to.AnalyticHead(),
}


def rows(trial: Trial, method: str) -> Iterator[Row]:
    orders = trial.random_orders(N_ORDERS)
    for seed in range(trial.seed * N_SEEDS, (trial.seed + 1) * N_SEEDS):
        scores = trial.final_scores(orders, seed, method=METHODS[method]())
        for order, score in zip(orders, scores, strict=True):
            yield {
                "task_set": trial.task_seed,
                "method": method,
                "order": " → ".join(order),
                "seed": seed,
                "score": score,
            }


def run_task_set(name: str, task_seed: int, work: Path) -> pd.DataFrame:
    trial = Trial(name, task_seed, work)
    return pd.concat(
        kept(trial.path(f"{method}-{code_digest()}"), partial(rows, trial, method)) for method in METHODS
    )


if __name__ == "__main__":
    arguments = parsed("order_left", __doc__, N_SETS)
    for name in arguments.settings:
        seeds = SEARCH_SETTINGS[name].task_seeds[: N_SETS[name]]
        tables = Parallel(arguments.jobs)(delayed(run_task_set)(name, seed, arguments.work) for seed in seeds)
        pd.concat(tables).to_csv(arguments.out / f"{name}.csv", index=False, float_format="%.5g")
