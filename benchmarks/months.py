"""The processor time of training month one and month ten of the next-month guide, each from a saved file or none."""

import os
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import torch

import taskorder as to

from .all_intents import NAME
from .measure import Row

ROUNDS = 3


def _learner() -> to.Learner:
    from sentence_transformers import SentenceTransformer  # slow to import
    from sentence_transformers.sentence_transformer.modules import Dense

    torch.manual_seed(0)
    model = SentenceTransformer(NAME)
    model.extend([Dense(384, 2048, False, torch.nn.ReLU()), Dense(2048, 15, activation_function=None)])

    def collate(rows: list[Row]) -> Any:
        return model.preprocess([row["text"] for row in rows]), [row["label"] for row in rows]

    return to.Learner(
        model, method=to.AnalyticHead(), collate=collate, batch_size=16, device="cpu", threads=1
    )


def _month(learner: to.Learner, folder: Path, start: Path | None, out: Path) -> float:
    "The seconds to read one month and the file, train, score the month, and save."
    began = time.process_time()
    splits = [pd.read_csv(folder / f"{role}.csv").to_dict("records") for role in ("train", "test")]
    to.train(learner, to.load_tasks({folder.name: splits}), start=start, progress=False).save(
        out, memory=True
    )
    return time.process_time() - began


def first_and_tenth() -> list[Row]:
    learner = _learner()
    *earlier, last = sorted(Path(os.environ["TASKORDER_DATA"], "text/clinc").iterdir())
    with TemporaryDirectory() as scratch:
        file = Path(scratch, "nine months.safetensors")
        for folder in earlier:
            _month(learner, folder, file if file.exists() else None, file)
        # The last domain is also timed as a first month, since domains differ in the lengths of their texts.
        cases = [(1, earlier[0], None), (1, last, None), (10, last, file)]
        outs = [Path(scratch, f"{number}.safetensors") for number in range(len(cases))]
        rounds = [
            [_month(learner, folder, start, out) for (_, folder, start), out in zip(cases, outs, strict=True)]
            for _ in range(ROUNDS)
        ]
        return [
            {
                "month": month,
                "domain": folder.name,
                "processor_s": median(times),
                "file_mb": out.stat().st_size / 1e6,
            }
            for (month, folder, _), out, times in zip(cases, outs, zip(*rounds, strict=True), strict=True)
        ]
