"""A whole study: all 24 orders of four MNIST tasks."""

from itertools import permutations

import numpy as np

import taskorder as to

from .measure import Row, in_fresh_process, timed
from .peers import avalanche_run, plain_run

STEPS = 1000
CONTENDERS = ["plain PyTorch loop", "Avalanche", "fused step", "+ shared prefixes", "+ every core"]


def _study(contender: str) -> Row:
    tasks = to.split_tasks("mnist", 4, size=16)
    orders, learner = list(permutations(tasks)), to.Learner(to.relu_net, steps=STEPS, device="cpu")
    work = {
        "plain PyTorch loop": lambda: [plain_run(order, STEPS) for order in orders],
        "Avalanche": lambda: [avalanche_run(order, STEPS) for order in orders],
        "fused step": lambda: [to.train(learner, tasks, order, progress=False).accuracy for order in orders],
        "+ shared prefixes": lambda: (
            to.train_orders(learner, tasks, orders, n_jobs=1, progress=False).accuracy
        ),
        "+ every core": lambda: to.train_orders(learner, tasks, orders, progress=False).accuracy,
    }
    # The peers' imports and first-call costs are left out of their time. Our workers' start is counted.
    if warm_up := {"plain PyTorch loop": plain_run, "Avalanche": avalanche_run}.get(contender):
        warm_up(tasks, 2)
    seconds, tables = timed(work[contender])
    means = {
        f.__name__: np.mean([f(table) for table in tables]) for f in (to.average_accuracy, to.forgetting)
    }
    return {"contender": contender, "seconds": seconds, **means}


def against_peers() -> list[Row]:
    return [in_fresh_process(_study, contender) for contender in CONTENDERS]


def _scaled(case: str, n_orders: int, n_train: int) -> Row:
    tasks = to.grating_tasks(6, n_train=n_train)
    every_order = list(permutations(task.name for task in tasks))
    orders = [every_order[index] for index in np.random.default_rng(0).permutation(720)[:n_orders]]
    learner = to.Learner(to.relu_net, epochs=1, device="cpu")
    seconds, _ = timed(lambda: to.train_orders(learner, tasks, orders, n_jobs=2, progress=False))
    trainings = len({order[:length] for order in orders for length in range(1, 7)})
    return {
        "case": case,
        "orders": n_orders,
        "examples": 6 * n_train,
        "trainings": trainings,
        "seconds": seconds,
    }


def scaling() -> list[Row]:
    cases = [("base", 24, 6400), ("10 × the orders", 240, 6400), ("10 × the examples", 24, 64_000)]
    return [in_fresh_process(_scaled, *case) for case in cases]
