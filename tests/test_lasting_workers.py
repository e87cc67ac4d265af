"""Local workers start when they repay it, and one that waits for the next call computes what a new one would."""

import multiprocessing
import os
import time
from pathlib import Path

import joblib
import psutil
import pytest
import torch
from studies import ORDERS, TASKS, TRAININGS, Net, as_text, logging_learner, trainings, wait_for

import taskorder as to

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")


@pytest.fixture(autouse=True)
def _no_workers_left():
    yield
    to.orders.stop_workers()


def ask(question):
    "The number that a local worker gives for `question()`."
    trainer = to.External(lambda order, seed: dict.fromkeys(order, question()), metric="rmse")
    return to.train_orders(trainer, ["a"], [["a"]], seeds=[0, 1], n_jobs=2).average_rmse[0]


def children():
    return {child.pid for child in psutil.Process().children()}


class LoggedEnd:
    """A lazy data set that logs each process in which it is let go."""

    def __init__(self, split, log):
        self.split = split
        self.log = log

    def __len__(self):
        return len(self.split[1])

    def __getitem__(self, index):
        return self.split[0][index], self.split[1][index]

    def __del__(self):
        with Path(self.log).open("a") as file:
            file.write(f"{os.getpid()}\n")


def test_later_calls_have_the_same_workers_and_the_new_code_even_of_a_notebook(expected, tmp_path):
    first, second, ends = tmp_path / "first", tmp_path / "second", tmp_path / "ends"
    tasks = [to.Task("G0", LoggedEnd(TASKS[0].train, ends), TASKS[0].val), *TASKS[1:]]
    to.train_orders(logging_learner(first).replace(lr=0.5), tasks, ORDERS[::6], n_jobs=2)
    wait_for(lambda: set(trainings(first)) <= set(trainings(ends)), seconds=60)
    waiting = children()
    assert as_text(to.train_orders(logging_learner(second), TASKS, ORDERS, n_jobs=2)) == expected

    cell = """
class Mine(torch.nn.Linear):
    def forward(self, x): return super().forward(x.flatten(1)) * scale
scale = 3
learner = to.Learner(lambda: Mine(256, 1), steps=5, lr=0.1, device="cpu")
"""
    exec(cell, notebook := {"__name__": "__main__", "torch": torch, "to": to})
    one, two = (to.train_orders(notebook["learner"], TASKS, ORDERS[::12], n_jobs=n) for n in (1, 2))
    assert as_text(one) == as_text(two)
    assert set(trainings(first) + trainings(second)) <= waiting == children()


class ReadError(Exception):
    def __init__(self, path, why):
        super().__init__(f"{path}: {why}")


def test_a_workers_error_or_exit_is_not_blamed_on_memory():
    def fail(stage):
        raise ReadError("7.png", "corrupt")

    with pytest.raises(ReadError, match=r"7\.png"):
        to.train_orders(to.Learner(to.relu_net, method=fail), TASKS, ORDERS[::12], n_jobs=2)
    with pytest.raises(RuntimeError, match="crashed or exited"):
        ask(lambda: os._exit(3))


def test_a_worker_is_replaced_when_it_could_be_stale(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    (module := tmp_path / "imported_late.py").write_text("VALUE = 1")
    assert ask(lambda: __import__("imported_late").VALUE) == 1
    module.write_text("VALUE = 2")
    assert ask(lambda: "imported_late" in __import__("sys").modules) == 0

    monkeypatch.setenv("A_SETTING", "7")
    assert ask(lambda: int(os.environ.get("A_SETTING", 0))) == 7

    victim = int(ask(os.getpid))
    psutil.Process(victim).kill()
    wait_for(lambda: victim not in children(), seconds=60)
    assert ask(os.getpid) != victim


def test_a_child_process_exits_without_waiting_for_its_idle_workers():
    child = multiprocessing.get_context("spawn").Process(
        target=exec, args=[f"from {__name__} import ask; ask(int)", {}]
    )
    child.start()
    child.join(120)  # an idle worker stays for 300 seconds
    exit_code = child.exitcode
    child.kill()
    assert exit_code == 0


def timed_as(seconds):
    "The logging study's model, whose forward pass takes this long when it is timed on a training batch."

    class Slow(Net):
        def forward(self, x):
            if 2 < len(x) < 40 and not torch.is_grad_enabled():
                time.sleep(seconds)
            return super().forward(x)

    return Slow


@pytest.mark.skipif(joblib.cpu_count() < 2, reason="needs two cores")
@pytest.mark.parametrize(
    ("seconds", "n_orders", "trains_here", "trains_elsewhere"),
    [(0, 2, True, False), (0.2, 2, False, True), (0.05, 24, True, True)],
)
def test_workers_start_when_they_repay_it_and_this_process_joins_in_many_orders(
    seconds, n_orders, trains_here, trains_elsewhere, expected, tmp_path, monkeypatch
):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")
    learner = logging_learner(log := tmp_path / "log").replace(model=timed_as(seconds), batch_size=32)
    table = to.train_orders(learner, TASKS, ORDERS[:n_orders])
    assert (os.getpid() in trainings(log)) == trains_here
    assert bool(set(trainings(log)) - {os.getpid()}) == trains_elsewhere
    if n_orders == len(ORDERS):
        assert as_text(table) == as_text(to.train_orders(learner, TASKS, ORDERS, n_jobs=1))
        assert len(trainings(log)) == 2 * TRAININGS and len(set(trainings(log))) == 2
