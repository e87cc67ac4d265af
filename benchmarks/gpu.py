"""A training step on the accelerator, beside a plain loop's. It prints its table, since hardware differs."""

from collections.abc import Callable
from functools import partial

import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional as F

import taskorder as to

from .measure import Row, interleaved

DEVICE = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
STEPS, BATCH = (500, 128) if DEVICE != "cpu" else (10, 16)


def conv_net() -> nn.Module:
    blocks = [(nn.Conv2d(width, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU()) for width in (1, 64, 64)]
    return nn.Sequential(
        *(layer for block in blocks for layer in block), nn.Flatten(), nn.Linear(64 * 256, 2)
    )


def plain_loop(build: Callable[[], nn.Module], split: tuple[Tensor, Tensor]) -> float:
    model, (inputs, labels) = build().to(DEVICE), (each.to(DEVICE) for each in split)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    for rows in torch.randint(len(labels), (STEPS, BATCH), device=DEVICE):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(inputs[rows]), labels[rows].long())
        loss.backward()
        optimizer.step()
    return loss.item()  # which waits for the device


def step_times() -> list[Row]:
    task, rows = to.grating_tasks(2, n_val=BATCH)[0], []
    for name, build in {"ReLU net": partial(to.relu_net, 2), "three convolutions": conv_net}.items():
        learner = to.Learner(build, steps=STEPS, batch_size=BATCH, optimizer=torch.optim.Adam, device=DEVICE)
        contenders = {
            "plain loop": partial(plain_loop, build, task.train),
            "train": partial(to.train, learner, [task], progress=False),
            "compiled": partial(to.train, learner.replace(compile=DEVICE != "mps"), [task], progress=False),
        }
        times = {who: 1e3 * seconds / STEPS for who, seconds in interleaved(contenders, rounds=3).items()}
        rows.append({"model": name, **times, "ratio": times["train"] / times["plain loop"]})
    return rows


if __name__ == "__main__":
    name = torch.cuda.get_device_name() if DEVICE == "cuda" else DEVICE
    print(f"Milliseconds a step of {BATCH} on {name}, with train's start and scoring included")
    print(pd.DataFrame(step_times()).round(2).to_string(index=False))
