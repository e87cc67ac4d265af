"""A worker that waits for the next call computes what a new one would."""

import multiprocessing
import os
import sys

import psutil
import pytest
from studies import ORDERS, TASKS, TRAININGS, as_text, logging_learner, trainings, wait_for

import taskorder as to
from taskorder.runs import resources, workers
from taskorder.runs import workers as local_workers

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")


def ask(question):
    "One worker's process id, and its answer."
    with local_workers.local_executor(1, 0, bool, None) as executor:
        return executor.submit(lambda: (os.getpid(), question())).result()


@pytest.fixture(autouse=True)
def _no_workers_left():
    to.orders.stop_workers()
    yield
    to.orders.stop_workers()


def test_a_second_call_has_the_same_workers_and_the_new_code(expected, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    to.train_orders(logging_learner(first).replace(lr=0.5), TASKS[::-1], ORDERS[::6], n_jobs=2)
    assert as_text(to.train_orders(logging_learner(second), TASKS, ORDERS, n_jobs=2)) == expected
    assert set(trainings(second)) == set(trainings(first)) and os.getpid() not in trainings(first)
    with local_workers.local_executor(2, 0, bool, None) as executor:
        held = [executor.submit(lambda: len(sys.modules[workers.__name__]._delivered)) for _ in range(2)]
        assert [each.result() for each in held] == [0, 0]
    to.orders.stop_workers()
    wait_for(lambda: not any(map(psutil.pid_exists, trainings(first))), seconds=60)


def test_a_worker_is_replaced_when_it_could_be_stale(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    (module := tmp_path / "imported_late.py").write_text("VALUE = 1")
    assert ask(lambda: __import__("imported_late").VALUE)[1] == 1
    module.write_text("VALUE = 2")
    assert ask(lambda: __import__("imported_late").VALUE)[1] == 2
    assert ask(lambda: os.environ.get("A_SETTING"))[1] is None
    monkeypatch.setenv("A_SETTING", "on")
    pid, setting = ask(lambda: os.environ.get("A_SETTING"))
    assert setting == "on" and ask(bool)[0] == pid
    local_workers._resting[0].tidied.result()
    psutil.Process(pid).kill()
    assert ask(bool)[0] != pid


def test_a_child_process_exits_without_waiting_for_its_idle_workers():
    child = multiprocessing.get_context("spawn").Process(
        target=exec, args=[f"from {__name__} import ask; ask(int)", {}]
    )
    child.start()
    child.join(120)  # an idle worker stays for 300 seconds
    exit_code = child.exitcode
    child.kill()
    assert exit_code == 0


def test_this_process_trains_too_where_there_are_many_orders(expected, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "cpu_count", lambda: 2)
    monkeypatch.setattr(resources, "_seconds_per_task", lambda *_: 60)
    assert as_text(to.train_orders(logging_learner(log := tmp_path / "log"), TASKS, ORDERS)) == expected
    assert (
        len(trainings(log)) == TRAININGS and len(set(trainings(log))) == 2 and os.getpid() in trainings(log)
    )


def test_a_daemon_process_does_the_work_itself(monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    monkeypatch.setattr(workers, "cpu_count", lambda: 4)
    hours = workers.Demand(width=8, seconds=lambda: 1e4)
    with workers.Workers().open(max, 0, hours) as pool:
        assert isinstance(pool, workers.ThisProcess)
    with pytest.raises(ValueError, match=r"daemon.*n_jobs=1"):
        workers.Workers(n_jobs=2).open(max, 0, hours)
