"""One step on one thread."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import nn

import taskorder as to
from taskorder.training.fast_paths import aligned, can_fuse, product

from .leaderboard.settings import CNN, small_cnn
from .measure import Row, interleaved
from .peers import plain_steps


def _pooling_cnn() -> nn.Module:
    blocks = [
        (nn.Conv2d(*widths, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)) for widths in [(3, 16), (16, 32)]
    ]
    return nn.Sequential(*blocks[0], *blocks[1], nn.Flatten(), nn.Linear(2048, 1))


def _microseconds(learner: to.Learner, task: to.Task, others: dict[str, Callable[[], object]]) -> list[Row]:
    contenders = {
        "plain PyTorch loop": lambda: plain_steps(deepcopy(learner.model), learner, task),
        "train, fast=False": partial(to.train, learner.replace(fast=False), [task], progress=False),
        "train": partial(to.train, learner, [task], progress=False),
        "train, compile=True": partial(to.train, learner.replace(compile=True), [task], progress=False),
    }
    if not can_fuse(learner, learner.model):  # which compiling turns off in any case
        bare = learner.replace(compile=True, fast=False)
        contenders["train, compile=True, fast=False"] = partial(to.train, bare, [task], progress=False)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with threadpool_limits(1):
        seconds = interleaved(contenders | others, rounds=15)
    torch.set_num_threads(threads)
    return [
        {"contender": name, "microseconds": 1e6 * value / learner.steps} for name, value in seconds.items()
    ]


def relu_net_step() -> list[Row]:
    learner = to.Learner(to.relu_net(), steps=1000, device="cpu")
    batch, hidden, weight, gradient = (aligned(rows, 256) for rows in (128, 128, 256, 256))
    batch[:], weight[:] = 0.5, 0.1

    def products(prepare: Callable[..., Callable[[], object]]) -> None:
        forward, backward = prepare(batch, weight, out=hidden), prepare(batch.T, hidden, out=gradient)
        for _ in range(learner.steps):
            forward()
            backward()

    others = {
        "the two products, whole": partial(products, partial(partial, np.matmul)),
        "the two products, as train takes them": partial(products, product),
    }
    return _microseconds(learner, to.split_tasks("mnist", 1, size=16)[0], others)


def cnn_steps() -> list[Row]:
    whole = to.split_tasks("cifar10", 1)[0]
    task = to.Task(whole.name, whole.train, (whole.val[0][:8], whole.val[1][:8]))
    return [
        {"model": name} | row
        for name, build in {"strided": small_cnn, "pooling": _pooling_cnn}.items()
        for row in _microseconds(CNN.replace(model=build(), steps=100, device="cpu"), task, {})
    ]
