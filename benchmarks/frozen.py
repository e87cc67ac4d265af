"""What a large frozen model with a small adapter costs in checkpoints, traffic to workers and memory."""

from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cloudpickle
import torch
from joblib.externals import loky
from torch import nn

import taskorder as to

from .measure import Row, in_fresh_process


def _bert_with_lora() -> nn.Module:
    import peft  # slow to import, and no other benchmark needs them
    import transformers

    torch.manual_seed(0)
    bert = transformers.BertForSequenceClassification(transformers.BertConfig(num_hidden_layers=4))
    return peft.get_peft_model(bert, peft.LoraConfig(task_type="SEQ_CLS", r=8))


def _random_texts() -> tuple[dict[str, torch.Tensor], torch.Tensor]:
    "Two texts of four tokens, so that neither data nor activations hide the model's memory."
    return {"input_ids": torch.randint(1000, 30_000, (2, 4))}, torch.tensor([0, 1])


def _branching(names: list[str]) -> list[list[str]]:
    "The order as listed, and two that leave it by swapping neighbours: in the middle, and at the end."
    places = len(names) // 2 - 1, len(names) - 2
    return [names, *([*names[:at], names[at + 1], names[at], *names[at + 2 :]] for at in places)]


class _WatchedWorker(loky.ProcessPoolExecutor):
    "One worker process. As each job leaves, this notes its size and that of every checkpoint in the store."

    def __init__(self, store: Path) -> None:
        super().__init__(1)
        self.store = store
        self.jobs: list[int] = []
        self.checkpoints: list[int] = []
        self.shared = 0

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future:
        self.jobs.append(len(cloudpickle.dumps((function, arguments))))
        self.checkpoints += [file.stat().st_size for file in self.store.glob("checkpoints/*.safetensors")]
        self.shared = Path(arguments[0]).stat().st_size  # the file that a worker reads for its first job
        return super().submit(function, *arguments)


def _study(n_tasks: int, on_worker: bool) -> Row:
    model = _bert_with_lora()
    tasks = [to.Task(f"T{number}", _random_texts(), _random_texts()) for number in range(n_tasks)]
    learner = to.Learner(
        model, steps=2, batch_size=2, optimizer=torch.optim.AdamW, head="per-task", device="cpu"
    )
    orders = _branching([task.name for task in tasks])
    row = {
        "where": "one worker" if on_worker else "this process",
        "tasks": n_tasks,
        "frozen_kb": sum(p.nbytes for p in model.parameters() if not p.requires_grad) // 1000,
        "adapter_kb": sum(p.nbytes for p in model.parameters() if p.requires_grad) / 1000,
    }
    with TemporaryDirectory() as store:
        if not on_worker:
            to.train_orders(learner, tasks, orders, store=store, n_jobs=1, progress=False)
            return row
        with _WatchedWorker(Path(store)) as worker:
            to.train_orders(learner, tasks, orders, store=store, executor=worker, progress=False)
    return row | {
        "checkpoint_kb": max(worker.checkpoints) / 1000,
        "sent_each_stage_kb": max(worker.jobs) / 1000,
        "sent_once_mb": worker.shared / 1e6,
    }


def sizes() -> list[Row]:
    return [
        in_fresh_process(_study, n_tasks, on_worker) for on_worker in (False, True) for n_tasks in (3, 30)
    ]
