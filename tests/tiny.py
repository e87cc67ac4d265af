"""Tiny tasks of every problem, and the plain PyTorch loop that training is compared with."""

import copy
import pickle
import shutil
from concurrent.futures import Executor, Future
from contextlib import contextmanager

import cloudpickle
import torch
from torch import nn
from torch.nn import functional as F

import taskorder as to

N = 24  # examples in a split, so that a batch of N is the same whatever the shuffle


class Median(to.Problem):
    metric = "mae"

    def loss(self, outputs, targets):
        return (outputs[:, 0] - targets).abs().mean()


def mlp(width=3):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, width)).double()


def tagger(width=3):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(nn.Embedding(7, 4), *mlp(width)).double()


def resnet():
    """A torchvision ResNet whose stages are each one block of 16 channels."""
    from torchvision.models.resnet import BasicBlock, ResNet

    class Narrow(ResNet):
        def _make_layer(self, block, planes, *others, **options):
            return super()._make_layer(block, 16, *others, **options)

    model = Narrow(BasicBlock, [1, 1, 1, 1])
    model.__class__ = ResNet
    model.fc = nn.Linear(16, 1)
    return model.double()


def model_for(problem):
    widths = {"classification": 3, "regression": 1, "two targets": 2, "multilabel": 3, "own": 1}
    return mlp(widths[problem]) if problem in widths else tagger(3 if problem == "tokens" else 7)


def split_for(problem, seed):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(N, 4, generator=generator).double()
    ids = torch.randint(7, (N, 5), generator=generator)
    unlabelled = torch.arange(5) > torch.randint(1, 5, (N, 1), generator=generator)
    mixed = x.roll(seed // 2, 1)
    return {
        "classification": (x, mixed[:, :3].argmax(1)),
        "regression": (x, mixed[:, 0] * 2),
        "two targets": (x, mixed[:, :2]),
        "multilabel": (x, (mixed[:, :3] > 0).long()),
        "tokens": (ids, ((ids + seed // 2) % 3).masked_fill(unlabelled, -100)),
        "language": (ids, ids.masked_fill(unlabelled, -100)),
        "own": (x, mixed[:, 0]),
    }[problem]


def tasks_for(problem="classification", names="ab"):
    return [
        to.Task(name, split_for(problem, 2 * number), split_for(problem, 2 * number + 1))
        for number, name in enumerate(names)
    ]


def learner_for(problem="classification", **settings):
    named = {"two targets": "regression", "own": Median()}.get(problem, problem)
    usual = {"model": model_for(problem), "steps": 4, "lr": 0.3, "batch_size": N, "device": "cpu"}
    return to.Learner(**usual | settings, problem=named)


def f1(outputs, labels):
    hits = ((outputs > 0) & (labels == 1)).sum().item()
    precision, recall = hits / (outputs > 0).sum().item(), hits / labels.sum().item()
    return 2 * precision * recall / (precision + recall)


def next_token_loss(outputs, labels):
    return F.cross_entropy(outputs[:, :-1].transpose(1, 2), labels[:, 1:])


# Each problem's loss and score, as a user would write them, and the score's name.
PLAIN = {
    "classification": (F.cross_entropy, lambda z, y: (z.argmax(1) == y).double().mean(), "accuracy"),
    "regression": (lambda z, y: F.mse_loss(z[:, 0], y), lambda z, y: F.mse_loss(z[:, 0], y).sqrt(), "rmse"),
    "two targets": (F.mse_loss, lambda z, y: F.mse_loss(z, y).sqrt(), "rmse"),
    "multilabel": (lambda z, y: F.binary_cross_entropy_with_logits(z, y.double()), f1, "f1"),
    "tokens": (
        lambda z, y: F.cross_entropy(z.transpose(1, 2), y),
        lambda z, y: (z.argmax(2) == y)[y != -100].double().mean(),
        "accuracy",
    ),
    "language": (next_token_loss, next_token_loss, "loss"),
    "own": (lambda z, y: F.l1_loss(z[:, 0], y), lambda z, y: F.l1_loss(z[:, 0], y), "mae"),
}


def plain_loop(model, tasks, loss=F.cross_entropy, steps=4, lr=0.3):
    """Full-batch gradient descent on each task in turn. Gives a copy of the model after each."""
    model, stages = copy.deepcopy(model), []
    for task in tasks:
        optimizer = torch.optim.SGD(model.parameters(), lr=lr)
        for _ in range(steps):
            optimizer.zero_grad()
            loss(model(task.train[0]), task.train[1]).backward()
            optimizer.step()
        stages.append(copy.deepcopy(model))
    return stages


def assert_same_weights(a, b, tolerance=1e-10):
    torch.testing.assert_close(a.state_dict(), b.state_dict(), rtol=tolerance, atol=tolerance)


def can_compile():
    return bool(shutil.which("g++")) and hasattr(torch._dynamo.config, "trace_autograd_ops")


def sgd_steps(monkeypatch):
    """A list that gains an entry at each step of torch's SGD, which the fused step never calls."""
    steps = []
    step = torch.optim.SGD.step
    monkeypatch.setattr(torch.optim.SGD, "step", lambda optimizer: steps.append(step(optimizer)))
    return steps


class Wire(Executor):
    """Pickles each job and its result as a pool of processes would, without the cost of starting one."""

    _max_workers = 2

    def __init__(self):
        self.sizes = []

    def _carried(self, value):
        self.sizes.append(len(sent := cloudpickle.dumps(value)))
        return pickle.loads(sent)

    def submit(self, function, *arguments):
        future = Future()
        future.set_result(self._carried(function(*self._carried(arguments))))
        return future


@contextmanager
def precision(operation, value):
    before, operation.fp32_precision = operation.fp32_precision, value
    try:
        yield
    finally:
        operation.fp32_precision = before
