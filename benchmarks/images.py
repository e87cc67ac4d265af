"""Images that are prepared once: by a frozen backbone, or by decoding their files."""

import os
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.transforms.functional import to_pil_image

import taskorder as to

from .leaderboard.settings import CNN
from .measure import Row, interleaved, mean_results
from .peers import plain_run


def _rows(contenders: dict[str, Any], rounds: int) -> list[Row]:
    """Each contender's time, and the results of the table of scores that it returns."""
    tables = {}

    def keep(name: str) -> None:
        tables[name] = contenders[name]()

    seconds = interleaved({name: partial(keep, name) for name in contenders}, rounds)
    return [{"contender": name, "seconds": seconds[name], **mean_results([tables[name]])} for name in seconds]


def embedding_times() -> list[Row]:
    """The weights are random, which makes no difference to the time."""
    torch.manual_seed(0)
    backbone = to.resnet18().eval()
    backbone.fc = nn.Identity()
    tasks = to.split_tasks("cifar10", 4)
    head = to.Learner(nn.Linear(512, 1), steps=400, batch_size=32, optimizer=torch.optim.Adam, device="cpu")

    @torch.no_grad()
    def cached(split: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        return torch.cat([backbone(images) for images in split[0].split(64)]), split[1]

    def by_hand() -> np.ndarray:
        return plain_run(head, [to.Task(task.name, cached(task.train), cached(task.val)) for task in tasks])

    def embedded() -> Any:
        return to.train(head, to.embed(backbone, tasks, device="cpu", progress=False), progress=False).scores

    return _rows({"features cached by hand": by_hand, "embed, then train": embedded}, rounds=3)


def _as_arrays(dataset: Any) -> tuple[Tensor, Tensor]:
    images, labels = zip(*(dataset[row] for row in range(len(dataset))), strict=True)
    return torch.stack(images), torch.tensor(labels)


def folder_times() -> list[Row]:
    learner = CNN.replace(device="cpu")

    def scores(tasks: list[to.Task], **environment: str) -> Any:
        with mock.patch.dict(os.environ, environment):
            return to.train(learner, tasks, progress=False).scores

    with TemporaryDirectory() as root:
        for task in to.split_tasks("cifar10", 4):
            for role in ("train", "val"):
                for number, (image, label) in enumerate(zip(*getattr(task, role), strict=True)):
                    (folder := Path(root, task.name, role, str(int(label)))).mkdir(
                        parents=True, exist_ok=True
                    )
                    to_pil_image(image).save(folder / f"{number}.png")
        folders = to.load_tasks(root)
        arrays = [to.Task(task.name, _as_arrays(task.train), _as_arrays(task.val)) for task in folders]
        rows = _rows({"arrays": partial(scores, arrays), "folders": partial(scores, folders)}, rounds=7)
        return rows + _rows({"folders, no cache": partial(scores, folders, TASKORDER_IMAGE_CACHE_MB="0")}, 1)
