import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from itertools import permutations
from pathlib import Path

import psutil
import pytest
from studies import ORDERS, TASKS, TRAININGS, Net, as_text, launch, logging_learner, trainings, wait_for

import taskorder as to


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class LoggedArrival:
    """A lazy data set that logs each process it is unpickled in."""

    def __init__(self, split, log):
        self.split, self.log = split, log

    def __len__(self):
        return len(self.split[1])

    def __getitem__(self, index):
        return self.split[0][index], self.split[1][index]

    def __setstate__(self, state):
        vars(self).update(state)
        with Path(self.log).open("a") as file:
            file.write(f"{os.getpid()}\n")


def watched_tasks(log):
    return [to.Task("G0", LoggedArrival(TASKS[0].train, log), TASKS[0].val), *TASKS[1:]]


@pytest.mark.parametrize("where", ["here", "local workers", "threads", "process pool"])
def test_the_table_is_the_same_everywhere(where, expected, tmp_path):
    log, arrivals, forward = tmp_path / "log", tmp_path / "arrivals", Net.forward
    pool = (
        ThreadPoolExecutor(2)
        if where == "threads"
        else ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))
    )
    options = {"here": {"n_jobs": 1}, "local workers": {"n_jobs": 2}}.get(where, {"executor": pool})
    with pool:
        table = to.train_orders(logging_learner(log), watched_tasks(arrivals), ORDERS, **options)
    assert as_text(table) == expected and len(trainings(log)) == TRAININGS
    assert sorted(trainings(arrivals)) == sorted(set(trainings(log)) - {os.getpid()})
    assert (os.getpid() in trainings(log)) == (where in ("here", "threads"))
    to.orders.stop_workers()
    assert all(map(is_gone, trainings(arrivals))) and Net.forward is forward


def test_a_worker_that_cannot_see_the_disk_is_sent_the_data_once(expected, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    sent = []

    class FarAway(Executor):
        def submit(self, function, *arguments):
            for path in tmp_path.glob("taskorder-*/*"):
                path.unlink()
            sent.append(any(isinstance(each, bytes) for each in arguments))
            future = Future()
            future.set_result(function(*arguments))
            return future

    table = to.train_orders(logging_learner(tmp_path / "log"), TASKS, ORDERS, executor=FarAway(), n_jobs=1)
    assert as_text(table) == expected and sum(sent) == 1


def test_what_cannot_be_sent_is_explained():
    lock = threading.Lock()
    learner = to.Learner(lambda: lock and to.relu_net(), steps=1)
    with pytest.raises(ValueError, match=r"can't be sent to workers.*n_jobs=1"):
        to.train_orders(learner, TASKS, ORDERS, n_jobs=2)


def test_live_states_follow_the_depth_and_not_the_number_of_orders():
    models = weakref.WeakSet()
    alive = []

    def counting(stage):
        models.add(stage.model)
        alive.append(len(models))
        stage.fit()

    tasks = to.grating_tasks(5, n_train=4, n_val=2)
    learner = to.Learner(lambda: to.relu_net(width=2), steps=1, method=counting)
    to.train_orders(learner, tasks, permutations(tasks), n_jobs=1)
    assert len(alive) == 325 and 4 <= max(alive) <= 7


def test_ctrl_c_stops_at_once_and_leaves_no_process(tmp_path):
    study = launch(log := tmp_path / "log", tmp_path / "store", n_jobs=2, pause=600)
    try:
        wait_for(lambda: len(trainings(log)) == 2)
        children = [child.pid for child in psutil.Process(study.pid).children(recursive=True)]
        os.killpg(study.pid, signal.SIGINT)
        assert "KeyboardInterrupt" in study.communicate(timeout=60)[1]  # the jobs would sleep for ten minutes
        wait_for(lambda: all(map(is_gone, children)), seconds=60)
    finally:
        study.kill()


def test_dask_survives_a_killed_worker(expected, tmp_path):
    distributed = pytest.importorskip("distributed")
    log, arrivals = tmp_path / "log", tmp_path / "arrivals"
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster:
        options = ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--host", "127.0.0.1"]
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, *options]
        workers = [subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            with distributed.Client(cluster) as client, ThreadPoolExecutor(1) as background:
                client.wait_for_workers(2, timeout=120)
                learner, tasks = logging_learner(log, pause=0.05), watched_tasks(arrivals)
                study = background.submit(to.train_orders, learner, tasks, ORDERS, executor=client)
                wait_for(lambda: study.done() or trainings(log).count(workers[0].pid) >= 3)
                workers[0].kill()
                assert not study.done()
                assert as_text(study.result(timeout=180)) == expected
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert sorted(trainings(arrivals)) == sorted(worker.pid for worker in workers)
    assert TRAININGS <= len(trainings(log)) <= TRAININGS + 3  # Dask also redoes results it hadn't released


def test_a_finished_study_lets_go_of_its_data(tmp_path):
    tasks = watched_tasks(tmp_path / "log")
    data = weakref.ref(tasks[0].train)
    gc.disable()  # a full collection can be hours away
    try:
        to.train_orders(to.Learner(to.relu_net, steps=1), tasks, ORDERS[:1], n_jobs=1)
        del tasks
        assert data() is None
    finally:
        gc.enable()


FORKING = """
import torch, taskorder as to
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
torch.set_num_threads(2)
tasks = to.grating_tasks(2, n_train=300, n_val=100)
learner = to.Learner(to.relu_net, steps=5, fast=False, threads=2, device="cpu")
expected = to.train(learner, tasks).forgetting
with ProcessPoolExecutor(2, get_context("fork")) as pool:
    assert to.train_orders(learner, tasks, [["G0", "G1"], ["G1", "G0"]], executor=pool).forgetting[0] == expected
"""


def test_a_forked_pool_finishes_after_the_parent_used_its_threads():
    subprocess.run([sys.executable, "-c", FORKING], check=True, timeout=180)
