"""`train_best` beside its rivals and controls, on one task set."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

import taskorder as to
from taskorder.planning.cost import holding_out
from taskorder.training.averaging import averaged
from taskorder.training.state import State
from taskorder.training.trainer import Trainer

from .search_settings import BUDGETS, SEED, SearchSetting

Row = dict[str, Any]
HELD_OUT = 300  # examples a task that the rivals judge on, for which they aren't charged
RATE_FACTORS = (1, 0.4, 2.5)


class Judge:
    "Trains whole orders with examples held out as `train_best` holds them out, and scores only their ends."

    def __init__(self, learner: to.Learner, tasks: Sequence[to.Task]) -> None:
        self.whole = Trainer(learner, tasks)
        self.held = holding_out(self.whole, SEED, HELD_OUT, keeps_run=True)

    def trained(self, order: Sequence[str], rate_factor: float = 1) -> State:
        learner = self.held.learner
        trainer = self.held.with_learner(learner.replace(lr=learner.lr * rate_factor))
        state = trainer.start(SEED)
        for name in order:
            trainer.fit(state, name, SEED)
        return state

    def scores(self, state: State) -> tuple[float, float]:
        "The held-out merit, and the validation score."
        held, val = (np.mean([*each.evaluate(state, SEED).values()]) for each in (self.held, self.whole))
        return self.whole.scale.sign * float(held), float(val)


def searched(setting: SearchSetting, tasks: Sequence[to.Task], merge: bool) -> Iterator[Row]:
    "Time is processor time on one thread, against that of the budget's number of `train` calls."
    options: dict[str, Any] = {"seed": SEED, "progress": False}
    to.train(setting.learner.replace(steps=2), tasks, **options)  # so that no import is timed
    start = time.process_time()
    to.train(setting.learner, tasks, **options)
    one_run = time.process_time() - start
    for budget in BUDGETS:
        start = time.process_time()
        best = to.train_best(setting.learner, tasks, budget=budget, merge=merge, n_jobs=1, **options)
        yield {
            "method": "train_best, merge" if merge else "train_best",
            "budget": budget,
            "score": best.average,
            "cost": best.cost,
            "time": (time.process_time() - start) / (budget * one_run),
            "tried": len(best.tried),
            "merged": len(best.merged),
        }


def planned(setting: SearchSetting, tasks: Sequence[to.Task], known: dict[str, float]) -> Iterator[Row]:
    "`known` holds the scores of orders that the yardstick has trained already."
    options: dict[str, Any] = {"seed": SEED, "progress": False}
    for budget in BUDGETS:
        plan = to.choose_order(
            setting.learner, tasks, budget=budget - 1, objective="average", n_jobs=1, **options
        )
        if (name := " → ".join(plan.order)) not in known:
            known[name] = to.train(setting.learner, tasks, plan.order, **options).average
        yield {"method": "choose_order", "budget": budget, "score": known[name], "cost": plan.cost + 1}


def at_random(setting: SearchSetting, tasks: Sequence[to.Task], task_seed: int) -> Iterator[Row]:
    "The best of some random orders and, where orders are merged, the controls, which start from the first."
    judge, rng = Judge(setting.learner, tasks), np.random.default_rng([task_seed, SEED])
    orders: dict[tuple[str, ...], None] = {}
    while len(orders) < max(BUDGETS):
        orders[tuple(rng.permutation(judge.whole.names).tolist())] = None
    first, *others = orders
    state = judge.trained(first)
    results = [judge.scores(each) for each in (state, *map(judge.trained, others))]
    for _, score in results:
        yield {"method": "one random order", "budget": 1, "score": score, "cost": 1}
    for budget in BUDGETS:
        yield {
            "method": "best of random",
            "budget": budget,
            "score": max(results[:budget])[1],
            "cost": budget,
        }
    if setting.merges:
        rates = [results[0], *map(judge.scores, map(partial(judge.trained, first), RATE_FACTORS[1:]))]
        yield {"method": "tuned rate", "budget": len(rates), "score": max(rates)[1], "cost": len(rates)}
        halfway = judge.scores(averaged([state, judge.whole.start(SEED)]))[1]
        yield {"method": "pulled back", "budget": 1, "score": halfway, "cost": 1}


def jointly(setting: SearchSetting, tasks: Sequence[to.Task]) -> Iterator[Row]:
    joint = to.train_jointly(setting.learner, tasks, seed=SEED, progress=False)
    yield {"method": "joint", "budget": 1, "score": joint.average, "cost": 1}
