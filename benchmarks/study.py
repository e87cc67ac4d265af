"""A whole study: all 24 orders of four tasks."""

from functools import partial
from itertools import permutations

import numpy as np
import torch
from torch import Tensor, nn

import taskorder as to

from .leaderboard.settings import CNN, small_cnn
from .measure import Row, empty_compiler_cache, in_fresh_process, mean_results, timed
from .peers import avalanche_run, plain_run

_PEERS = {"plain PyTorch loop": plain_run, "Avalanche": avalanche_run}


def _mlp() -> tuple[to.Learner, list[to.Task]]:
    def split(teacher: nn.Module, n: int) -> tuple[Tensor, Tensor]:
        inputs = torch.randn(n, 32)
        outputs = teacher(inputs)[:, 0]
        return inputs, (outputs > outputs.median()).long()

    def mlp(width: int) -> nn.Module:
        return nn.Sequential(nn.Linear(32, width), nn.ReLU(), nn.Linear(width, 1))

    teachers = {name: mlp(8) for name in "ABCD"}
    tasks = [to.Task(name, split(teacher, 4000), split(teacher, 1000)) for name, teacher in teachers.items()]
    return to.Learner(mlp(128), steps=2000, batch_size=32, optimizer=torch.optim.Adam), tasks


_NETS = {
    "mlp": _mlp,
    "cnn": lambda: (CNN.replace(model=small_cnn()), to.split_tasks("cifar10", 4)),
    "relu": lambda: (to.Learner(to.relu_net()), to.split_tasks("mnist", 4, size=16)),
}


def _study(net: str, contender: str) -> Row:
    torch.manual_seed(0)
    learner, tasks = _NETS[net]()
    learner = learner.replace(device="cpu", compile="compiled" in contender)
    orders = list(permutations(tasks))
    # The peers' imports and first-call costs are left out of their time. Our workers' start is counted.
    if peer := _PEERS.get(contender):
        peer(learner.replace(steps=2), tasks)
        seconds, tables = timed(lambda: [peer(learner, order) for order in orders])
    else:
        study = partial(to.train_orders, learner, tasks, orders, progress=False)
        if "second call" in contender:
            study(seeds=[1])
        seconds, runs = timed(study)
        tables = runs.accuracy
    return {"contender": contender, "seconds": seconds, **mean_results(tables)}


def study_times(net: str) -> list[Row]:
    ours = ["train_orders", "compiled, cold cache", "compiled, warm cache"]
    more = {"relu": ["Avalanche"], "mlp": ["compiled, second call"]}.get(net, [])
    with empty_compiler_cache():
        return [in_fresh_process(_study, net, each) for each in ["plain PyTorch loop", *ours, *more]]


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
