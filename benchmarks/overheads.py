"""What `train` adds to a plain loop on many short tasks, and what heads, EWC and replay add to `train`."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

import taskorder as to
from taskorder.data.isolation import derive_rng, derive_seed

from .measure import Row, interleaved
from .peers import batch_rows

CLASSES = 4
SHAPE = (1, 12, 12)
ROUNDS = 9  # a slow spell of the machine can move one round by a half


def network(size: str) -> nn.Sequential:
    """An MLP if the size is small, or else a CNN."""
    torch.manual_seed(0)
    if size == "small":
        return nn.Sequential(nn.Flatten(), nn.Linear(144, 48), nn.ReLU(), nn.Linear(48, CLASSES))
    layers = [nn.Conv2d(1, 6, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 12, 3), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(108, CLASSES))


def noisy_patterns(count: int, n_train: int, n_val: int) -> list[to.Task]:
    """Tasks whose every class is a random picture under noise."""
    torch.manual_seed(1)

    def split(patterns: Tensor, n: int) -> tuple[Tensor, Tensor]:
        labels = torch.randint(CLASSES, (n,))
        return patterns[labels] + 2 * torch.randn(n, *SHAPE), labels

    every = torch.randn(count, CLASSES, *SHAPE)
    return [to.Task(f"T{n}", split(each, n_train), split(each, n_val)) for n, each in enumerate(every)]


@torch.no_grad()
def accuracy(model: nn.Module, task: to.Task) -> float:
    return (model(task.val[0]).argmax(1) == task.val[1]).float().mean().item()


def plain_run(learner: to.Learner, tasks: list[to.Task]) -> np.ndarray:
    """A plain loop with the learner's batches and its `Replay` or `EWC`, which scores every task at every stage."""
    model, method = deepcopy(learner.model), learner.method
    weights = list(model.parameters())
    fisher = [torch.zeros_like(weight) for weight in weights]
    kept: list[tuple[Tensor, Tensor]] = []
    scores = [[accuracy(model, each) for each in tasks]]
    for task in tasks:
        torch.manual_seed(derive_seed(0, "fit", task.name))
        optimizer = learner.optimizer(weights, lr=learner.lr)
        anchors = [weight.detach().clone() for weight in weights]
        for rows in map(torch.from_numpy, batch_rows(learner, task)):
            inputs, labels = task.train[0][rows], task.train[1][rows]
            if kept:
                drawn = [torch.randperm(len(y))[: len(rows) // len(kept)] for _, y in kept]
                inputs = torch.cat([inputs, *(x[some] for (x, _), some in zip(kept, drawn, strict=True))])
                labels = torch.cat([labels, *(y[some] for (_, y), some in zip(kept, drawn, strict=True))])
            loss = F.cross_entropy(model(inputs), labels)
            if isinstance(method, to.EWC):
                terms = zip(fisher, weights, anchors, strict=True)
                loss = loss + method.strength / 2 * sum((f * (w - a) ** 2).sum() for f, w, a in terms)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if isinstance(method, to.Replay):
            rows = torch.randperm(task.n_train)[: method.per_task]
            kept.append((task.train[0][rows], task.train[1][rows]))
        if isinstance(method, to.EWC):
            for row in torch.randperm(task.n_train)[: method.examples, None]:
                loss = F.cross_entropy(model(task.train[0][row]), task.train[1][row])
                for total, gradient in zip(fisher, torch.autograd.grad(loss, weights), strict=True):
                    total += gradient**2 / method.examples
        scores.append([accuracy(model, each) for each in tasks])
    return np.array(scores[1:])


def plain_joint(learner: to.Learner, tasks: list[to.Task]) -> np.ndarray:
    """A plain loop over the same mixed batches as `train_jointly`'s, with a head for each task."""
    body = deepcopy(learner.model[:-1])
    heads = nn.ModuleList(deepcopy(learner.model[-1]) for _ in tasks)
    optimizer = learner.optimizer([*body.parameters(), *heads.parameters()], lr=learner.lr)
    inputs, labels = (torch.stack([task.train[part] for task in tasks]) for part in (0, 1))
    pairs = [(n, row) for n, task in enumerate(tasks) for row in np.concatenate(batch_rows(learner, task))]
    for batch in torch.from_numpy(derive_rng(0, "mixing").permutation(pairs)).split(learner.batch_size):
        owners, rows = batch[batch[:, 0].argsort()].T
        features = body(inputs[owners, rows]).split(owners.bincount(minlength=len(tasks)).tolist())
        logits = [head(part) for head, part in zip(heads, features, strict=True) if len(part)]
        optimizer.zero_grad()
        F.cross_entropy(torch.cat(logits), labels[owners, rows]).backward()
        optimizer.step()
    return np.array(
        [accuracy(nn.Sequential(body, head), task) for head, task in zip(heads, tasks, strict=True)]
    )


def _rows(work: str, size: str, ours: Callable, plain: Callable, train: Callable | None = None) -> list[Row]:
    """A row beside the plain loop, which must give the same scores, and one beside `train` if that is given."""
    scores: dict[str, Any] = {}
    peers = {"a plain loop": lambda: scores.update(plain=plain())} | ({"train": train} if train else {})
    seconds = interleaved({"ours": lambda: scores.update(ours=ours())} | peers, ROUNDS)
    gaps = np.atleast_2d(np.asarray(scores["ours"]) - scores["plain"])
    # Adam magnifies rounding, so a CNN's later stages agree only on average.
    assert np.abs(gaps[0]).mean() < 0.005 and abs(gaps.mean()) < 0.01, (work, size, gaps)
    return [
        {
            "work": f"{work}, beside {peer}",
            "size": size,
            "seconds": seconds["ours"],
            "peer_seconds": seconds[peer],
            "ratio": seconds["ours"] / seconds[peer],
        }
        for peer in peers
    ]


def _scores(learner: to.Learner, tasks: list[to.Task]) -> Any:
    return to.train(learner, tasks, progress=False).scores


def _joint_scores(learner: to.Learner, tasks: list[to.Task]) -> Any:
    return to.train_jointly(learner, tasks, progress=False).final


def training_times() -> list[Row]:
    many, few = noisy_patterns(50, 320, 150), noisy_patterns(3, 1600, 400)
    rows = []
    for size in ("small", "large"):
        learner = to.Learner(
            network(size), steps=200, batch_size=32, optimizer=torch.optim.Adam, device="cpu"
        )
        _scores(learner.replace(steps=2, method=to.EWC()), few)  # leaves the first call's imports out
        short = learner.replace(steps=15)
        ewc, replay = (learner.replace(method=method) for method in (to.EWC(), to.Replay()))
        heads = learner.replace(head="per-task")
        train = partial(_scores, learner, few)
        rows += _rows(
            "train on 50 short tasks", size, partial(_scores, short, many), partial(plain_run, short, many)
        )
        joint = partial(_joint_scores, heads, few)
        rows += _rows(
            "train_jointly with a head a task", size, joint, partial(plain_joint, heads, few), train
        )
        rows += _rows("EWC", size, partial(_scores, ewc, few), partial(plain_run, ewc, few), train)
        rows += _rows("Replay", size, partial(_scores, replay, few), partial(plain_run, replay, few))
    return rows
