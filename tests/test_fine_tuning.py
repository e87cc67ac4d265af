"""Schedules, clipping, accumulation, parameter groups and resized heads, each against plain PyTorch."""

import warnings
from functools import partial
from itertools import permutations

import pytest
import torch
from tiny import (
    PLAIN,
    N,
    Wire,
    assert_same_weights,
    learner_for,
    mlp,
    plain_loop,
    resnet,
    sgd_steps,
    tasks_for,
)
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

import taskorder as to
from taskorder.distances import distance_tables

pytestmark = pytest.mark.filterwarnings("error")
WEIGHTS = torch.tensor([1.0, 5, 20]).double()


def warm_up(fraction):
    return min(3 * fraction, 1.2 - fraction)


@pytest.mark.parametrize("reset", [True, False])
@pytest.mark.parametrize("head_rate", [None, 0.2])
@pytest.mark.parametrize("length", [{"steps": 6}, {"steps": None, "epochs": 6}])
def test_a_schedule_matches_lambdalr(reset, head_rate, length):
    model, optimizer = mlp(), None
    for task in tasks_for():
        groups = [
            {"params": model[0].parameters()},
            {"params": model[2].parameters(), "lr": head_rate or 0.05},
        ]
        if reset or optimizer is None:
            optimizer = torch.optim.AdamW(groups, lr=0.05)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: warm_up(step / 6))
        for _ in range(6):
            optimizer.zero_grad()
            F.cross_entropy(model(task.train[0]), task.train[1]).backward()
            optimizer.step()
            scheduler.step()
    learner = learner_for(
        lr=0.05,
        optimizer=torch.optim.AdamW,
        schedule=warm_up,
        reset_optimizer=reset,
        groups=head_rate and {"2": {"lr": head_rate}},
        **length,
    )
    assert_same_weights(to.train(learner, tasks_for()).model, model)


@pytest.mark.parametrize("accumulate", [1, 3])
def test_clip_caps_the_whole_batchs_gradient(accumulate):
    model, (task, _) = mlp(), tasks_for()
    F.cross_entropy(model(task.train[0]), task.train[1]).backward()
    norm = torch.cat([p.grad.flatten() for p in model.parameters()]).norm().item()
    for clip, rate in [(norm / 4, 0.3 / 4), (norm * 4, 0.3)]:
        run = to.train(learner_for(steps=1, clip=clip, accumulate=accumulate), [task])
        assert_same_weights(run.model, plain_loop(mlp(), [task], steps=1, lr=rate)[0], 1e-6)


@pytest.mark.parametrize("method", [None, to.Replay(7), to.EWC(2, 5)], ids=["plain", "Replay", "EWC"])
@pytest.mark.parametrize(
    ("problem", "settings"),
    [
        *((problem, {}) for problem in PLAIN),
        ("classification", {"loss": nn.CrossEntropyLoss(WEIGHTS)}),
        ("classification", {"loss": nn.CrossEntropyLoss(WEIGHTS), "head": "per-task"}),
        ("classification", {"loss": nn.CrossEntropyLoss(reduction="sum"), "lr": 0.01}),
        ("tokens", {"loss": partial(F.cross_entropy, weight=WEIGHTS)}),
    ],
)
def test_accumulation_matches_one_big_batch(problem, settings, method):
    learner = learner_for(problem, batch_size=11, method=method, **settings)
    whole, split = (to.train(learner.replace(accumulate=m), tasks_for(problem)) for m in (1, 4))
    assert_same_weights(split.model, whole.model)


@pytest.mark.parametrize("method", [None, to.Replay(N), to.EWC(2, 5)], ids=["plain", "Replay", "EWC"])
@pytest.mark.parametrize("loss", [None, partial(F.cross_entropy, weight=WEIGHTS)])
def test_ragged_texts_in_passes_match_padded_ones_in_a_batch(method, loss):
    def collate(items):
        ids, labels = zip(*items, strict=True)
        return pad_sequence(ids, True), pad_sequence(labels, True, -100)

    padded = tasks_for("tokens")
    padded[1].train[1][:, 3:] = -100
    ragged = [
        to.Task(task.name, [(x[y >= 0], y[y >= 0]) for x, y in zip(*task.train, strict=True)], task.val)
        for task in padded
    ]
    learner = learner_for("tokens", batch_size=7, method=method, loss=loss)
    run = to.train(learner.replace(collate=collate, accumulate=3), ragged)
    assert_same_weights(run.model, to.train(learner, padded).model)


@pytest.mark.parametrize("settings", [{}, {"loss": nn.CrossEntropyLoss(WEIGHTS)}, {"method": to.Replay(N)}])
def test_accumulation_makes_the_passes_small(settings):
    sizes, model = [], mlp()
    model.register_forward_pre_hook(lambda m, inputs: sizes.append(len(inputs[0]) * m.training))
    to.train(learner_for(model=model, accumulate=4, **settings), tasks_for())
    assert max(sizes) == N // 4


def test_groups_match_names_and_later_ones_win():
    groups = {"0": {"lr": 0.0}, "bias": {"lr": 0.6}}
    run = to.train(learner_for(steps=1, groups=groups), tasks_for()[:1])
    for name, rate in {"0.weight": 0, "0.bias": 0.6, "2.weight": 0.3, "2.bias": 0.6}.items():
        plain = plain_loop(mlp(), tasks_for()[:1], steps=1, lr=rate)[0]
        torch.testing.assert_close(run.model.get_parameter(name), plain.get_parameter(name))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"groups": {"fc": {"lr": 1}}}, "no trainable parameter matches"),
        ({"groups": {"0": {"learning_rate": 1}}}, "optimizer lacks"),
        ({"groups": {"0": {"lr": -1}}}, "lr"),
        ({"schedule": lambda fraction: -1}, "schedule"),
        ({"clip": 0}, "clip"),
        ({"accumulate": 0}, "accumulate"),
        ({"resize_heads": True}, "per-task"),
    ],
)
def test_a_bad_setting_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        to.train(learner_for(**settings), tasks_for())


@pytest.mark.parametrize(
    "setting",
    [
        {"schedule": warm_up},
        {"clip": 0.01},
        {"accumulate": 2},
        {"groups": {"4": {"lr": 0.1}}},
        {"problem": "regression"},
        {"collate": default_collate},
    ],
)
def test_the_fused_step_is_off_for_what_it_does_not_compute(setting, tasks, monkeypatch):
    warnings.filterwarnings("ignore", "With accumulate")
    steps = sgd_steps(monkeypatch)
    learner = to.Learner(to.relu_net, steps=3, device="cpu", **setting)
    fast, plain = (to.train(learner.replace(fast=flag), tasks[:1]) for flag in (True, False))
    assert len(steps) == 2 * 3
    assert_same_weights(fast.model, plain.model, 0)


def test_resnets_shortcut_gives_the_stock_model_with_a_schedule_and_clipping():
    split = torch.rand(6, 3, 8, 8, generator=torch.Generator().manual_seed(0)), torch.arange(6.0)
    settings = {"problem": "regression", "schedule": lambda fraction: 1 - fraction, "clip": 0.5}
    learner = to.Learner(resnet, steps=2, device="cpu", **settings)
    fast, stock = (to.train(learner.replace(fast=f), [to.Task("a", split, split)]) for f in (True, False))
    assert_same_weights(fast.model, stock.model, 1e-8)


WIDTHS = {"a": 2, "b": 4, "c": 3}
UNEVEN = [
    to.Task(task.name, *((x, x[:, : WIDTHS[task.name]].argmax(1)) for x, _ in (task.train, task.val)))
    for task in tasks_for(names="abc")
]


def resizing(**settings):
    return learner_for(head="per-task", resize_heads=True, **settings)


def untrained(name):
    return to.train(resizing(lr=0), UNEVEN).model_for(name)


def test_resized_heads_train_as_a_plain_loop_does():
    run, body = to.train(resizing(), UNEVEN), mlp()[:2]
    heads = {}
    for task in UNEVEN:
        *body, heads[task.name] = plain_loop(nn.Sequential(*body, untrained(task.name)[2]), [task])[0]
    for task in UNEVEN:
        plain = nn.Sequential(*body, heads[task.name])
        assert plain[2].out_features == WIDTHS[task.name]
        assert_same_weights(run.model_for(task.name), plain)
        assert run.scores.loc["c", task.name] == (plain(task.val[0]).argmax(1) == task.val[1]).double().mean()


def test_replay_goes_through_each_resized_head():
    a, b, _ = UNEVEN
    model, head = plain_loop(untrained("a"), [a])[0], untrained("b")[2]
    optimizer = torch.optim.SGD([*model[0].parameters(), *head.parameters()], lr=0.3)
    for _ in range(4):
        optimizer.zero_grad()
        new = F.cross_entropy(head(model[:2](b.train[0])), b.train[1])
        ((new + F.cross_entropy(model(a.train[0]), a.train[1])) / 2).backward()
        optimizer.step()
    assert_same_weights(to.train(resizing(method=to.Replay(N)), [a, b]).model_for("a"), model)


def test_distances_go_through_each_resized_head():
    a, b, _ = UNEVEN

    def slope(model, head, task):
        loss = F.cross_entropy(head(model[:2](task.train[0])), task.train[1])
        parts = torch.autograd.grad(loss, [*model[0].parameters()], create_graph=True)
        return torch.cat([part.flatten() for part in parts])

    trained = plain_loop(untrained("a"), [a])[0]
    pull = slope(trained, untrained("b")[2], b).detach()
    product = torch.autograd.grad(slope(trained, trained[2], a) @ pull, [*trained[0].parameters()])
    cosine = F.cosine_similarity(*(slope(mlp(), untrained(t.name)[2], t) for t in (a, b)), 0)
    tables = distance_tables(resizing(), UNEVEN, ["curvature", "gradient", "cka"], n_jobs=1)
    assert tables["curvature"].loc["a", "b"] == pytest.approx(
        torch.cat([p.flatten() for p in product]) @ pull
    )
    assert tables["gradient"].loc["a", "b"] == pytest.approx(1 - cosine.item(), 1e-4)
    assert 0 < tables["cka"].loc["a", "b"] < 1
    assert sorted(to.choose_order(resizing(batch_size=8), UNEVEN, n_jobs=1).order) == ["a", "b", "c"]


class WarmingLoss(nn.Module):
    calls = 0

    def forward(self, logits, labels):
        self.calls += 1
        return F.cross_entropy(logits, labels) * self.calls / 6


class WarmingObject:
    def __init__(self):
        self.calls = torch.zeros(())

    def __call__(self, logits, labels):
        self.calls += 1
        return F.cross_entropy(logits, labels) * self.calls / 6


class WarmingProblem(to.Problem):
    calls = 0

    def loss(self, outputs, targets):
        self.calls += 1
        return F.cross_entropy(outputs, targets) * self.calls / 6


MEAN_LOSS = to.Metric("nll", F.cross_entropy, False)


@pytest.mark.parametrize("loss", [WarmingLoss, WarmingObject])
def test_a_stateful_loss_carries_on_from_task_to_task_in_a_copy(loss):
    mine = loss()
    run = to.train(learner_for(loss=mine), tasks_for())
    assert mine.calls == 0
    assert_same_weights(run.model, plain_loop(mlp(), tasks_for(), loss())[-1])


@pytest.mark.parametrize(
    ("learner", "tasks"),
    [
        (resizing(method=to.Replay(5), metric=MEAN_LOSS), UNEVEN),
        (resizing(method=to.EWC(1, 3), metric=MEAN_LOSS), UNEVEN),
        (learner_for(loss=WarmingLoss(), metric=MEAN_LOSS), None),
        (learner_for(loss=WarmingObject(), metric=MEAN_LOSS), None),
        (learner_for().replace(problem=WarmingProblem()), None),
        (
            learner_for(
                optimizer=torch.optim.Adam,
                reset_optimizer=False,
                schedule=warm_up,
                groups={"2": {"lr": 0.1}},
                metric=MEAN_LOSS,
            ),
            None,
        ),
    ],
)
def test_branches_workers_and_resuming_give_separate_runs_scores(learner, tasks, stop_after, tmp_path):
    tasks = tasks or tasks_for(names="abc")
    orders = list(permutations("abc"))[:4]
    study = partial(to.train_orders, learner, tasks, orders)
    with stop_after(2):
        study(store=tmp_path, n_jobs=1)
    assert len(list(tmp_path.glob("checkpoints/*"))) == 2
    separate = [
        to.train(learner.replace(threads=1), tasks, order).scores.to_numpy().tolist() for order in orders
    ]
    for table in (study(store=tmp_path, n_jobs=1), study(executor=Wire())):
        assert [scores.to_numpy().tolist() for scores in table.iloc[:, 4]] == separate


def test_resized_heads_are_saved_and_loaded(tmp_path):
    run = to.train(resizing(), UNEVEN)
    run.save(path := tmp_path / "model.safetensors")
    for name in WIDTHS:
        assert_same_weights(to.load_model(mlp(), path, name), run.model_for(name), 0)
    with pytest.raises(ValueError, match="task"):
        to.load_model(mlp(), path)
    with pytest.raises(ValueError, match="Build the model as for training"):
        to.load_model(nn.Sequential(nn.Linear(4, 3)), path, "a")


def test_a_stage_says_its_steps_its_data_and_its_seed():
    def facts(order, seed):
        seen = {}

        def method(stage):
            seen[stage.task] = stage.steps, default_collate(list(stage.dataset))[1].tolist(), stage.seed
            stage.fit()

        to.train(
            learner_for(steps=None, epochs=2, batch_size=10, method=method), tasks_for(), order, seed=seed
        )
        return seen

    first = facts(["a", "b"], 0)
    assert first == facts(["b", "a"], 0) and first["a"][:2] == (6, tasks_for()[0].train[1].tolist())
    assert len({first["a"][2], first["b"][2], facts(["a", "b"], 1)["a"][2]}) == 3
