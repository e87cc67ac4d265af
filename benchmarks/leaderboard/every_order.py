"""The yardstick for a search over orders alone: every order of a task set, trained in full."""

from collections.abc import Iterator
from itertools import permutations
from statistics import fmean

from .command import kept
from .trial import Row, Trial


def _each_order(trial: Trial) -> Iterator[Row]:
    orders = list(permutations(task.name for task in trial.tasks))
    for order, score in zip(orders, trial.final_scores(orders), strict=True):
        yield {"order": " → ".join(order), "score": score}


def every_order(trial: Trial) -> Iterator[Row]:
    "The mean order and the best. Each order's score stays in the work folder."
    scores = kept(trial.path("orders"), lambda: _each_order(trial))["score"]
    yield {"method": "mean order", "score": fmean(scores)}
    yield {"method": "best order", "score": trial.setting.best_of(scores)}
