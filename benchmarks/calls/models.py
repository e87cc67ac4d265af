"""The calls that make tasks, and that train, measure and save models."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from scipy.spatial.distance import cdist
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset
from torchvision import datasets, models, transforms

import taskorder as to

from . import by_torch
from .case import Case, Inputs

QUIET = {"progress": False}
HERE = {"progress": False, "n_jobs": 1}


def job(size: tuple[int, int, int, int], folder: Path) -> SimpleNamespace:
    """Gratings, and a net whose Tanh keeps it off the fast path of the paper's."""
    n_tasks, n_train, width, steps = size
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(256, width), nn.Tanh(), nn.Linear(width, 1))
    tasks = to.grating_tasks(n_tasks, n_train=n_train, n_val=n_train // 4)
    learner = to.Learner(model, steps=steps, device="cpu")
    return SimpleNamespace(model=model, tasks=tasks, steps=steps, learner=learner, args=(model, tasks, steps))


def finished(size: tuple[int, int, int, int], folder: Path) -> SimpleNamespace:
    given = job(size, folder)
    given.run = to.train(given.learner, given.tasks, **QUIET)
    given.best = to.train_best(given.learner, given.tasks, methods=[None], **HERE)
    given.plan = to.choose_order(given.learner, given.tasks, "curvature", **HERE)
    return given


def planned(n_orders: int, folder: Path) -> SimpleNamespace:
    given = job((8, 400, 32, 20), folder)
    names = [task.name for task in given.tasks]
    rng = np.random.default_rng(0)
    orders = [rng.permutation(names).tolist() for _ in range(n_orders)]
    plan = to.choose_order(given.learner, given.tasks, **HERE)
    return SimpleNamespace(
        plan=plan, orders=orders, effects={(a, b): rng.random(8) for a in names for b in names}
    )


def saved(width: int, folder: Path) -> SimpleNamespace:
    model = nn.Sequential(nn.Flatten(), nn.Linear(256, width), nn.Linear(width, width), nn.Linear(width, 1))
    run = to.train(
        to.Learner(model, steps=1, device="cpu"), to.grating_tasks(1, n_train=128, n_val=8), **QUIET
    )
    run.save(folder / "ours.safetensors")
    save_file(model.state_dict(), folder / "plain.safetensors")
    return SimpleNamespace(model=model, run=run, folder=folder)


def labelled(n: int, folder: Path) -> tuple[np.ndarray, np.ndarray]:
    return np.random.default_rng(0).integers(0, 256, (n, 28, 28), dtype=np.uint8), np.arange(n) % 10


def photos(n: int, folder: Path) -> Path:
    for number, pixels in enumerate(
        np.random.default_rng(0).integers(0, 256, (n, 32, 32, 3), dtype=np.uint8)
    ):
        (home := folder / f"task{number % 4}" / f"class{number % 8}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(home / f"{number}.png")
    return folder


def _count(n: int, folder: Path) -> int:
    return n


def _read(splits: Iterable[Any]) -> None:
    """Go through data sets that are read only on demand."""
    for split in splits:
        list(DataLoader(split, 128))


def _split(data: tuple[np.ndarray, np.ndarray]) -> list:
    images, labels = data
    masks = [labels // 2 == task for task in range(5)] * 2  # for training and for validation
    return [(torch.from_numpy(images[mask]) / 255, torch.from_numpy(labels[mask] % 2)) for mask in masks]


def _blurred(tasks: list[to.Task]) -> list[TensorDataset]:
    mixed = []
    for task in tasks:
        inputs, labels = (part.clone() for part in task.train)
        others = [other for other in tasks if other is not task]
        places = torch.randperm(len(labels))[: len(labels) // 10]
        for other, rows in zip(others, places.tensor_split(len(others)), strict=True):
            inputs[rows] = other.train[0][rows]
            labels[rows] = other.train[1][rows]
        mixed.append(TensorDataset(inputs, labels))
    return mixed


@torch.no_grad()
def _embedded(given: Any) -> list[Tensor]:
    splits = [split for task in given.tasks for split in (task.train, task.val)]
    return [torch.cat([given.model[:-1](batch) for batch in inputs.split(64)]) for inputs, _ in splits]


class _Median(to.Problem):
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs[:, 0] - targets).abs().mean()


def _fit_median(model: nn.Module, task: Any, steps: int) -> nn.Module:
    return by_torch.fit(model, task, steps, lambda model, x, y: (model(x)[:, 0] - y).abs().mean())


def _own_method(stage: "to.stage.Stage") -> None:
    stage.fit(stage.loss)


def _trained(call: str, stage: Callable[[], Callable], about: str, extra: str, **settings: Any) -> Case:
    def ours(given: Any) -> to.Run:
        return to.train(given.learner.replace(**settings), given.tasks, **QUIET)

    return Case(call, JOBS, ours, lambda x: by_torch.run(*x.args, stage()), about, extra)


def _from_each(given: Any, measure: Callable[[nn.Module, Any], Any]) -> list:
    return [measure(by_torch.fit(deepcopy(given.model), task, given.steps), task) for task in given.tasks]


def _distances(measure: str, peer: Callable[[Any], Any], about: str, extra: str) -> Case:
    def ours(given: Any) -> Any:
        return to.task_distances(given.learner, given.tasks, measure, **HERE)

    return Case(f"task_distances by {measure}", JOBS, ours, peer, about, extra)


def _orders(given: Any) -> list[list[str]]:
    names = [task.name for task in given.tasks]
    return [names, names[::-1]]


COUNTS = Inputs(_count, {"200 examples": 200, "10,000 examples": 10_000})
WIDTHS = Inputs(_count, {"1 output": 1, "1,000 outputs": 1000})
JOBS = Inputs(
    job,
    {
        "3 tasks, 8,000 weights, 30 steps": (3, 400, 32, 30),
        "5 tasks, 66,000 weights, 100 steps": (5, 4000, 256, 100),
    },
)
FINISHED = JOBS._replace(make=finished)
SAVED = Inputs(saved, {"20,000 weights": 64, "10 million weights": 3000})

SET_UP = "It checks the model and the data before it starts, and isolates the random state."
SAFELY = (
    "It takes checksums of the new files and the earlier ones, so as to replace only what an export wrote."
)
MEASURING = "It checks the model and the data, and works on a copy of the model."
CHECKSUM = (
    "It takes a checksum of the weights, and replaces an earlier file only once the new one is on the disk."
)
SECOND = (
    "It checks the model and the data, and watches each node of the graph for a missing second derivative."
)
ABSOLUTE = to.Metric("mae", lambda outputs, targets: (outputs[:, 0].sigmoid() - targets).abs().mean(), False)

CASES = [
    Case(
        "grating",
        COUNTS,
        lambda n: to.gratings.grating(*np.ones((3, n))),
        lambda n: by_torch.gratings(*np.ones((3, n))),
        "NumPy",
        "It checks its arguments.",
        True,
    ),
    Case(
        "grating_task",
        COUNTS,
        lambda n: to.grating_task("a", (0, 1), (1, 0), n_train=n),
        lambda n: by_torch.grating_tasks(1, n),
        "NumPy",
        "It checks its arguments.",
    ),
    Case(
        "grating_tasks",
        COUNTS,
        lambda n: to.grating_tasks(2, n_train=n),
        lambda n: by_torch.grating_tasks(2, n),
        "NumPy",
        "It checks its arguments.",
    ),
    Case(
        "Task",
        JOBS,
        lambda x: [to.Task("a", task.train, task.val) for task in x.tasks],
        lambda x: [(TensorDataset(*task.train), TensorDataset(*task.val)) for task in x.tasks],
        "two TensorDatasets",
        "It checks both splits.",
    ),
    Case(
        "split_tasks",
        Inputs(labelled, {"500 images": 500, "30,000 images": 30_000}),
        lambda data: to.split_tasks((data, data)),
        _split,
        "NumPy masks",
        "It checks the labels and the pixels.",
    ),
    Case(
        "load_tasks and one pass",
        Inputs(photos, {"80 images": 80, "1,600 images": 1600}),
        lambda root: _read(split for task in to.load_tasks(root) for split in (task.train, task.val)),
        lambda root: _read(datasets.ImageFolder(task, transforms.ToTensor()) for task in root.iterdir()),
        "torchvision's ImageFolder",
        "It checks each image's size and mode, and holds out a share of each class.",
    ),
    Case(
        "blur_tasks",
        JOBS,
        lambda x: to.blur_tasks(x.tasks, 0.1),
        lambda x: _blurred(x.tasks),
        "copies with some rows replaced",
        "It checks that the tasks can be mixed, deals the examples so that none is lost, and shuffles each task.",
    ),
    Case(
        "embed",
        JOBS,
        lambda x: to.embed(x.model[:-1], x.tasks, device="cpu", **QUIET),
        _embedded,
        "a loop over batches",
        MEASURING,
    ),
    Case(
        "relu_net",
        WIDTHS,
        to.relu_net,
        lambda n: nn.Sequential(nn.BatchNorm1d(256), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, n)),
        "nn.Sequential",
        "It checks its arguments.",
    ),
    Case(
        "resnet18",
        WIDTHS,
        to.resnet18,
        lambda n: models.resnet18(num_classes=n),
        "torchvision",
        "It checks its argument.",
    ),
    _trained("train with a Learner", lambda: by_torch.fit, "a plain loop", SET_UP),
    _trained("train with a Metric", lambda: by_torch.fit, "a plain loop", SET_UP, metric=ABSOLUTE),
    _trained("train with a Problem", lambda: _fit_median, "a plain loop", SET_UP, problem=_Median()),
    _trained(
        "train with a method of a Stage", lambda: by_torch.fit, "a plain loop", SET_UP, method=_own_method
    ),
    _trained(
        "train with Replay", by_torch.replay, "a loop that adds stored examples", SET_UP, method=to.Replay()
    ),
    _trained(
        "train with Distill",
        by_torch.distill,
        "a loop with a teacher and Gaussian inputs",
        SET_UP,
        method=to.Distill(),
    ),
    _trained(
        "train with RegMean",
        by_torch.regmean,
        "a loop that merges by Gram matrices",
        SET_UP,
        method=to.RegMean(),
    ),
    _trained(
        "train with AnalyticHead",
        by_torch.solved_head,
        "ridge regression from carried sums",
        SET_UP,
        method=to.AnalyticHead(),
    ),
    Case(
        "train from afresh",
        FINISHED,
        lambda x: to.train(x.learner, x.tasks, start=to.afresh(x.run), **QUIET),
        lambda x: by_torch.run(*x.args),
        "a plain loop",
        SET_UP,
    ),
    Case(
        "train_orders",
        JOBS,
        lambda x: to.train_orders(x.learner, x.tasks, _orders(x), **HERE),
        lambda x: by_torch.runs(2, *x.args),
        "two plain runs, with no prefix to share",
        SET_UP,
    ),
    Case(
        "audit",
        JOBS,
        lambda x: to.audit(x.learner, x.tasks, n_orders=3, n_seeds=2, **HERE),
        lambda x: by_torch.runs(6, *x.args),
        "six plain runs",
        SET_UP,
    ),
    Case(
        "choose_order",
        JOBS,
        lambda x: to.choose_order(x.learner, x.tasks, budget=2, **HERE),
        lambda x: by_torch.runs(2, *x.args),
        "its budget of two plain runs",
        "It spends its budget in many short rehearsals, and fits a forecast to them.",
    ),
    Case(
        "train_best",
        JOBS,
        lambda x: to.train_best(x.learner, x.tasks, budget=3, **HERE),
        lambda x: by_torch.runs(3, *x.args),
        "its budget of three plain runs",
        "It sets up and tries several methods, whose solves the budget doesn't count, and fits a forecast.",
    ),
    Case(
        "Plan.predict",
        Inputs(planned, {"2 orders": 2, "1,000 orders": 1000}),
        lambda x: x.plan.predict(x.orders),
        lambda x: [sum(x.effects[step] for step in pairwise(order)).mean() for order in x.orders],
        "a sum of effects along each order",
        "It checks each order, and returns a table of the forecast average and forgetting.",
    ),
    Case(
        "Best.compare",
        FINISHED,
        lambda x: x.best.compare(),
        lambda x: x.run.scores.iloc[[-1, -1]].assign(average=x.run.average),
        "two rows of a pandas table",
    ),
    _distances(
        "curvature",
        lambda x: _from_each(x, lambda model, task: by_torch.curvatures(model, task, x.tasks)),
        "a model a task, and autograd",
        SECOND,
    ),
    _distances(
        "transfer",
        lambda x: _from_each(x, lambda model, _: by_torch.losses(model, x.tasks)),
        "a model a task, and its losses",
        "It also measures each loss at chance, on 16 shuffles of the labels.",
    ),
    _distances(
        "cka",
        lambda x: by_torch.cosines(_from_each(x, lambda model, _: by_torch.gram(model, x.tasks))),
        "a model a task, and its Gram matrix",
        "It checks the model and the data, and keeps each Gram matrix as a list that a store can hold.",
    ),
    _distances(
        "gradient",
        lambda x: by_torch.cosines([by_torch.gradient(x.model, task) for task in x.tasks]),
        "autograd",
        MEASURING,
    ),
    _distances(
        "cosine", lambda x: cdist(*[[task.parameters for task in x.tasks]] * 2, "cosine"), "SciPy's cdist", ""
    ),
    Case(
        "distance_tables",
        JOBS,
        lambda x: to.distances.distance_tables(x.learner, x.tasks, ["curvature", "transfer"], **HERE),
        lambda x: _from_each(
            x,
            lambda model, task: (by_torch.curvatures(model, task, x.tasks), by_torch.losses(model, x.tasks)),
        ),
        "a model a task, for curvature and transfer",
        SECOND,
    ),
    Case(
        "directional_curvature",
        JOBS,
        lambda x: to.curvature.directional_curvature(x.model, x.tasks[0], x.tasks[1:]),
        lambda x: by_torch.curvatures(x.model, x.tasks[0], x.tasks),
        "autograd",
        SECOND,
    ),
    Case(
        "task_losses",
        JOBS,
        lambda x: to.greedy.task_losses(x.model, x.tasks),
        lambda x: by_torch.losses(x.model, x.tasks),
        "a pass over each sample",
        MEASURING,
    ),
    Case(
        "next_task",
        JOBS,
        lambda x: to.next_task(x.model, x.tasks),
        lambda x: np.argmax(by_torch.losses(x.model, x.tasks)),
        "a pass over each sample",
        MEASURING,
    ),
    Case(
        "Run.save",
        SAVED,
        lambda x: x.run.save(x.folder / "ours.safetensors"),
        lambda x: save_file(x.model.state_dict(), x.folder / "plain.safetensors"),
        "safetensors",
        CHECKSUM,
    ),
    Case(
        "Run.export",
        SAVED,
        lambda x: x.run.export(x.folder / "export"),
        lambda x: save_file(x.model.state_dict(), x.folder / "plain.safetensors"),
        "safetensors",
        SAFELY,
    ),
    Case(
        "load_model",
        SAVED,
        lambda x: to.load_model(x.model, x.folder / "ours.safetensors"),
        lambda x: deepcopy(x.model).load_state_dict(load_file(x.folder / "plain.safetensors")),
        "safetensors, into a copy",
        "It verifies the checksum of the weights, and checks that they fit the model.",
    ),
]
