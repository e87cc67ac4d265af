"""ResNet-18 at 32×32: the shortcut's speed, and what bfloat16 does to results."""

from functools import partial

import numpy as np
import torch

import taskorder as to

from .measure import Row, interleaved
from .peers import plain_steps

_VARIANTS = {
    "train": {},
    "train, compiled": {"compile": True},
    "train, compiled, fast=False": {"compile": True, "fast": False},
    "train, bfloat16": {"precision": "bfloat16"},
}


def step_times() -> list[Row]:
    """On torch's default threads. Our times include building, checking and copying the model."""
    whole = to.split_tasks("cifar10", 1)[0]
    task = to.Task(whole.name, whole.train, (whole.val[0][:8], whole.val[1][:8]))
    rows = []
    for batch_size, steps in [(32, 50), (128, 25)]:
        learner = to.Learner(to.resnet18, steps=steps, batch_size=batch_size, device="cpu")
        contenders = {"stock torchvision loop": lambda same=learner: plain_steps(to.resnet18(), same, task)}
        plain_steps(to.resnet18(), learner.replace(steps=2), task)
        for name, settings in _VARIANTS.items():
            ours = learner.replace(**settings)
            to.train(ours.replace(steps=3), [task], progress=False)  # leaves compiling out
            contenders[name] = partial(to.train, ours, [task], progress=False)
        for name, seconds in interleaved(contenders, rounds=2).items():
            rows.append({"contender": name, "batch_size": batch_size, "milliseconds": 1e3 * seconds / steps})
    return [row | {"threads": torch.get_num_threads()} for row in rows]


def bfloat16_effect() -> list[Row]:
    """The same runs in both precisions, at the cpu preset."""
    tasks = to.split_tasks("cifar10", 2)
    learner = to.Learner(to.resnet18, steps=60, batch_size=32, lr=0.03, device="cpu")
    return [
        {
            "precision": precision,
            "seed": run.seed,
            "just_trained": np.diag(run.accuracy).mean(),
            "average_accuracy": run.average_accuracy,
            "forgetting": run.forgetting,
            "train_examples": sum(task.n_train for task in tasks),
        }
        for precision in ("float32", "bfloat16")
        for run in to.train_orders(
            learner.replace(precision=precision), tasks, [tasks], seeds=range(6)
        ).itertuples()
    ]
