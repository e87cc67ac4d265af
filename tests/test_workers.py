import gc
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from itertools import permutations
from pathlib import Path

import nbformat
import psutil
import pytest
import torch
from nbclient import NotebookClient
from studies import ORDERS, TASKS, TRAININGS, Net, as_text, launch, logging_learner, trainings, wait_for

import taskorder as to
from taskorder.runs import resources
from taskorder.runs import workers as _workers
from taskorder.runs.transport import portable, seal
from taskorder.runs.workers import Demand, Job, Workers
from taskorder.training import trainer as _trainer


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


def test_a_worker_that_cannot_see_the_disk_is_sent_the_data_once(expected, tmp_path):
    sent = []

    class FarAway(Executor):
        def submit(self, function, token, source, *arguments):
            sent.append(isinstance(source, bytes))
            future = Future()
            future.set_result(function(token, source if sent[-1] else str(tmp_path / "absent"), *arguments))
            return future

    table = to.train_orders(logging_learner(tmp_path / "log"), TASKS, ORDERS, executor=FarAway(), n_jobs=1)
    assert as_text(table) == expected and sum(sent) == 1


def test_workers_start_only_when_they_repay_it(tmp_path, monkeypatch):
    monkeypatch.setattr(_workers, "cpu_count", lambda: 2)
    to.orders.stop_workers()
    for seconds, runs_here in [(0.01, True), (60, False)]:
        monkeypatch.setattr(resources, "_seconds_per_task", lambda *_, seconds=seconds: seconds)
        to.train_orders(logging_learner(log := tmp_path / str(seconds)), TASKS, ORDERS[:2])
        assert (os.getpid() in trainings(log)) == runs_here


def test_what_cannot_be_sent_is_explained():
    lock = threading.Lock()
    learner = to.Learner(lambda: lock and to.relu_net(), steps=1)
    with pytest.raises(ValueError, match=r"can't be sent to workers.*n_jobs=1"):
        to.train_orders(learner, TASKS, ORDERS, n_jobs=2)


def test_workers_run_the_loaded_code_and_not_the_file(tmp_path, monkeypatch):
    (tmp_path / "edited_later.py").write_text(
        "SCALE = 1\ndef loss(logits, labels): return SCALE * logits.mean()"
    )
    monkeypatch.syspath_prepend(tmp_path)
    module = __import__("edited_later")
    module.SCALE = 5
    sealed = pickle.dumps(_workers.Parcel(module.loss))
    del sys.modules["edited_later"]
    assert pickle.loads(sealed).open()(TASKS[0].train[1].new_ones(2).float(), None) == 5


def test_a_model_defined_in_a_notebook_cell_reaches_the_workers():
    cell = """
import torch, taskorder as to
class Mine(torch.nn.Linear):
    def forward(self, x): return super().forward(x.flatten(1)) * scale
scale, tasks = 3, to.grating_tasks(2, n_train=50, n_val=50)
learner = to.Learner(lambda: Mine(256, 1), steps=5, lr=0.1, device="cpu")
one, two = (to.train_orders(learner, tasks, [["G0", "G1"], ["G1", "G0"]], n_jobs=n) for n in (1, 2))
print(all(a.equals(b) for a, b in zip(one.accuracy, two.accuracy)))
"""
    notebook = NotebookClient(
        nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell)]), timeout=180
    ).execute()
    assert notebook.cells[0].outputs[-1].text == "True\n"


def test_live_states_follow_the_depth_and_not_the_number_of_orders(monkeypatch):
    alive, fit = [], _trainer.Trainer.fit

    def states():
        return sum(type(item) is _trainer.State for item in gc.get_objects())

    def counting_fit(self, *arguments):
        alive.append(states() - of_other_tests if len(alive) % 20 == 0 else 0)
        fit(self, *arguments)

    gc.collect()
    of_other_tests = states()
    monkeypatch.setattr(_trainer.Trainer, "fit", counting_fit)
    tasks = to.grating_tasks(5, n_train=4, n_val=2)
    to.train_orders(to.Learner(lambda: to.relu_net(width=2), steps=1), tasks, permutations(tasks), n_jobs=1)
    assert len(alive) == 325 and 5 <= max(alive) <= 8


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


class ReadError(Exception):
    def __init__(self, path, why, handle=None):
        super().__init__(f"{path}: {why}")
        self.handle = handle


@pytest.mark.parametrize(
    "make",
    [
        lambda: ReadError("7.png", "corrupt"),
        lambda: ReadError("7.png", "corrupt", threading.Lock()),
        lambda: FileNotFoundError(2, "No such file", "7.png"),
    ],
)
def test_an_exception_comes_back_as_itself(make):
    arrived = pickle.loads(pickle.dumps(portable(error := make())))
    assert type(arrived) is type(error) and str(arrived) == str(error)


def test_a_workers_error_or_exit_is_not_blamed_on_memory():
    def fail(_, kind):
        if kind == "exit":
            os._exit(3)
        raise ReadError("7.png", "corrupt")

    with Workers(2).open(fail, None, Demand(2, float)) as pool, pytest.raises(ReadError, match=r"7\.png"):
        pool.run([Job(("raise",), print)])
    with (
        pytest.raises(RuntimeError, match="crashed or exited"),
        Workers(2).open(fail, None, Demand(2, float)) as pool,
    ):
        pool.run([Job(("exit",), print)])


@pytest.mark.parametrize(
    ("cut", "most"),
    [
        (lambda x: list(x.chunk(20)), 1.02),
        (lambda x: [x[:, 3:9]], 0.1),
        (lambda x: [torch.from_numpy(x.numpy()) for _ in range(20)], 1.02),
        (lambda x: [x[start:].T for start in range(1, 20)], 2.02),
    ],
)
def test_views_of_one_tensor_do_not_each_carry_it(cut, most):
    views = cut(whole := torch.randn(2000, 100))
    sealed = seal(views)
    assert len(sealed) < most * whole.nbytes
    torch.testing.assert_close(pickle.loads(sealed), views, rtol=0, atol=0)


def test_there_is_a_worker_for_each_gpu_and_each_sees_its_own_first(monkeypatch):
    monkeypatch.setattr("taskorder.runs.workers.cpu_count", lambda: 8)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,2")
    assert [Demand(6, lambda: 100, gpus=gpus).repaid_workers() for gpus in (0, 1, 2)] == [6, 1, 2]

    def visible(_):
        time.sleep(0.2)
        return os.environ["CUDA_VISIBLE_DEVICES"]

    seen = set()
    with Workers().open(visible, None, Demand(6, lambda: 100, gpus=2)) as pool:
        pool.run(Job((), seen.add) for _ in range(300) if len(seen) < 2)
    assert seen == {"5,2", "2,5"}
