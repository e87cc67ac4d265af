"""An audit of tiny BERT with LoRA, beside a loop over the Hugging Face Trainer."""

import os
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch

import taskorder as to
from taskorder.data.isolation import derive_seed

from .leaderboard.task_sets import BERT, tiny_bert_with_lora
from .measure import Row, empty_compiler_cache, in_fresh_process, mean_results, timed
from .peers import batch_rows

DOMAINS = ["banking", "home", "travel", "work"]
AUDIT = {"n_orders": 12, "n_seeds": 2, "progress": False}


def learner_and_tasks() -> tuple[to.Learner, list[to.Task]]:
    import datasets  # slow to import, and no other benchmark needs them
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(BERT)

    def split(domain: str, role: str) -> Any:
        table = pd.read_csv(Path(os.environ["TASKORDER_DATA"], "text/clinc", domain, f"{role}.csv"))
        labels = pd.factorize(table.label, sort=True)[0]
        return datasets.Dataset.from_dict({**tokenizer(list(table.text)), "label": labels})

    torch.manual_seed(0)
    learner = to.Learner(
        tiny_bert_with_lora(),
        steps=50,
        batch_size=16,
        lr=5e-3,
        optimizer=torch.optim.AdamW,
        collate=transformers.DataCollatorWithPadding(tokenizer),
        device="cpu",
    )
    return learner, [to.Task(name, split(name, "train"), split(name, "test")) for name in DOMAINS]


def trainer_run(learner: to.Learner, order: Sequence[to.Task], seed: int) -> np.ndarray:
    """A new Trainer for each task, with taskorder's batches and dropout masks, and no logs or checkpoints."""
    import transformers

    class SameDropout(transformers.TrainerCallback):
        def on_step_begin(self, _: Any, state: Any, *__: Any, **___: Any) -> None:
            if state.global_step == 0:
                torch.manual_seed(derive_seed(seed, "fit", task.name))

    model, accuracy = deepcopy(learner.model), []
    with TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            num_train_epochs=1,
            per_device_train_batch_size=learner.batch_size,
            per_device_eval_batch_size=4 * learner.batch_size,
            train_sampling_strategy="sequential",
            learning_rate=learner.lr,
            lr_scheduler_type="constant",
            max_grad_norm=0,
            use_cpu=True,
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        for task in order:
            trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
            trainer = transformers.Trainer(
                model,
                arguments,
                data_collator=learner.collate,
                train_dataset=task.train.select(np.concatenate(batch_rows(learner, task, seed))),
                optimizers=(torch.optim.AdamW(trained, lr=learner.lr, fused=True), None),
                callbacks=[SameDropout],
            )
            trainer.remove_callback(transformers.PrinterCallback)
            trainer.train()
            predictions = [trainer.predict(each.val) for each in order]
            accuracy.append([np.mean(each.predictions.argmax(1) == each.label_ids) for each in predictions])
    return np.array(accuracy)


def _audit(contender: str) -> Row:
    learner, tasks = learner_and_tasks()
    learner = learner.replace(compile="compiled" in contender)
    seconds, report = timed(lambda: to.audit(learner, tasks, **AUDIT))
    runs = list(zip(report.runs.order, report.runs.seed, strict=True))
    return {"contender": contender, "seconds": seconds, **mean_results(report.runs.accuracy), "runs": runs}


def _trainer_loop(runs: list[tuple[tuple[str, ...], int]]) -> Row:
    learner, tasks = learner_and_tasks()
    named = {task.name: task for task in tasks}
    trainer_run(learner.replace(steps=2), tasks[:1], 0)  # leaves its first-call costs out
    seconds, tables = timed(
        lambda: [trainer_run(learner, [*map(named.get, order)], seed) for order, seed in runs]
    )
    return {"contender": "Hugging Face Trainer", "seconds": seconds, **mean_results(tables)}


def audit_times() -> list[Row]:
    with empty_compiler_cache():
        ours = [
            in_fresh_process(_audit, each)
            for each in ["audit", "compiled, cold cache", "compiled, warm cache"]
        ]
    runs, *_ = [row.pop("runs") for row in ours]
    return [in_fresh_process(_trainer_loop, runs), *ours]
