"""`train_best`, the planner, and the methods that keep no examples, on one task set."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import taskorder as to

from .command import kept
from .rivals import jointly
from .search_settings import BUDGET
from .trial import Row, Trial


@cache
def _seconds_of_one_run(name: str, task_seed: int, work: Path) -> float:
    trial = Trial(name, task_seed, work)
    to.train(trial.learner.replace(steps=2), trial.tasks[:1], **trial.options)  # so that no import is timed
    start = time.process_time()
    to.train(trial.learner, trial.tasks, **trial.options)
    return time.process_time() - start


def searched(trial: Trial, method: str, **options: Any) -> Iterator[Row]:
    "Time is processor time on one thread, against that of one `train`."
    one_run = _seconds_of_one_run(trial.name, trial.task_seed, trial.work)
    tasks = trial.tasks  # which are read before the clock starts
    start = time.process_time()
    best = to.train_best(trial.learner, tasks, budget=BUDGET, n_jobs=1, **options, **trial.options)
    yield {
        "method": method,
        "score": best.average,
        "cost": best.cost,
        "time": (time.process_time() - start) / one_run,
        "winner": "plain" if best.learner.method is None else repr(best.learner.method),
        "tried": len(best.tried),
        "merged": len(best.merged),
    }


def planned(trial: Trial) -> Iterator[Row]:
    plan = to.choose_order(
        trial.learner, trial.tasks, budget=BUDGET - 1, objective="average", n_jobs=1, **trial.options
    )
    [score] = trial.final_scores([plan.order])
    yield {"method": "choose_order", "score": score, "cost": plan.cost + 1}


def jointly_then_solved(trial: Trial) -> Iterator[Row]:
    kept(trial.path("joint"), lambda: jointly(trial))
    # The head is about to be replaced, so any task's will do.
    model = to.load_model(trial.learner, trial.path("joint", ".safetensors"), trial.tasks[0].name)
    run = to.train(trial.learner.replace(model=model, method=to.AnalyticHead()), trial.tasks, **trial.options)
    yield {"method": "joint, solved head", "score": run.average}
    bypassing = trial.learner.replace(model=model, method=to.AnalyticHead(bypass=True))
    with suppress(to.stage.Misfit):
        run = to.train(bypassing, trial.tasks, **trial.options)
        yield {"method": "joint, solved head with bypass", "score": run.average}


def frozen(trial: Trial) -> Iterator[Row]:
    [score] = trial.final_scores(trial.random_orders(1), method=to.AnalyticHead())
    yield {"method": "frozen features", "score": score}


def with_regmean(trial: Trial) -> Iterator[Row]:
    [score] = trial.final_scores(trial.random_orders(1), method=to.RegMean(examples=None))
    yield {"method": "RegMean", "score": score}
