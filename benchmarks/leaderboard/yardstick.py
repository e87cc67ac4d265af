"""What planners are measured against: every order of a task set, or some random ones, trained in full."""

from collections.abc import Iterable, Sequence
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd

import taskorder as to

from .settings import YARDSTICK_SEED, Setting


def train_in_full(
    setting: Setting, tasks: Sequence[to.Task], orders: Iterable[Sequence[str]], store: Path
) -> pd.DataFrame:
    runs = to.train_orders(
        setting.learner, tasks, orders, seeds=[YARDSTICK_SEED], n_jobs=1, store=store, progress=False
    )
    return runs.assign(order=runs["order"].map(" → ".join))[["order", "average_accuracy", "forgetting"]]


def yardstick(setting: Setting, tasks: Sequence[to.Task], task_seed: int, store: Path) -> pd.DataFrame:
    names, rng = [task.name for task in tasks], np.random.default_rng([task_seed, YARDSTICK_SEED])
    if setting.n_random is None:
        return train_in_full(setting, tasks, permutations(names), store)
    orders = [rng.permutation(names).tolist() for _ in range(setting.n_random)]
    return train_in_full(setting, tasks, orders, store)
