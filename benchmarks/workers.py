"""How long a call takes to have both of its workers at work."""

import torch

import taskorder as to

from .measure import Row, timed


def call_times() -> list[Row]:
    """Two orders of two tasks, one step each, so that nearly all the time is the workers' start."""
    tasks = to.split_tasks("mnist", 2, size=16)
    learner = to.Learner(to.relu_net, steps=1, optimizer=torch.optim.Adam, device="cpu")

    def seconds(n_jobs: int) -> float:
        return timed(
            lambda: to.train_orders(learner, tasks, [tasks, tasks[::-1]], n_jobs=n_jobs, progress=False)
        )[0]

    seconds(1)
    to.orders.stop_workers()
    calls = {"no workers": 1, "first call": 2, "second call": 2, "third call": 2}
    rows = [{"call": name, "seconds": seconds(n_jobs)} for name, n_jobs in calls.items()]
    to.orders.stop_workers()
    return rows
