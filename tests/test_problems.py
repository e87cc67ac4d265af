"""Each problem against a plain PyTorch loop, and through distances, planners and methods."""

import weakref
from itertools import permutations

import numpy as np
import pytest
import torch
from tiny import (
    PLAIN,
    N,
    assert_same_weights,
    learner_for,
    mlp,
    model_for,
    plain_loop,
    resnet,
    tagger,
    tasks_for,
)
from torch import nn
from torch.nn import functional as F

import taskorder as to
from taskorder.distances import distance_tables

pytestmark = pytest.mark.filterwarnings("error")
PLANNERS = [
    "random",
    "periphery",
    "curvature",
    "transfer",
    "cka",
    "gradient",
    "max_path",
    "min_path",
    "rehearsal",
    "auto",
    "greedy",
    "exhaustive",
]
every_problem = pytest.mark.parametrize("problem", PLAIN)


def gradient(loss, model, **options):
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, [*model.parameters()], **options)])


@every_problem
def test_training_and_scores_match_a_plain_loop(problem):
    loss, score, name = PLAIN[problem]
    tasks = tasks_for(problem)
    run = to.train(learner_for(problem), tasks)
    stages = plain_loop(model_for(problem), tasks, loss)
    with torch.no_grad():
        table = np.array([[float(score(m(task.val[0]), task.val[1])) for task in tasks] for m in stages])
    assert_same_weights(run.model, stages[-1])
    assert run.metric == name and run.scores.to_numpy() == pytest.approx(table)
    worse = table[0, 0] - table[1, 0] if name in ("accuracy", "f1") else table[1, 0] - table[0, 0]
    assert worse != 0 and run.forgetting == pytest.approx(worse)
    runs = to.train_orders(learner_for(problem), tasks, [None], n_jobs=1)
    assert runs.loc[0, [f"average_{name}", "forgetting"]].tolist() == pytest.approx([table[1].mean(), worse])


@every_problem
def test_a_score_does_not_depend_on_the_size_of_a_pass(problem):
    learners = [learner_for(problem, batch_size=size, lr=0) for size in (N, 5, 1)]
    scores = [to.train(learner, tasks_for(problem)).scores.to_numpy() for learner in learners]
    assert scores[1] == pytest.approx(scores[0]) and scores[2] == pytest.approx(scores[0])


@pytest.mark.parametrize(
    "loss",
    [nn.L1Loss(), F.l1_loss, lambda z, y: (z - y).abs().mean(), lambda z, y: (z[:, 0] - y).abs().mean()],
)
def test_a_regression_loss_is_never_broadcast(loss):
    tasks = tasks_for("regression")
    run = to.train(learner_for("regression", loss=loss, metric=to.Metric("mae", loss, False)), tasks)
    assert_same_weights(run.model, plain_loop(mlp(1), tasks, PLAIN["own"][0])[-1])
    inputs, targets = tasks[0].val
    assert run.scores.loc["b", "a"] == pytest.approx(F.l1_loss(run.model(inputs)[:, 0], targets).item())


@every_problem
@pytest.mark.parametrize("accumulate", [1, 5])
def test_curvature_and_gradient_distances_match_their_definitions(problem, accumulate):
    loss, tasks, start = PLAIN[problem][0], tasks_for(problem), model_for(problem)
    trained = plain_loop(start, tasks[:1], loss)[0]
    slope = gradient(loss(trained(tasks[0].train[0]), tasks[0].train[1]), trained, create_graph=True)
    pull = gradient(loss(trained(tasks[1].train[0]), tasks[1].train[1]), trained)
    first = [gradient(loss(start(task.train[0]), task.train[1]), start) for task in tasks]
    learner = learner_for(problem, accumulate=accumulate)
    tables = distance_tables(learner, tasks, ["curvature", "gradient"], n_jobs=1)
    assert tables["curvature"].loc["a", "b"] == pytest.approx((pull @ gradient(slope @ pull, trained)).item())
    assert tables["gradient"].loc["a", "b"] == pytest.approx(1 - F.cosine_similarity(*first, 0).item(), 1e-4)


@pytest.mark.parametrize(
    ("problem", "loss"),
    [
        *((problem, None) for problem in PLAIN),
        ("classification", lambda z, y: F.cross_entropy(z, y, torch.tensor([1.0, 5, 20]).double())),
        ("tokens", nn.CrossEntropyLoss(torch.tensor([1.0, 5, 20]))),
    ],
)
def test_no_distance_depends_on_the_size_of_a_pass(problem, loss):
    measures = ["curvature", "transfer", "cka", "gradient"]
    whole, chunked = (
        distance_tables(learner_for(problem, loss=loss, accumulate=m), tasks_for(problem), measures, n_jobs=1)
        for m in (1, N)
    )
    for name in measures:
        assert whole[name].loc["a", "b"] != 0
        assert chunked[name].to_numpy() == pytest.approx(whole[name].to_numpy(), rel=1e-4), name


@every_problem
def test_every_planner_gives_an_order_or_its_reason(problem):
    tasks = tasks_for(problem, "abc")
    learner = learner_for(problem, batch_size=8, schedule=lambda fraction: min(4 * fraction, 1))
    for method in PLANNERS:
        assert sorted(to.choose_order(learner, tasks, method, n_jobs=1).order) == ["a", "b", "c"], method
    with pytest.raises(ValueError, match="needs true task parameters"):
        to.choose_order(learner, tasks, "cosine")


@pytest.mark.parametrize("method", ["auto", "rehearsal", "exhaustive"])
@pytest.mark.parametrize("objective", ["forgetting", "average"])
def test_planners_seek_a_low_error(method, objective):
    """Each task overwrites the last, so only the middle slope, trained last, is near both others."""
    x = torch.randn(300, 1, generator=torch.Generator().manual_seed(0))
    tasks = [to.Task(name, *[(x, k * x[:, 0])] * 2) for name, k in {"low": -3, "mid": 0, "high": 3}.items()]
    learner = to.Learner(lambda: nn.Linear(1, 1), steps=40, lr=0.2, batch_size=32, problem="regression")
    plan = to.choose_order(learner, tasks, method, objective=objective, budget=8, n_jobs=1)
    truth = to.train_orders(learner, tasks, permutations(tasks), n_jobs=1).set_index("order")["average_rmse"]
    assert truth.idxmin()[-1] == plan.order[-1] == "mid"
    assert plan.predicted.loc["chosen", "average_rmse"] == pytest.approx(truth.min(), rel=0.3)


@every_problem
def test_replay_of_everything_is_training_on_both_tasks(problem):
    a, b = tasks_for(problem)
    both = to.Task("both", tuple(map(torch.cat, zip(a.train, b.train, strict=True))), a.val)
    run = to.train(learner_for(problem, method=to.Replay(N)), [a, b])
    assert_same_weights(run.model, plain_loop(model_for(problem), [a, both], PLAIN[problem][0])[-1])


@every_problem
def test_ewc_matches_its_formula(problem):
    loss, tasks = PLAIN[problem][0], tasks_for(problem)
    model = plain_loop(model_for(problem), tasks[:1], loss)[0]
    examples = zip(*(part.split(1) for part in tasks[0].train), strict=True)
    fisher = sum(gradient(loss(model(x), y), model).square() for x, y in examples) / N
    anchor = nn.utils.parameters_to_vector(model.parameters()).detach()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
    for _ in range(4):
        optimizer.zero_grad()
        drift = nn.utils.parameters_to_vector(model.parameters()) - anchor
        (loss(model(tasks[1].train[0]), tasks[1].train[1]) + (fisher * drift.square()).sum() / 4).backward()
        optimizer.step()
    assert_same_weights(to.train(learner_for(problem, method=to.EWC(0.5, N)), tasks).model, model)


@pytest.mark.parametrize("metric", [None, to.Metric("nll", F.cross_entropy, False, averaged=True)])
def test_scoring_never_holds_a_splits_logits(metric):
    alive, most = weakref.WeakSet(), []

    def watch(_, __, logits):
        alive.add(logits)
        most.append(sum(map(len, alive)))

    model = tagger(7)
    model.register_forward_hook(watch)
    ids = torch.randint(7, (400, 5))
    run = to.train(
        learner_for("language", model=model, batch_size=8, metric=metric), [to.Task("a", *[(ids, ids)] * 2)]
    )
    assert max(most) <= 3 * 8
    assert run.average == pytest.approx(PLAIN["language"][1](run.model(ids), ids).item())


@pytest.mark.parametrize(
    ("data", "problem", "message"),
    [
        ("regression", "classification", "problem='regression'"),
        ("multilabel", "classification", "'multilabel'"),
        ("classification", "multilabel", "row of 0s and 1s"),
        ("two targets", "regression", "an output for each target"),
        ("classification", "tokens", "whole number for each token"),
        ("tokens", "language", "use problem='tokens'"),
    ],
)
def test_targets_of_another_problem_are_refused(data, problem, message):
    model = tagger(7) if data == "tokens" else mlp(3)
    with pytest.raises(ValueError, match=message):
        to.train(to.Learner(model, steps=1, problem=problem), tasks_for(data))


def test_a_language_model_that_sees_the_next_token_is_refused():
    encoder = nn.TransformerEncoderLayer(4, 1, 8, batch_first=True)
    model = nn.Sequential(nn.Embedding(7, 4), encoder, nn.Linear(4, 7))
    with pytest.raises(ValueError, match="isn't causal"):
        to.train(learner_for("language", model=model), tasks_for("language"))


class LearnsToLook(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.gate = nn.Embedding(7, 7), nn.Parameter(torch.zeros(()))

    def forward(self, ids):
        return self.tokens(ids) + self.gate * F.one_hot(ids.roll(-1, 1), 7)


def test_a_model_that_only_learns_to_see_the_next_token_is_refused():
    with pytest.raises(ValueError, match="isn't causal"):
        to.train(learner_for("language", model=LearnsToLook()), tasks_for("language"))


def test_token_labels_that_are_the_inputs_are_refused():
    with pytest.raises(ValueError, match="sees its targets"):
        to.train(learner_for("tokens", model=tagger(7)), tasks_for("language"))


@pytest.mark.parametrize("known_by", ["padding_idx", "ignore_index"])
@pytest.mark.parametrize("problem", ["tokens", "language"])
def test_padding_with_an_ordinary_label_does_not_count(problem, known_by):
    ids, labels = tasks_for(problem)[0].train
    ids = ids.clamp(min=1).masked_fill(labels == -100, 0)
    labels = (ids if problem == "language" else ids % 2 + 1).masked_fill(ids == 0, -100)
    model = tagger(7)
    model[0].padding_idx = 0 if known_by == "padding_idx" else None
    loss = nn.CrossEntropyLoss(ignore_index=0) if known_by == "ignore_index" else None
    padded = ids, labels.clamp(min=0)
    run = to.train(learner_for(problem, model=model, loss=loss), [to.Task("a", padded, padded)])
    plain = plain_loop(model, [to.Task("a", (ids, labels), (ids, labels))], PLAIN[problem][0])[0]
    assert_same_weights(run.model, plain)
    assert run.average == pytest.approx(PLAIN[problem][1](plain(ids), labels).item())


def images(name, side):
    pixels = torch.rand(8, 3, side, side, generator=torch.Generator().manual_seed(side)).double()
    return to.Task(name, *[(pixels, torch.arange(8) % 2)] * 2)


def test_tasks_may_differ_in_shape_where_the_model_takes_them():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)).double()
    tasks, learner = [images("a", 5), images("b", 9)], learner_for(model=model)
    assert_same_weights(to.train(learner, tasks).model, plain_loop(model, tasks)[-1])
    first = plain_loop(model, tasks[:1])[0]
    optimizer = torch.optim.SGD(first.parameters(), lr=0.3)
    for _ in range(4):
        optimizer.zero_grad()
        sum(F.cross_entropy(first(task.train[0]), task.train[1]) / 2 for task in tasks).backward()
        optimizer.step()
    assert_same_weights(to.train(learner.replace(method=to.Replay(8)), tasks).model, first)


def test_resnets_shortcut_is_off_for_tasks_of_different_shapes():
    """The shortcut drops the weights that small images never reach, and larger ones do reach them."""
    learner = to.Learner(resnet, steps=1, device="cpu")
    tasks = [images("a", 8), images("b", 40)]
    fast, stock = (to.train(learner.replace(fast=flag), tasks) for flag in (True, False))
    assert_same_weights(fast.model, stock.model, 0)
    assert fast.scores.equals(stock.scores)
