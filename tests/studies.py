"""A small study that logs each training, for tests that count, interrupt or resume work.

Run as a script, it prints its table.
"""

import os
import subprocess
import sys
import time
from itertools import permutations
from pathlib import Path

import torch
from torch import nn

import taskorder as to

TASKS = to.grating_tasks(4, n_train=40, n_val=40)
ORDERS = list(permutations(task.name for task in TASKS))
TRAININGS = 4 + 12 + 24 + 24


class Net(nn.Module):
    """Has every kind of state that a checkpoint must carry: weights, buffers, dropout and a plain counter."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(256), nn.Dropout(0.2), nn.Linear(256, 1))
        self.steps_taken = 0

    def forward(self, x):
        self.steps_taken += self.training
        return self.layers(x) + 0.05 * self.steps_taken


def logging_learner(log, pause=0.0):
    def optimizer(parameters, lr):
        with Path(log).open("a") as file:
            file.write(f"{os.getpid()}\n")
        time.sleep(pause)
        return torch.optim.Adam(parameters, lr=lr)

    return to.Learner(
        lambda: Net(), steps=3, lr=0.01, optimizer=optimizer, reset_optimizer=False, threads=1, device="cpu"
    )


def trainings(log):
    """The process that started each training so far."""
    return [int(pid) for pid in Path(log).read_text().split()] if Path(log).exists() else []


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


def as_text(table):
    return str([(row.order, row.seed, row.accuracy.to_numpy().tolist()) for row in table.itertuples()])


def launch(log, store, n_jobs, pause):
    command = [sys.executable, __file__, *map(str, (log, store, n_jobs, pause))]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True
    )


if __name__ == "__main__":
    log, store, n_jobs, pause = sys.argv[1:]
    print(
        as_text(
            to.train_orders(
                logging_learner(log, float(pause)), TASKS, ORDERS, store=store, n_jobs=int(n_jobs)
            )
        )
    )
