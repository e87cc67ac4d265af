import os
from pathlib import Path

import pytest

# Notebooks and subprocesses run in other folders.
if os.environ.get("TASKORDER_DATA"):
    os.environ["TASKORDER_DATA"] = str(Path(os.environ["TASKORDER_DATA"]).resolve())
os.environ["TQDM_DISABLE"] = "1"
# Test processes share the cores, and threads that spin while they wait would starve each other.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


@pytest.fixture
def data_file():
    """Finds a file relative to TASKORDER_DATA, or skips the test."""

    def find(name):
        path = Path(os.environ.get("TASKORDER_DATA", "unset"), name)
        if not path.exists():
            pytest.skip(f"needs $TASKORDER_DATA/{name}")
        return path

    return find


@pytest.fixture
def tasks():
    import taskorder as to

    return to.grating_tasks(3, n_train=200, n_val=100)


@pytest.fixture(autouse=True)
def _headless(monkeypatch, request):
    if request.module.__name__ != "test_notebooks":
        monkeypatch.setenv("MPLBACKEND", "Agg")


@pytest.fixture(scope="session")
def expected(tmp_path_factory):
    """The logging study's table, from a separate `train` for each order."""
    from studies import ORDERS, TASKS, logging_learner

    import taskorder as to

    learner = logging_learner(tmp_path_factory.mktemp("expected") / "log")
    return str([(order, 0, to.train(learner, TASKS, order).accuracy.to_numpy().tolist()) for order in ORDERS])


@pytest.fixture
def trained(monkeypatch):
    """The tasks that this process has trained. A Learner's own hooks would change its keys, so this reaches inside."""
    from taskorder.training.trainer import Trainer

    class Log(list):
        limit = None

    def fit(trainer, state, task, seed, original=Trainer.fit):
        if len(log) == log.limit:
            log.limit = None
            raise KeyboardInterrupt
        log.append(task)
        original(trainer, state, task, seed)

    log = Log()
    monkeypatch.setattr(Trainer, "fit", fit)
    return log


@pytest.fixture
def stop_after(trained):
    """Interrupts the study once, when this many more tasks have been trained."""

    def arm(count):
        trained.limit = len(trained) + count
        return pytest.raises(KeyboardInterrupt)

    return arm


@pytest.fixture(scope="session")
def hf():
    """Imported only by the process that runs these tests, since it takes seconds."""
    for name in ("datasets", "peft"):
        pytest.importorskip(name)
    return pytest.importorskip("transformers")
