"""The same training without taskorder: a plain PyTorch loop, and Avalanche.

Each starts from the learner's own module and takes taskorder's batches, so results differ only by rounding.
"""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

import taskorder as to
from taskorder.data.isolation import derive_rng
from taskorder.training.learner import batches


def batch_rows(learner: to.Learner, task: to.Task, seed: int = 0) -> list[np.ndarray]:
    return list(batches(learner, task.n_train, derive_rng(seed, "batches", task.name)))


def plain_steps(model: nn.Module, learner: to.Learner, task: to.Task) -> None:
    inputs, labels = task.train[0], task.train[1].float()
    optimizer = learner.optimizer(model.parameters(), lr=learner.lr)
    model.train()
    for rows in map(torch.from_numpy, batch_rows(learner, task)):
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(model(inputs[rows])[:, 0], labels[rows]).backward()
        optimizer.step()


def plain_run(learner: to.Learner, order: Sequence[to.Task]) -> np.ndarray:
    model, accuracy = deepcopy(learner.model), []
    for task in order:
        plain_steps(model, learner, task)
        with torch.no_grad():
            accuracy.append([((model.eval()(t.val[0])[:, 0] > 0) == t.val[1]).float().mean() for t in order])
    return np.array(accuracy)


class _BesideZero(nn.Module):
    """Avalanche misreads one logit. Beside a constant zero, its softmax is the logit's sigmoid."""

    def forward(self, logit: Tensor) -> Tensor:
        return F.pad(logit, (1, 0))


def avalanche_run(learner: to.Learner, order: Sequence[to.Task]) -> np.ndarray:
    """Avalanche's Naive strategy with no loggers. It counts epochs, so one epoch holds all the batches."""
    from avalanche.benchmarks import benchmark_from_datasets
    from avalanche.benchmarks.utils import make_avalanche_dataset
    from avalanche.evaluation.metrics import accuracy_metrics
    from avalanche.training import Naive
    from avalanche.training.plugins import EvaluationPlugin
    from torch.utils.data import Subset, TensorDataset

    def one_epoch(task: to.Task) -> Subset:
        return Subset(TensorDataset(*task.train), np.concatenate(batch_rows(learner, task)).tolist())

    benchmark = benchmark_from_datasets(
        train=[make_avalanche_dataset(one_epoch(task)) for task in order],
        test=[make_avalanche_dataset(TensorDataset(*task.val)) for task in order],
    )
    model = nn.Sequential(deepcopy(learner.model), _BesideZero())
    strategy = Naive(
        model=model,
        optimizer=learner.optimizer(model.parameters(), lr=learner.lr),
        criterion=nn.CrossEntropyLoss(),
        train_mb_size=learner.batch_size,
        eval_mb_size=512,
        evaluator=EvaluationPlugin(accuracy_metrics(experience=True), loggers=[]),
    )
    accuracy = []
    for experience in benchmark.train_stream:
        strategy.train(experience, shuffle=False)
        results = strategy.eval(benchmark.test_stream)
        accuracy.append([value for name, value in sorted(results.items()) if "eval_phase" in name])
    return np.array(accuracy)
