"""The wall time of planning and of searching, against that of one `train`, with the same threads."""

from functools import partial

import torch
from torch import nn

import taskorder as to

from .measure import Row, interleaved


def wall_times() -> list[Row]:
    learner, rows = to.Learner(to.relu_net), []
    for data, tasks in {
        "mnist": to.split_tasks("mnist", 5, size=16),
        "gratings": to.grating_tasks(5),
    }.items():
        calls = {"train": to.train, "auto": to.choose_order}
        seconds = interleaved(
            {name: partial(call, learner, tasks, progress=False) for name, call in calls.items()}, 3
        )
        rows.append({"data": data, **seconds, "ratio": seconds["auto"] / seconds["train"]})
    return rows


def _mlp() -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(256, 96), nn.ReLU(), nn.Linear(96, 1))


def search_times() -> list[Row]:
    adam = to.Learner(_mlp, steps=200, batch_size=32, optimizer=torch.optim.Adam, threads=1)
    learners = {
        ("MLP, Adam", 5): adam,
        ("MLP, Adam", 50): adam.replace(steps=30),
        ("ReLU net, SGD", 5): to.Learner(to.relu_net, threads=1),
        ("ReLU net, SGD", 50): to.Learner(to.relu_net, steps=100, lr=0.01, threads=1),
    }
    rows = []
    for (model, n), learner in learners.items():
        tasks = to.grating_tasks(n, n_train=600, n_val=200, seed=2000)
        to.train(learner.replace(steps=2), tasks[:1], progress=False)  # so that no import is timed
        search = partial(to.train_best, learner, tasks, n_jobs=1, progress=False)
        calls = {
            "train": partial(to.train, learner, tasks, progress=False),
            "train_best": search,
            "orders only": partial(search, methods=[None]),
        }
        rows.append({"model": model, "tasks": n, **interleaved(calls, 1)})
    return rows
