"""The protocol of the leaderboard for `train_best`: each setting's learner, task sets and rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

import taskorder as to

from . import task_sets
from .settings import RELU, class_pairs

SEED = 1  # for training in the ablations
BUDGET = 3
# Task sets from this seed up are reported. Those below 1000 are for tuning.
FIRST_REPORTED = 2000
ADAMW = partial(torch.optim.AdamW, fused=True)


def small_cnn() -> nn.Module:
    "Two convolutions, for colour images of 16×16 pixels."
    layers = [nn.Conv2d(3, 16, 3, stride=2, padding=1), nn.ReLU(), nn.Conv2d(16, 32, 3, stride=2, padding=1)]
    return nn.Sequential(*layers, nn.ReLU(), nn.Flatten(), nn.Linear(512, 1))


@dataclass(frozen=True)
class SearchSetting:
    learner: to.Learner
    tasks: Callable[..., Sequence[to.Task]]
    n_sets: int = 5  # task sets with all of the rows
    n_order_sets: int = 0  # task sets on which every order is trained, and orders alone are searched
    n_avalanche_sets: int = 0  # task sets with Avalanche's EWC, LwF and synaptic intelligence
    merges: bool = False
    trains_embeddings: bool = False  # of a whole vocabulary, most of which no text uses

    @property
    def task_seeds(self) -> range:
        return range(FIRST_REPORTED, FIRST_REPORTED + max(self.n_sets, self.n_order_sets))

    def is_among_first(self, n: int, task_seed: int) -> bool:
        return task_seed in self.task_seeds[:n]

    @property
    def has_solvable_head(self) -> bool:
        return self.learner.problem != "language"

    @property
    def best_of(self) -> Callable[..., Any]:
        return max if self.learner.problem == "classification" else min


CNN = to.Learner(small_cnn, steps=100, batch_size=32, lr=2e-3, optimizer=ADAMW, threads=1)
BERT = to.Learner(
    task_sets.tiny_bert, steps=50, batch_size=16, lr=7e-4, optimizer=ADAMW, head="per-task", threads=1
)
LORA = BERT.replace(model=task_sets.tiny_bert_with_lora, lr=5e-3)
BYTES = to.Learner(
    task_sets.ByteModel, steps=60, batch_size=16, lr=5e-3, optimizer=ADAMW, problem="language", threads=1
)
MLP = to.Learner(
    task_sets.mlp, steps=150, batch_size=32, lr=3e-3, optimizer=ADAMW, problem="regression", threads=1
)
DIGITS = to.Learner(
    partial(task_sets.digit_mlp, 100), steps=300, batch_size=64, lr=1e-3, optimizer=ADAMW, threads=1
)
NARROW = DIGITS.replace(model=partial(task_sets.digit_mlp, 32), steps=500, lr=3e-3)
INTENTS = BERT.replace(model=partial(task_sets.tiny_bert, 4 * task_sets.INTENTS), head="shared")
GPT2 = to.Learner(
    task_sets.gpt2_with_lora, steps=16, batch_size=4, lr=2e-3, optimizer=ADAMW, problem="language", threads=1
)

# The cheap ones come first.
SEARCH_SETTINGS = {
    "air-4": SearchSetting(MLP, task_sets.air_seasons),
    "cnn-5": SearchSetting(CNN, partial(to.split_tasks, "cifar10", 5, size=16), n_order_sets=9),
    "bytes-4": SearchSetting(BYTES, task_sets.languages),
    "cnn-10": SearchSetting(CNN, partial(class_pairs, "cifar10", 10)),
    "rotated-4": SearchSetting(NARROW, task_sets.rotated_digits),
    "digits-5": SearchSetting(
        DIGITS, partial(to.split_tasks, "mnist", 5, relabel=False, size=16), n_avalanche_sets=4
    ),
    "mnist-5": SearchSetting(RELU, partial(to.split_tasks, "mnist", 5, size=16), n_avalanche_sets=4),
    "bert-4": SearchSetting(
        BERT, task_sets.intent_domains, n_order_sets=6, merges=True, trains_embeddings=True
    ),
    "lora-4": SearchSetting(LORA, task_sets.intent_domains),
    "intents-4": SearchSetting(INTENTS, task_sets.new_intents, n_avalanche_sets=4, trains_embeddings=True),
    "gpt2-3": SearchSetting(GPT2, task_sets.gpt2_languages, n_sets=3),
}
