"""The same training without taskorder: a plain PyTorch loop, and Avalanche."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

import taskorder as to


def plain_steps(model: nn.Module, task: to.Task, steps: int, batch_size: int = 128) -> None:
    inputs, labels = task.train[0], task.train[1].float()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    model.train()
    unused = torch.empty(0)
    for _ in range(steps):
        if len(unused) < batch_size:
            unused = torch.randperm(len(labels))
        batch, unused = unused[:batch_size], unused[batch_size:]
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(model(inputs[batch])[:, 0], labels[batch]).backward()
        optimizer.step()


def plain_run(order: Sequence[to.Task], steps: int) -> np.ndarray:
    model, accuracy = to.relu_net(), []
    for task in order:
        plain_steps(model, task, steps)
        with torch.no_grad():
            accuracy.append([((model.eval()(t.val[0])[:, 0] > 0) == t.val[1]).float().mean() for t in order])
    return np.array(accuracy)


def avalanche_run(order: Sequence[to.Task], steps: int) -> np.ndarray:
    """Avalanche's Naive strategy with no loggers. It misreads one logit, so it gets two."""
    from avalanche.benchmarks import benchmark_from_datasets
    from avalanche.benchmarks.utils import make_avalanche_dataset
    from avalanche.evaluation.metrics import accuracy_metrics
    from avalanche.training import Naive
    from avalanche.training.plugins import EvaluationPlugin
    from torch.utils.data import Subset, TensorDataset

    def for_steps(task: to.Task) -> Subset:
        # Avalanche counts epochs, so one epoch is made exactly `steps` batches long.
        repeats = math.ceil(steps * 128 / task.n_train)
        return Subset(TensorDataset(*task.train), (list(range(task.n_train)) * repeats)[: steps * 128])

    benchmark = benchmark_from_datasets(
        train=[make_avalanche_dataset(for_steps(task)) for task in order],
        test=[make_avalanche_dataset(TensorDataset(*task.val)) for task in order],
    )
    model = to.relu_net(2)
    strategy = Naive(
        model=model,
        optimizer=torch.optim.SGD(model.parameters(), lr=1e-3),
        criterion=nn.CrossEntropyLoss(),
        train_mb_size=128,
        eval_mb_size=512,
        evaluator=EvaluationPlugin(accuracy_metrics(experience=True), loggers=[]),
    )
    accuracy = []
    for experience in benchmark.train_stream:
        strategy.train(experience)
        results = strategy.eval(benchmark.test_stream)
        accuracy.append([value for name, value in sorted(results.items()) if "eval_phase" in name])
    assert model[1].num_batches_tracked == steps * len(order)
    return np.array(accuracy)
