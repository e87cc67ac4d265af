"""What a user would write in plain PyTorch. Scripts import it, so it has no relative import."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

Split = tuple[Tensor, Tensor]
Loss = Callable[[nn.Module, Tensor, Tensor], Tensor]
BATCH = 128


class Task(NamedTuple):
    train: Split
    val: Split


def gratings(orientation: Any, frequency: Any, phase: Any) -> np.ndarray:
    theta, omega, phi = (values[:, None, None] for values in (orientation, frequency, phase))
    x = np.linspace(0, np.pi, 16)
    return np.sin(omega * (x * np.cos(theta) + x[:, None] * np.sin(theta) - phi))


def grating_tasks(n: int, n_train: int = 8000, n_val: int = 1000) -> list[Task]:
    rng = np.random.default_rng(0)

    def split(count: int, mean: np.ndarray, boundary: np.ndarray) -> Split:
        points = rng.normal(mean, 1, (count, 2))
        images = torch.from_numpy(gratings(*points.T, rng.random(count))[:, None]).float()
        return images, torch.from_numpy((points - mean) @ boundary > 0).long()

    return [Task(split(n_train, *drawn), split(n_val, *drawn)) for drawn in rng.random((n, 2, 2))]


def relu_net(width: int = 256) -> nn.Module:
    return nn.Sequential(
        nn.Flatten(), nn.BatchNorm1d(256), nn.Linear(256, width), nn.ReLU(), nn.Linear(width, 1)
    )


def loss_of(model: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(model(inputs)[:, 0], labels.float())


def fit(model: nn.Module, task: Task, steps: int, loss: Loss = loss_of) -> nn.Module:
    inputs, labels = task.train
    optimizer = torch.optim.SGD(model.train().parameters(), lr=1e-3)
    for rows in torch.randint(len(labels), (steps, BATCH)):
        optimizer.zero_grad()
        loss(model, inputs[rows], labels[rows]).backward()
        optimizer.step()
    return model


@torch.no_grad()
def scores(model: nn.Module, tasks: Sequence[Task]) -> list[float]:
    return [float(((model.eval()(task.val[0])[:, 0] > 0) == task.val[1]).float().mean()) for task in tasks]


def run(model: nn.Module, tasks: Sequence[Task], steps: int, stage: Callable = fit) -> np.ndarray:
    """The scores before training, and after each task."""
    model = deepcopy(model)
    return np.array([scores(model, tasks), *(scores(stage(model, task, steps), tasks) for task in tasks)])


def runs(count: int, model: nn.Module, tasks: Sequence[Task], steps: int) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [run(model, [tasks[place] for place in rng.permutation(len(tasks))], steps) for _ in range(count)]


def replay() -> Callable:
    kept: list[Split] = []

    def stage(model: nn.Module, task: Task, steps: int) -> nn.Module:
        old = [torch.cat(part) for part in zip(*kept, strict=True)]

        def mixed(model: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
            rows = torch.randint(len(old[1]), (BATCH,))
            return loss_of(model, torch.cat([inputs, old[0][rows]]), torch.cat([labels, old[1][rows]]))

        kept.append((task.train[0][:100], task.train[1][:100]))
        return fit(model, task, steps, mixed if old else loss_of)

    return stage


def distill() -> Callable:
    moments: list[Split] = []

    def stage(model: nn.Module, task: Task, steps: int) -> nn.Module:
        teacher = deepcopy(model).eval()

        def held(model: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
            mean, root = moments[np.random.randint(len(moments))]
            made_up = (mean + torch.randn(BATCH, len(mean)) @ root).view_as(inputs)
            with torch.no_grad():
                answers = teacher(made_up)[:, 0].sigmoid()
            return loss_of(model, inputs, labels) + loss_of(model, made_up, answers)

        fit(model, task, steps, held if moments else loss_of)
        for label in (0, 1):
            rows = task.train[0][:2048][task.train[1][:2048] == label].flatten(1)
            sizes, axes = torch.linalg.eigh(rows.T.cov())
            moments.append((rows.mean(0), (axes * sizes.clamp(0).sqrt()).T))
        return model

    return stage


@torch.no_grad()
def _entering(model: nn.Module, place: int, inputs: Tensor) -> Tensor:
    """What enters a layer of a Sequential, with a column of ones for its bias."""
    return F.pad(model.eval()[:place](inputs), (0, 1), value=1).double()


def _set(layer: nn.Module, solution: Tensor) -> None:
    layer.weight.data = solution[:-1].T.float().contiguous()
    layer.bias.data = solution[-1].float()


def _solve(gram: Tensor, products: Tensor) -> Tensor:
    return torch.linalg.solve(gram + 1e-3 * gram.diagonal().mean() * torch.eye(len(gram)), products)


def solved_head() -> Callable:
    sums: list[Any] = [0, 0]

    def stage(model: nn.Module, task: Task, steps: int) -> nn.Module:
        features = _entering(model, -1, task.train[0])
        sums[0] += features.T @ features
        sums[1] += features.T @ (2 * task.train[1][:, None].double() - 1)
        _set(model[-1], _solve(*sums))
        return model

    return stage


def regmean() -> Callable:
    sums: dict[int, list[Any]] = {}

    def stage(model: nn.Module, task: Task, steps: int) -> nn.Module:
        for place, layer in enumerate(fit(model, task, steps)):
            if isinstance(layer, nn.Linear):
                features = _entering(model, place, task.train[0])
                gram = features.T @ features
                total = sums.setdefault(place, [0, 0])
                total[0] += gram
                total[1] += gram @ torch.cat([layer.weight.data.T, layer.bias.data[None]]).double()
                _set(layer, _solve(*total))
        return model

    return stage


def _sample(task: Task) -> Split:
    return task.train[0][:512], task.train[1][:512]


@torch.no_grad()
def losses(model: nn.Module, tasks: Sequence[Task]) -> list[float]:
    return [float(loss_of(model.eval(), *_sample(task))) for task in tasks]


def gradient(model: nn.Module, task: Task, **options: Any) -> Tensor:
    parts = torch.autograd.grad(loss_of(model, *_sample(task)), list(model.parameters()), **options)
    return torch.cat([part.flatten() for part in parts])


def curvatures(model: nn.Module, source: Task, tasks: Sequence[Task]) -> list[float]:
    slope = gradient(model, source, create_graph=True)
    values = []
    for direction in (gradient(model, task) for task in tasks if task is not source):
        parts = torch.autograd.grad(slope, list(model.parameters()), direction, retain_graph=True)
        values.append(float(direction @ torch.cat([part.flatten() for part in parts])))
    return values


def gram(model: nn.Module, tasks: Sequence[Task]) -> Tensor:
    features = _entering(model, -1, torch.cat([task.train[0][: 256 // len(tasks)] for task in tasks]))
    features -= features.mean(0)
    return (features @ features.T).flatten()


def cosines(vectors: Sequence[Tensor]) -> Tensor:
    units = F.normalize(torch.stack(list(vectors)))
    return 1 - units @ units.T
