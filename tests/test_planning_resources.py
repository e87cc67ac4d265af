"""Workers, executors and a store never change a plan, and a store lets every method resume."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
import torch
from studies import trainings
from torch import nn

import taskorder as to

TASKS = to.grating_tasks(4, n_train=100, n_val=1)


def net():
    return nn.Sequential(nn.Flatten(), nn.BatchNorm1d(256), nn.Dropout(0.1), nn.Linear(256, 1))


def sometimes_diverges(parameters, lr):
    """At a raised rate, some seeds and tasks blow up and others don't."""
    return torch.optim.SGD(parameters, lr=1e30 if lr > 0.02 and torch.rand(1) < 0.2 else lr)


LEARNER = to.Learner(net, steps=40, batch_size=16, lr=0.02)


def described(plan):
    tables = [None if table is None else table.to_dict() for table in (plan.rehearsals, plan.distances)]
    return plan.order, plan.cost, plan.note, tables


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.mark.xdist_group("processes")
@pytest.mark.parametrize(
    ("method", "optimizer"),
    [
        *(
            (method, torch.optim.SGD)
            for method in ["auto", "rehearsal", "exhaustive", "greedy", "curvature", "cka"]
        ),
        ("auto", sometimes_diverges),
        ("rehearsal", sometimes_diverges),
    ],
)
def test_the_plan_is_the_same_wherever_it_is_made(method, optimizer, processes, tmp_path):
    def plan(**options):
        return described(to.choose_order(LEARNER.replace(optimizer=optimizer), TASKS, method, **options))

    expected = plan(n_jobs=1)
    with ThreadPoolExecutor(3) as threads:
        assert plan(executor=threads) == expected
    assert plan(executor=processes, store=tmp_path) == expected
    assert plan(n_jobs=1, store=tmp_path) == expected


def test_local_workers_start_once_for_all_rounds(tmp_path):
    def logged(parameters, lr):
        with (tmp_path / "log").open("a") as file:
            file.write(f"{os.getpid()}\n")
        return torch.optim.SGD(parameters, lr=lr)

    plan = to.choose_order(LEARNER.replace(optimizer=logged), TASKS, "rehearsal", n_jobs=2, budget=10)
    workers = set(trainings(tmp_path / "log"))
    assert plan.rehearsals["round"].nunique() > 1 and 1 <= len(workers) <= 2 and os.getpid() not in workers
    assert described(plan) == described(to.choose_order(LEARNER, TASKS, "rehearsal", n_jobs=1, budget=10))


@pytest.mark.parametrize("method", ["auto", "rehearsal", "exhaustive", "greedy", "curvature"])
def test_an_interrupted_plan_resumes(method, tmp_path, trained, stop_after):
    def plan(store):
        return described(to.choose_order(LEARNER, TASKS, method, store=store, n_jobs=1))

    expected, total = plan(None), len(trained)
    with stop_after(total // 2 + 1):
        plan(tmp_path)
    assert plan(tmp_path) == expected and len(trained) == 2 * total
    assert plan(tmp_path) == expected and len(trained) == 2 * total
    assert not list(tmp_path.glob("checkpoints/*"))
    assert len(to.read_store(tmp_path)) == (24 if method == "exhaustive" else 0)


@pytest.mark.parametrize("method", ["auto", "greedy"])
def test_one_store_serves_different_requests(method, tmp_path):
    for tasks, options in [
        (TASKS, {}),
        (TASKS, {"budget": 3}),
        (TASKS, {"first": "G1", "last": "G2"}),
        (TASKS[::-1], {"first": "G2", "last": "G1"}),
        (TASKS, {"seed": 1}),
    ]:
        stored, fresh = (
            to.choose_order(LEARNER, tasks, method, store=s, **options) for s in (tmp_path, None)
        )
        assert described(stored) == described(fresh)
