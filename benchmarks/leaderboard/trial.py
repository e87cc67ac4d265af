"""One setting on one task set, which is what each part of the leaderboard for `train_best` is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils._pytree import tree_map

import taskorder as to

from .search_settings import SEARCH_SETTINGS, SearchSetting

Row = dict[str, Any]
Split = tuple[Any, Any]
SCORED_AT_ONCE = 256


def rows_of(split: Split, rows: np.ndarray) -> Split:
    return tree_map(lambda values: values[rows], split)


def outputs_on(model: nn.Module, split: Split) -> Tensor:
    "The model's outputs on a whole split."
    outputs = []
    for rows in torch.arange(len(split[1])).split(SCORED_AT_ONCE):
        inputs = tree_map(torch.as_tensor, rows_of(split, rows.numpy())[0])
        with torch.no_grad():
            if isinstance(inputs, dict):
                outputs.append(model(**inputs).logits)
            else:
                outputs.append(model(inputs.float() if inputs.is_floating_point() else inputs))
    return torch.cat(outputs)


def score_on(learner: to.Learner, model: nn.Module, split: Split) -> float:
    "The score that `train` reports, for a model that was trained elsewhere or a split that it wasn't given."
    outputs = outputs_on(model.eval(), split)
    targets = torch.as_tensor(split[1])
    if learner.problem == "language":
        return float(F.cross_entropy(outputs[:, :-1].flatten(0, 1), targets[:, 1:].flatten()))
    if learner.problem == "regression":
        return float((outputs[:, 0] - targets).square().mean().sqrt())
    predicted = outputs[:, 0] > 0 if outputs.shape[1] == 1 else outputs.argmax(dim=1)
    return float((predicted == targets).float().mean())


def _with_tokens(make_model: Callable[[], Any], tokens: list[int]) -> nn.Module:
    model = make_model()
    weights = model.get_input_embeddings().weight[tokens].detach()
    padding = tokens.index(model.config.pad_token_id)
    model.set_input_embeddings(nn.Embedding.from_pretrained(weights, freeze=False, padding_idx=padding))
    model.config.vocab_size = len(tokens)
    return model


def without_unused_tokens(learner: to.Learner, tasks: Sequence[to.Task]) -> tuple[to.Learner, list[to.Task]]:
    "Drop the embeddings that no text uses. AdamW spends much of a step on them, and no score depends on them."
    tokens = torch.cat([split[0]["input_ids"] for task in tasks for split in (task.train, task.val)]).unique()

    def renumbered(split: Split) -> Split:
        return split[0] | {"input_ids": torch.searchsorted(tokens, split[0]["input_ids"])}, split[1]

    smaller = learner.replace(model=partial(_with_tokens, learner.model, tokens.tolist()))
    return smaller, [to.Task(task.name, renumbered(task.train), renumbered(task.val)) for task in tasks]


def _train_nothing(stage: to.stage.Stage) -> None:
    pass


@dataclass
class Trial:
    name: str
    task_seed: int
    work: Path

    @property
    def setting(self) -> SearchSetting:
        return SEARCH_SETTINGS[self.name]

    @property
    def learner(self) -> to.Learner:
        return self.setting.learner

    @cached_property
    def tasks(self) -> list[to.Task]:
        return list(self.setting.tasks(seed=self.task_seed))

    @cached_property
    def cheaply(self) -> tuple[to.Learner, list[to.Task]]:
        "A learner and tasks with the same scores, for the rows that aren't timed."
        if self.setting.trains_embeddings:
            return without_unused_tokens(self.learner, self.tasks)
        return self.learner, self.tasks

    @property
    def seed(self) -> int:
        "The training seed, so that each task set has its own starting weights and batches."
        return self.task_seed + 1

    @property
    def options(self) -> dict[str, Any]:
        return {"seed": self.seed, "progress": False}

    def path(self, part: str, suffix: str = ".csv") -> Path:
        return self.work / f"{self.name}-{self.task_seed}-{part}{suffix}"

    def random_orders(self, n: int) -> list[tuple[str, ...]]:
        "Different orders, whose first ones don't depend on `n`."
        rng = np.random.default_rng([self.task_seed, self.seed])
        orders: dict[tuple[str, ...], None] = {}
        while len(orders) < n:
            orders[tuple(rng.permutation([task.name for task in self.tasks]).tolist())] = None
        return list(orders)

    def final_scores(
        self, orders: Sequence[Sequence[str]], seed: int | None = None, **changes: Any
    ) -> list[float]:
        "Each order's final average score, with these changes to the learner. The seed is by default the trial's."
        learner, tasks = self.cheaply
        options: dict[str, Any] = {"seeds": [seed or self.seed], "score_untrained": False, "progress": False}
        runs = to.train_orders(learner.replace(**changes), tasks, orders, n_jobs=1, **options)
        return runs.filter(like="average_").iloc[:, 0].tolist()

    def untrained_model(self) -> nn.Module:
        "The model that this trial's runs start from, for the tasks in `cheaply`."
        learner, tasks = self.cheaply
        return to.train(learner.replace(method=_train_nothing, lr=0), tasks[:1], **self.options).model
