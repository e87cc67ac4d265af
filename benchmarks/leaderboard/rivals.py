"""The rivals of `train_best` that taskorder itself trains, on one task set."""

from collections.abc import Iterator

import numpy as np

import taskorder as to

from .search_settings import BUDGET
from .trial import Row, Split, Trial, rows_of, score_on

MOST_HELD_OUT = 300  # examples a task that the best of random is judged on, for which it isn't charged
HELD_OUT_ONE_IN = 7
REPLAY = to.Replay(per_task=20)


def _holding_out(task: to.Task, rng: np.random.Generator) -> tuple[to.Task, Split]:
    "The task less some training examples, and those. Its `val` is a token few, as `train` scores every stage."
    count = min(MOST_HELD_OUT, task.n_train // HELD_OUT_ONE_IN, task.n_val)
    held, kept = np.split(rng.permutation(task.n_train), [count])
    return to.Task(task.name, rows_of(task.train, kept), rows_of(task.train, held[:2])), rows_of(
        task.train, held
    )


def at_random(trial: Trial) -> Iterator[Row]:
    "Some random orders, and the one of them that is best on held-out examples."
    learner, tasks = trial.cheaply
    rng = np.random.default_rng(trial.seed)
    smaller, held_out = zip(*(_holding_out(task, rng) for task in tasks), strict=True)
    rows = []
    for order in trial.random_orders(BUDGET):
        run = to.train(learner, smaller, order, **trial.options)
        scores = [
            [score_on(learner, run.model_for(task.name), split) for split in (task.val, held)]
            for task, held in zip(tasks, held_out, strict=True)
        ]
        score, judged = np.mean(scores, axis=0)
        rows.append({"method": "one random order", "score": score, "cost": 1, "held_out": judged})
    yield from rows
    best = trial.setting.best_of(rows, key=lambda row: row["held_out"])
    yield best | {"method": "best of random", "cost": BUDGET}


def for_longer(trial: Trial) -> Iterator[Row]:
    [score] = trial.final_scores(trial.random_orders(1), steps=BUDGET * trial.learner.steps)
    yield {"method": "three times the steps", "score": score, "cost": BUDGET}


def with_replay(trial: Trial) -> Iterator[Row]:
    [score] = trial.final_scores(trial.random_orders(1), method=REPLAY)
    yield {"method": "replay", "score": score}


def jointly(trial: Trial) -> Iterator[Row]:
    "Joint training, whose weights are kept wherever its head can be solved."
    joint = to.train_jointly(trial.learner, trial.tasks, **trial.options)
    if trial.setting.has_solvable_head:
        joint.save(trial.path("joint", ".safetensors"))
    yield {"method": "joint", "score": joint.average, "cost": 1}
