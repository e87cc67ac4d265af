"""The leaderboard's protocol: each setting's learner, task sets, budget and seeds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np
import torch
from torch import nn

import taskorder as to

PLANNER_SEED, YARDSTICK_SEED = 0, 1
# Task sets from this seed up are reported. Lower seeds are for tuning.
FIRST_REPORTED = 1000


def small_cnn() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(32, 32, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(512, 1),
    )


def tiny_cnn() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 8, 5), nn.BatchNorm2d(8), nn.ReLU(), nn.AvgPool2d(4), nn.Flatten(), nn.Linear(72, 2)
    )


def class_pairs(data: str, n: int, seed: int) -> list[to.Task]:
    "Different pairs of ten classes, each labelled either way round. A class may be in several."
    rng = np.random.default_rng(seed)
    pairs = rng.permuted(rng.permutation(list(combinations(range(10), 2)))[:n], axis=1)
    return to.split_tasks(data, classes=pairs.tolist(), size=16)


@dataclass(frozen=True)
class Setting:
    learner: to.Learner
    tasks: Callable[..., Sequence[to.Task]]
    n_sets: int
    methods: tuple[str, ...]
    budget: float = 2
    n_random: int | None = None  # random orders in the yardstick; None means every order
    examples: int = 512  # behind each distance

    @property
    def task_seeds(self) -> range:
        return range(FIRST_REPORTED, FIRST_REPORTED + self.n_sets)


ALL = ("auto", "curvature", "transfer", "cka", "gradient", "periphery", "greedy")
FEW = ("auto", "curvature")
RELU = to.Learner(to.relu_net, threads=1)
CNN = to.Learner(small_cnn, steps=400, batch_size=32, optimizer=torch.optim.Adam, threads=1)
SHORT = to.Learner(tiny_cnn, epochs=4, batch_size=24, lr=0.01, optimizer=torch.optim.Adam, threads=1)
RESNET = to.Learner(to.resnet18, steps=60, batch_size=32, lr=0.03, threads=1)

SETTINGS = {
    "mnist-5": Setting(RELU, partial(to.split_tasks, "mnist", 5, size=16), 10, ALL),
    "gratings-5": Setting(RELU, partial(to.grating_tasks, 5), 10, ALL),
    "cnn-4": Setting(CNN, partial(to.split_tasks, "cifar10", 4), 10, ALL, budget=4),
    "short-4": Setting(SHORT, partial(to.grating_tasks, 4, n_train=120), 20, ALL),
    "mnist-10": Setting(RELU, partial(class_pairs, "mnist", 10), 10, FEW, n_random=5),
    "mnist-20": Setting(RELU, partial(class_pairs, "mnist", 20), 10, FEW, n_random=3),
    "resnet-5": Setting(RESNET, partial(to.split_tasks, "cifar10", 5), 10, FEW, 4, n_random=3, examples=64),
    "gratings-50": Setting(RELU, partial(to.grating_tasks, 50), 5, ("auto",), n_random=2),
}
