"""Fine-tune all-MiniLM-L6-v2 on all 150 CLINC intents at once, in plain PyTorch: the mark for the next-month guide.

The protocol was fixed before its one run: every weight trains for three epochs with AdamW, in batches of 64 texts of
like length. The rate is 1e-4, and 3e-3 for the new head; it warms up over a tenth of the steps and then falls to zero.
The test split is scored once, at the end.
"""

import os
import time
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor, nn

from .measure import Row

NAME = "sentence-transformers/all-MiniLM-L6-v2"
EPOCHS = 3
BATCH_SIZE = 64


def _split(role: str) -> pd.DataFrame:
    files = sorted(Path(os.environ["TASKORDER_DATA"], "text/clinc").glob(f"*/{role}.csv"))
    return pd.concat(map(pd.read_csv, files), ignore_index=True)


def _batches(lengths: Tensor) -> list[Tensor]:
    "One epoch. Sorting each 50 batches' worth of shuffled texts by length saves most of the padding."
    groups = torch.randperm(len(lengths)).split(50 * BATCH_SIZE)
    batches = [rows for group in groups for rows in group[lengths[group].argsort()].split(BATCH_SIZE)]
    return [batches[index] for index in torch.randperm(len(batches))]


def fine_tuning() -> list[Row]:
    import transformers as hf  # slow to import

    torch.manual_seed(0)
    train = _split("train")
    test = _split("test")
    intents = pd.Index(sorted(set(train["label"])))
    labels = torch.tensor(intents.get_indexer(train["label"]))
    tokenizer = hf.AutoTokenizer.from_pretrained(NAME)
    body = hf.AutoModel.from_pretrained(NAME).train()
    head = nn.Linear(body.config.hidden_size, len(intents))

    def logits(table: pd.DataFrame, rows: Tensor) -> Tensor:
        inputs = tokenizer(list(table["text"].iloc[rows.tolist()]), padding=True, return_tensors="pt")
        mask = inputs["attention_mask"][..., None]
        return head((body(**inputs).last_hidden_state * mask).sum(dim=1) / mask.sum(dim=1))

    def lengths(table: pd.DataFrame) -> Tensor:
        return torch.tensor([len(ids) for ids in tokenizer(list(table["text"]))["input_ids"]])

    plan = [rows for _ in range(EPOCHS) for rows in _batches(lengths(train))]
    groups = [{"params": body.parameters(), "lr": 1e-4}, {"params": head.parameters(), "lr": 3e-3}]
    optimizer = torch.optim.AdamW(groups, fused=True)
    schedule = hf.get_linear_schedule_with_warmup(optimizer, len(plan) // 10, len(plan))
    start = time.process_time()
    for rows in plan:
        nn.functional.cross_entropy(logits(train, rows), labels[rows]).backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    seconds = time.process_time() - start

    body.eval()
    wanted = torch.tensor(intents.get_indexer(test["label"]))
    with torch.no_grad():
        hits = [logits(test, rows).argmax(dim=1) == wanted[rows] for rows in _batches(lengths(test))]
    accuracy = torch.cat(hits).double().mean().item()
    return [{"accuracy": accuracy, "test_texts": len(test), "steps": len(plan), "processor_s": seconds}]
