"""Avalanche's own methods as rivals, from the same starting weights and on the same batches as ours."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
import torch
from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.utils import _make_taskaware_classification_dataset
from avalanche.training import Naive, StreamingLDA
from avalanche.training.plugins import EWCPlugin, LwFPlugin, SynapticIntelligencePlugin
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import TensorDataset

import taskorder as to

from ..peers import batch_rows
from .command import kept
from .trial import Row, Split, Trial, outputs_on, rows_of, score_on

TUNING_TASK_SEED = 0
TOKEN_FIELDS = ("input_ids", "attention_mask")


class SynapticIntelligenceOnCPU(SynapticIntelligencePlugin):
    """Avalanche 0.6 remembers weights by `.cpu()`, which copies nothing on a CPU.

    Its remembered weights then follow the model's, and its penalty is always zero. This makes the copies.
    """

    def before_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        super().before_training_exp(strategy, **kwargs)
        self._copy(self.ewc_data[0])

    def before_training_iteration(self, strategy: Any, **kwargs: Any) -> None:
        super().before_training_iteration(strategy, **kwargs)
        self._copy(self.syn_data["old_theta"])

    @staticmethod
    def _copy(remembered: dict[str, Any]) -> None:
        for weights in remembered.values():
            weights.data = weights.data.clone()


# Each method's plugin, the middle one of the three strengths that are tried, and the factor between them.
METHODS = {
    "EWC": (EWCPlugin, 3000, 30),
    "LwF": (LwFPlugin, 1, 10),
    "SI": (SynapticIntelligenceOnCPU, 3000, 30),
}


def _packed(split: Split) -> tuple[Tensor, Tensor]:
    "Avalanche takes one tensor of inputs."
    inputs, labels = split
    if isinstance(inputs, dict):
        inputs = torch.stack([inputs[field] for field in TOKEN_FIELDS], dim=1)
    return inputs, torch.as_tensor(labels)


class _ForAvalanche(nn.Module):
    "A model of packed inputs, with a logit for each class. A single logit stands beside a constant zero."

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Tensor) -> Tensor:
        if not inputs.is_floating_point():
            return self.model(**dict(zip(TOKEN_FIELDS, inputs.unbind(dim=1), strict=True))).logits
        logits = self.model(inputs)
        return F.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits


class _OnReadyBatches(Naive):
    "Avalanche's loader fetches examples one by one, which takes longer than the step."

    def make_train_dataloader(self, *, batches: Iterator[list[Tensor]], **kwargs: Any) -> None:
        self.dataloader = batches


def _in_first_order(trial: Trial) -> list[to.Task]:
    [order] = trial.random_orders(1)
    return sorted(trial.cheaply[1], key=lambda task: order.index(task.name))


def _shuffled(task: to.Task, seed: int) -> Split:
    return rows_of(task.train, np.random.default_rng(seed).permutation(task.n_train))


def _dataset(split: Split) -> Any:
    inputs, labels = _packed(split)
    return _make_taskaware_classification_dataset(
        TensorDataset(inputs, labels), targets=labels.tolist(), task_labels=0
    )


def _batches(trial: Trial, task: to.Task) -> Iterator[list[Tensor]]:
    inputs, labels = _packed(task.train)
    for rows in batch_rows(trial.learner, task, trial.seed):
        yield [inputs[rows], labels[rows], torch.zeros(len(rows), dtype=torch.long)]


def final_score(trial: Trial, plugin: Any) -> float:
    "The average score after the first random order."
    learner = trial.learner
    tasks = _in_first_order(trial)
    model = trial.untrained_model()
    strategy = _OnReadyBatches(
        model=_ForAvalanche(model),
        optimizer=learner.optimizer(model.parameters(), lr=learner.lr),
        criterion=nn.CrossEntropyLoss(),
        train_mb_size=learner.batch_size,
        plugins=[plugin],
        evaluator=None,
    )
    benchmark = benchmark_from_datasets(train=[_dataset(_shuffled(task, trial.seed)) for task in tasks])
    torch.manual_seed(trial.seed)
    for task, experience in zip(tasks, benchmark.train_stream, strict=True):
        strategy.train(experience, batches=_batches(trial, task), reset_optimizer_state=True)
    return fmean(score_on(learner, model, task.val) for task in tasks)


def _tuning_rows(trial: Trial) -> Iterator[Row]:
    for method, (plugin, middle, factor) in METHODS.items():
        scores = {power: final_score(trial, plugin(middle * factor**power)) for power in (0, -1, 1)}
        if edge := max(scores, key=scores.__getitem__):
            scores[2 * edge] = final_score(trial, plugin(middle * factor ** (2 * edge)))
        for power in sorted(scores):
            yield {"method": method, "strength": middle * factor**power, "score": scores[power]}


def tuning(name: str, work: Path) -> pd.DataFrame:
    "Each method's score at three strengths on one tuning task set, and at a fourth if the best is at an edge."
    trial = Trial(name, TUNING_TASK_SEED, work)
    return kept(trial.path("strengths"), partial(_tuning_rows, trial))


def tuned(trial: Trial, method: str) -> Iterator[Row]:
    tried = tuning(trial.name, trial.work).set_index(["method", "strength"])["score"]
    strength = float(tried[method].idxmax())
    score = final_score(trial, METHODS[method][0](strength))
    yield {"method": f"Avalanche {method}", "score": score, "strength": strength}


def streaming_lda(trial: Trial) -> Iterator[Row]:
    "Streaming LDA at its defaults, on the inputs of the untrained model's last layer, over every example."
    model = trial.untrained_model()
    head = [module for module in model.modules() if isinstance(module, nn.Linear)][-1]

    def features(split: Split) -> Tensor:
        seen: list[Tensor] = []
        with head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            outputs_on(model, split)
        return torch.cat(seen)

    tasks = _in_first_order(trial)
    scores = []
    for sharing in [[task] for task in tasks] if trial.learner.head == "per-task" else [tasks]:
        lda = StreamingLDA(
            slda_model=nn.Identity(),
            criterion=nn.CrossEntropyLoss(),
            input_size=head.in_features,
            num_classes=max(head.out_features, 2),
            evaluator=None,
        )
        for task in sharing:
            split = _shuffled(task, trial.seed)
            # Its own loop calls `fit` like this, and also inverts the covariance for each batch's loss.
            for inputs, label in zip(features(split), torch.as_tensor(split[1]), strict=True):
                lda.fit(inputs[None], label[None])
        for task in sharing:
            predicted = lda.predict(features(task.val)).argmax(dim=1)
            scores.append(float((predicted == torch.as_tensor(task.val[1])).float().mean()))
    yield {"method": "Avalanche streaming LDA", "score": fmean(scores)}
