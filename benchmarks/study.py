"""A whole study: all 24 orders of four tasks."""

from itertools import permutations

import numpy as np
import torch

import taskorder as to

from .leaderboard.settings import CNN, small_cnn
from .measure import Row, in_fresh_process, mean_results, timed
from .peers import avalanche_run, plain_run

_PEERS = {"plain PyTorch loop": plain_run, "Avalanche": avalanche_run}
_SECOND_CALL = "train_orders, workers waiting"
_ONE_CORE = "train_orders, one core"


def _study(net: str, contender: str) -> Row:
    torch.manual_seed(0)
    if net == "relu":
        learner, tasks = to.Learner(to.relu_net(), device="cpu"), to.split_tasks("mnist", 4, size=16)
    else:
        learner, tasks = CNN.replace(model=small_cnn(), device="cpu"), to.split_tasks("cifar10", 4)
    orders = list(permutations(tasks))
    # The peers' imports and first-call costs are left out of their time. Our workers' start is counted.
    if peer := _PEERS.get(contender):
        peer(learner.replace(steps=2), tasks)
        seconds, tables = timed(lambda: [peer(learner, order) for order in orders])
    else:
        if contender == _SECOND_CALL:
            to.train_orders(learner.replace(steps=2), tasks, orders[:2], n_jobs=2, progress=False)
        n_jobs = 1 if contender == _ONE_CORE else "auto"
        seconds, runs = timed(lambda: to.train_orders(learner, tasks, orders, n_jobs=n_jobs, progress=False))
        tables = runs.accuracy
    return {"contender": contender, "seconds": seconds, **mean_results(tables)}


def relu_net_study() -> list[Row]:
    contenders = ["Avalanche", "plain PyTorch loop", "train_orders", _SECOND_CALL, _ONE_CORE]
    return [in_fresh_process(_study, "relu", contender) for contender in contenders]


def cnn_study() -> list[Row]:
    return [
        in_fresh_process(_study, "cnn", each) for each in ["plain PyTorch loop", "train_orders", _SECOND_CALL]
    ]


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
