import re
from itertools import permutations

import matplotlib.pyplot as plt
import pytest
import torch
from torch import nn

import taskorder as to

METHODS = [
    "auto",
    "rehearsal",
    "exhaustive",
    "greedy",
    "random",
    "curvature",
    "transfer",
    "cka",
    "gradient",
    "cosine",
    "min_path",
    "periphery",
]
LEARNER = to.Learner(lambda: to.relu_net(width=16), steps=40, batch_size=16, lr=0.02)
CHECKS = 25  # the most examples on which a call first tries the model


class Forbidden:
    def __len__(self):
        return 1

    def __getitem__(self, index):
        raise AssertionError("a planner read val")


def blind_tasks(n):
    return [
        type(task)(task.name, task.train, Forbidden(), mean=task.mean, boundary=task.boundary)
        for task in to.grating_tasks(n, n_train=100, n_val=1)
    ]


@pytest.mark.parametrize("method", [*METHODS, lambda a, b: float(a.val[0][0].sum())])
def test_every_method_keeps_constraints_never_reads_val_and_repeats(method):
    tasks, constraints = blind_tasks(5), {"first": "G3", "last": "G0", "before": [("G4", "G1")]}
    plan, again = (to.choose_order(LEARNER, tasks, method, **constraints) for _ in range(2))
    assert plan.order in [
        ("G3", *middle, "G0") for middle in [("G2", "G4", "G1"), ("G4", "G2", "G1"), ("G4", "G1", "G2")]
    ]
    assert (plan.order, plan.cost) == (again.order, again.cost)
    plt.close(plan.plot().figure)


@pytest.fixture
def counted():
    """A learner whose model logs each pass, and that log."""
    passed = []

    def model():
        net = nn.Sequential(nn.Flatten(), nn.Linear(256, 1))
        net.register_forward_hook(
            lambda _, __, out: passed.append(len(out) / (1 if out.requires_grad else 3))
        )
        return net

    return LEARNER.replace(model=model), passed


@pytest.mark.parametrize("method", ["auto", "exhaustive", "greedy", "transfer", "cka", "gradient"])
def test_cost_is_the_examples_that_passed_through_the_model(method, counted):
    learner, passed = counted
    plan = to.choose_order(learner, blind_tasks(4), method, n_jobs=1)
    assert 0 <= sum(passed) - plan.cost * 4 * 40 * 16 < CHECKS


@pytest.mark.parametrize("method", ["auto", "rehearsal"])
@pytest.mark.parametrize("defence", [to.Replay(), to.EWC(examples=40)])
def test_cost_counts_what_a_learners_method_adds(method, defence, counted):
    learner, passed = counted[0].replace(method=defence), counted[1]
    to.train(learner, to.grating_tasks(4, n_train=100, n_val=1))
    one_run = sum(examples for examples in passed if examples >= 1)  # the rest score one example each
    passed.clear()
    plan = to.choose_order(learner, blind_tasks(4), method)
    assert plan.cost == pytest.approx(sum(passed) / one_run, abs=CHECKS / one_run)


def test_training_that_cannot_be_shortened_names_the_budget_it_needs():
    learner = LEARNER.replace(method=lambda stage: stage.loss(*stage.sample(80)).backward())
    with pytest.raises(ValueError, match="Give about") as caught:
        to.choose_order(learner, blind_tasks(4))
    needed = float(re.search(r"about ([\d.]+)", str(caught.value))[1])
    assert 2 < to.choose_order(learner, blind_tasks(4), budget=needed).cost <= needed


def test_a_budget_that_is_too_small_is_refused_before_training():
    def never(parameters, lr):
        raise AssertionError("training started")

    for method in ("auto", "curvature", "greedy", "exhaustive"):
        with pytest.raises(ValueError, match="budget"):
            to.choose_order(LEARNER.replace(optimizer=never), blind_tasks(3), method, budget=0.01)


@pytest.mark.parametrize("method", ["auto", "exhaustive"])
@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.Adam])
def test_a_task_that_contradicts_the_rest_is_not_put_last(method, optimizer):
    boundaries = {"a": (0, 1), "b": (0.1, 1), "c": (-0.1, 1), "odd": (0, -1)}
    tasks = [to.grating_task(name, (0.5, 1.5), b, n_train=300, n_val=1) for name, b in boundaries.items()]
    options = {"n_jobs": 1} if method == "exhaustive" else {"budget": 4}
    assert (
        to.choose_order(LEARNER.replace(optimizer=optimizer, steps=60), tasks, method, **options).order[-1]
        != "odd"
    )


def test_successive_halving_predicts_and_beats_most_orders_for_another_seed():
    learner = to.Learner(lambda: to.relu_net(width=32), steps=300, lr=0.004)
    boundaries = {"a": (0, 1), "b": (1, 0), "c": (1, 1), "d": (1, -1)}
    tasks = [to.grating_task(name, (0.5, 2), b, n_train=2000) for name, b in boundaries.items()]
    plan = to.choose_order(learner, tasks)
    runs = to.train_orders(learner, tasks, permutations(boundaries), seeds=[7], n_jobs=1)
    assert "in miniature" in plan.note and "Orders differ" in plan.note
    assert plan.order in list(runs.nsmallest(12, "forgetting").order)
    assert plan.predict(runs.order).forgetting.corr(runs.forgetting) > 0.8


@pytest.mark.parametrize("method", ["auto", "rehearsal"])
def test_a_raised_rate_that_diverges_is_lowered(method):
    rates = []

    def touchy(parameters, lr):
        rates.append(lr)
        return torch.optim.SGD(parameters, lr=1e30 if lr > LEARNER.lr else lr)

    plan = to.choose_order(LEARNER.replace(optimizer=touchy, steps=100), blind_tasks(4), method)
    assert max(rates) > rates[-1] == LEARNER.lr and plan.cost <= 2
    with pytest.raises(FloatingPointError, match="Lower lr"):
        to.choose_order(LEARNER.replace(lr=1e30), blind_tasks(4), method)


def test_rules_follow_the_users_distance():
    places = {"G0": 0, "G1": 1, "G2": 3, "G3": 10}

    def gap(a, b):
        return abs(places[a.name] - places[b.name])

    def order(method):
        return to.choose_order(LEARNER, blind_tasks(4), method, measure=gap).order

    def length(names):
        return sum(abs(places[names[i]] - places[names[i + 1]]) for i in range(3))

    assert order("min_path") == tuple(places) and order("periphery")[:2] == ("G3", "G0")
    assert length(order("max_path")) == max(map(length, permutations(places)))


@pytest.mark.parametrize("method", ["auto", "curvature"])
def test_one_task_is_its_own_order(method):
    assert to.choose_order(LEARNER, blind_tasks(1), method).order == ("G0",)


def test_rehearsal_is_another_name_for_auto():
    auto, rehearsal = (to.choose_order(LEARNER, blind_tasks(4), method) for method in ("auto", "rehearsal"))
    assert (auto.order, auto.cost) == (rehearsal.order, rehearsal.cost) and rehearsal.method == "rehearsal"
    assert auto.rehearsals.equals(rehearsal.rehearsals)
