"""Take each part out of the planner or the search, where it acts, and write nbs/results/ablations/."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import taskorder as to
from taskorder.planning import best_model, rehearsal, search

from .command import code_digest, kept, parsed
from .search_settings import SEARCH_SETTINGS, SEED
from .settings import FIRST_REPORTED, SETTINGS

Removal = Callable[[], AbstractContextManager]


def without_guide(name: str) -> AbstractContextManager:
    rng = np.random.default_rng(SEED)
    return patch.object(search, name, lambda *_: lambda orders, _: rng.random(len(orders)))


@dataclass(frozen=True)
class Ablation:
    learner: to.Learner
    tasks: Callable[..., Sequence[to.Task]]
    n_sets: int
    parts: dict[str, Removal]
    # Options for `train_best`. Without any, `choose_order` is used.
    search: dict[str, Any] = field(default_factory=dict)


def like(name: str) -> tuple[to.Learner, Callable[..., Sequence[to.Task]]]:
    setting = SEARCH_SETTINGS.get(name) or SETTINGS[name]
    return setting.learner, setting.tasks


ABLATIONS = {
    "plan-mnist-5": Ablation(
        *like("mnist-5"),
        10,
        {
            "later rounds": partial(patch.object, rehearsal, "_LENGTHS", ()),
            "faster BatchNorm": partial(
                patch.object, rehearsal, "_faster_batchnorm", lambda *_: nullcontext()
            ),
        },
    ),
    "plan-cnn-4": Ablation(
        *like("cnn-4"),
        10,
        {"check of faithfulness": partial(patch.object, rehearsal, "_agree", lambda *_: True)},
    ),
    "best-mnist-5": Ablation(
        *like("mnist-5"),
        10,
        {"rehearsal": partial(patch.object, best_model, "_rehearsed", lambda *_: None)},
        {"budget": 3},
    ),
    "best-cnn-5": Ablation(
        *like("cnn-5"), 20, {"forecast": partial(without_guide, "by_forecast")}, {"budget": 3}
    ),
    "best-bert-4": Ablation(
        *like("bert-4"), 10, {"balance": partial(without_guide, "by_balance")}, {"budget": 3, "merge": True}
    ),
}


def rows(ablation: Ablation, task_seed: int) -> Iterator[dict[str, Any]]:
    learner, tasks = ablation.learner, list(ablation.tasks(seed=task_seed))
    options: dict[str, Any] = {"seed": SEED, "progress": False}

    @cache
    def score(order: tuple[str, ...]) -> float:
        return to.train(learner, tasks, order, **options).average

    for part, removal in {"nothing": nullcontext, **ablation.parts}.items():
        with removal():
            if ablation.search:
                result = to.train_best(
                    learner, tasks, methods=[None], n_jobs=1, **ablation.search, **options
                ).average
            else:
                result = score(
                    to.choose_order(learner, tasks, objective="average", n_jobs=1, **options).order
                )
        yield {"task_set": task_seed, "without": part, "score": result}


def run_task_set(name: str, task_seed: int, work: Path) -> pd.DataFrame:
    return kept(work / f"{name}-{task_seed}-{code_digest()}.csv", partial(rows, ABLATIONS[name], task_seed))


if __name__ == "__main__":
    arguments = parsed("ablations", __doc__, ABLATIONS)
    for name in arguments.settings:
        # These decide what the product keeps, so they use the task sets that are for tuning.
        seeds = range(FIRST_REPORTED - ABLATIONS[name].n_sets, FIRST_REPORTED)
        tables = Parallel(arguments.jobs)(delayed(run_task_set)(name, seed, arguments.work) for seed in seeds)
        pd.concat(tables).to_csv(arguments.out / f"{name}.csv", index=False, float_format="%.5g")
