import errno
import json
import os
import sys
import threading
from dataclasses import fields
from functools import partial
from types import ModuleType

import numpy as np
import pytest
import safetensors
import torch
from studies import ORDERS, TASKS, TRAININGS, as_text, launch, logging_learner, trainings, wait_for
from torch import nn
from torch.utils.data import default_collate

import taskorder as to


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def study(tmp_path):
    return partial(
        to.train_orders, logging_learner(tmp_path / "log"), TASKS, store=tmp_path / "store", n_jobs=1
    )


def test_kill_9_loses_at_most_the_tasks_in_flight(expected, tmp_path):
    log, store, pause = tmp_path / "log", tmp_path / "store", 0.02
    for n_jobs, progress in [(1, 7), (2, 30)]:
        process = launch(log, store, n_jobs, pause)
        try:
            wait_for(lambda progress=progress: len(trainings(log)) >= progress)
        finally:
            process.kill()
        process.communicate(timeout=60)  # the pipes close only when its workers have gone too
    assert len(trainings(log)) < TRAININGS

    # This process imports the code that the script ran as __main__, and still finds its runs.
    resumed = to.train_orders(logging_learner(str(log), pause), TASKS, ORDERS, store=store, n_jobs=1)
    assert as_text(resumed) == expected
    assert TRAININGS <= len(trainings(log)) <= TRAININGS + 1 + 2
    assert not list(store.glob("checkpoints/*.safetensors"))


def test_two_processes_share_a_store(expected, tmp_path):
    processes = [launch(tmp_path / "log", tmp_path / "store", 1, 0.02) for _ in range(2)]
    for process in processes:
        output, errors = process.communicate(timeout=180)
        assert (output.strip(), errors) == (expected, "")
    assert len(list(tmp_path.glob("store/runs/*.json"))) == len(ORDERS)


def test_stopped_after_task_two_then_resumed(study, stop_after, tmp_path):
    with stop_after(2):
        study(ORDERS[:1])
    checkpoints = list(tmp_path.glob("store/checkpoints/*"))
    assert len(checkpoints) == 2
    with safetensors.safe_open(checkpoints[0], "numpy") as file:
        assert json.loads(file.metadata()["taskorder"])["format"] == 1

    resumed = study(ORDERS[:1])
    assert len(trainings(tmp_path / "log")) == 4
    assert as_text(resumed) == as_text(study(ORDERS[:1], store=None))
    (run,) = tmp_path.glob("store/runs/*")
    assert json.loads(run.read_text())["record"]["versions"]["torch"] in torch.__version__


def test_damaged_entries_are_recomputed(study, stop_after, expected, tmp_path):
    with stop_after(9):
        study(ORDERS)
    for kind in ("runs", "checkpoints"):
        victim = next(tmp_path.glob(f"store/{kind}/*"))
        victim.write_bytes(victim.read_bytes()[:-9] + bytes(9 * [7]))
    with pytest.warns(match="damaged") as warned:
        assert as_text(study(ORDERS)) == expected
    assert len(warned) == 2


def test_a_full_disk_harms_nothing(study, expected, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    study(ORDERS[:3])
    before = contents(tmp_path / "store")
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space left.*unharmed"):
        patch.setattr(os, "fsync", full)
        study(ORDERS)
    assert contents(tmp_path / "store") == before and as_text(study(ORDERS)) == expected


@pytest.mark.parametrize("pattern", ["taskorder-store.json", "runs/*"])
def test_a_newer_format_is_refused_and_left_alone(pattern, study, tmp_path):
    study(ORDERS[:1])
    next((tmp_path / "store").glob(pattern)).write_text('{"format": 2}')
    before = contents(tmp_path / "store")
    with pytest.raises(ValueError, match=r"format 2.*Upgrade"):
        study(ORDERS[:2])
    assert contents(tmp_path / "store") == before


def test_every_change_gives_a_fresh_run(tmp_path):
    def stored_runs(learner, tasks=TASKS[:1], seed=0):
        to.train_orders(learner, tasks, [None], seeds=[seed], store=tmp_path)
        return len(list(tmp_path.glob("runs/*")))

    def net(activation=None, bias=0.0):
        model = nn.Sequential(nn.Flatten(), activation or nn.LeakyReLU(0.1), nn.Linear(256, 1))
        model[2].bias.data.fill_(bias)
        return model

    def coded(expression):
        namespace = {"nn": nn, "__name__": "__main__"}
        exec(f"class Layer(nn.Module):\n def forward(self, x): return {expression}", namespace)
        return namespace["Layer"]()

    def edited(role, part):
        splits = {name: [tensor.clone() for tensor in getattr(TASKS[0], name)] for name in ("train", "val")}
        values = splits[role][part].view(-1)
        values[-1] = 1 - values[-1]
        return [to.Task("G0", **splits)]

    base = to.Learner(net, steps=2, device="cpu")
    settings = [{"steps": 3}, {"epochs": 2}, {"batch_size": 8}, {"lr": 0.1}, {"threads": 2}, {"fast": False}]
    settings += [{"precision": "bfloat16"}, {"reset_optimizer": False}]
    settings += [{"compile": True}] if hasattr(torch._dynamo.config, "trace_autograd_ops") else []
    settings += [{"optimizer": partial(torch.optim.SGD, momentum=m)} for m in (0.5, 0.9)]
    settings += [{"loss": lambda z, y: z.mean()}, {"loss": lambda z, y: z.sum()}]
    settings += [
        {"model": partial(net, layer)}
        for layer in (nn.LeakyReLU(0.2), nn.Tanh(), coded("x + 1"), coded("x + 2"))
    ]
    settings += [{"model": partial(net, bias=1e-7)}, {"metric": lambda z, y: 1}, {"metric": lambda z, y: 0}]
    settings += [{"head": "per-task"}, {"head": "per-task", "head_layer": "2"}]
    settings += [{"method": to.Replay(5)}, {"method": to.Replay(6)}, {"method": lambda stage: stage.fit()}]
    settings += [{"problem": "regression"}, {"collate": default_collate}, {"accumulate": 2}]
    settings += [{"schedule": lambda _: 0.5}, {"schedule": lambda _: 0.25}, {"clip": 1.0}, {"clip": 2.0}]
    settings += [{"groups": {"bias": {"lr": rate}}} for rate in (0.1, 0.2)]
    settings += [{"head": "per-task", "resize_heads": True}, {"key": "v1"}, {"key": "v2"}]
    settings += [{"metric": to.Metric("mean", lambda z, y: 1, averaged=flag)} for flag in (True, False)]
    assert {name for change in settings for name in change} | {"device", "compile"} == {
        field.name for field in fields(base)
    }

    cases = [
        {"learner": base},
        {"learner": base, "seed": 1},
        *({"learner": base.replace(**change)} for change in settings),
    ]
    cases += [{"learner": base, "tasks": edited(role, part)} for role in ("train", "val") for part in (0, 1)]
    assert [stored_runs(**case) for case in cases] == list(range(1, len(cases) + 1))
    assert {stored_runs(**case) for case in cases} == {len(cases)}


def locked_net():
    model = to.relu_net()
    model[2].guard = threading.Lock()
    return model


def unseeded_net():
    model = to.relu_net()
    model[2].bias.data += np.random.default_rng().random()
    return model


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": lambda z, _, lock=threading.Lock(): z.mean()}, "Can't fingerprint the learner's loss"),  # noqa: B008
        ({"model": locked_net}, "Can't fingerprint the model.*guard"),
        ({"model": unseeded_net}, "two different models"),
    ],
)
def test_what_cannot_be_fingerprinted_is_refused(settings, message, tmp_path):
    learner = to.Learner(to.relu_net, steps=1).replace(**settings)
    with pytest.raises(ValueError, match=f"{message}.*without store="):
        to.train_orders(learner, TASKS, ORDERS[:1], store=tmp_path)
    assert len(to.train_orders(learner, TASKS, ORDERS[:1])) == 1


def test_editing_an_imported_helper_changes_the_key(tmp_path, monkeypatch):
    helpers = ModuleType("my_helpers")
    monkeypatch.setitem(sys.modules, "my_helpers", helpers)

    def loss(logits, labels):
        import my_helpers

        return my_helpers.scale(logits).mean()

    for stored, source in [(1, "2 * x"), (2, "3 * x"), (2, "2 * x")]:
        exec(f"def scale(x): return {source}", vars(helpers))
        to.train_orders(to.Learner(to.relu_net, steps=1, loss=loss), TASKS, ORDERS[:1], store=tmp_path)
        assert len(list(tmp_path.glob("runs/*"))) == stored


def test_distances_are_stored_too(tmp_path):
    measure = partial(
        to.task_distances, logging_learner(log := tmp_path / "log"), TASKS, store=tmp_path / "store"
    )
    first = measure()
    assert measure().equals(first) and len(trainings(log)) == 4
    assert not measure(batchnorm="running").equals(first)


@pytest.mark.parametrize("number", [errno.EROFS, errno.EACCES])
def test_a_read_only_store_is_read_and_not_blamed_on_space(number, study, monkeypatch):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    first = study(ORDERS[:1])
    monkeypatch.setattr(os, "fsync", refuse)
    assert study(ORDERS[:1]).forgetting.equals(first.forgetting)
    with pytest.raises(OSError, match=f"{os.strerror(number)}.*may write to"):
        study(ORDERS)
