import copy
import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from inspect import currentframe
from traceback import walk_stack

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
import torchvision
from tiny import resnet, sgd_steps
from torch import nn
from torch.utils.data import Subset, TensorDataset

import taskorder as to


def dropout_net():
    return nn.Sequential(
        nn.Flatten(), nn.BatchNorm1d(256), nn.Dropout(random.random() / 2), nn.Linear(256, 1)
    )


def assert_same_weights(a, b, **tolerance):
    torch.testing.assert_close(a.state_dict(), b.state_dict(), **(tolerance or {"rtol": 0, "atol": 0}))


@pytest.mark.parametrize("model", [to.relu_net, dropout_net])
def test_a_run_neither_reads_nor_moves_global_state(model, tasks):
    learner, runs = to.Learner(model, steps=5, threads=1), []
    for global_seed in (1, 2):
        for seed in (torch.manual_seed, np.random.seed, random.seed):
            seed(global_seed)
        before = (
            torch.get_rng_state().tolist(),
            np.random.get_state()[2],
            random.getstate(),
            torch.get_num_threads(),
        )
        with torch.no_grad() if global_seed == 1 else torch.inference_mode():
            runs.append(to.train(learner, tasks))
        after = (
            torch.get_rng_state().tolist(),
            np.random.get_state()[2],
            random.getstate(),
            torch.get_num_threads(),
        )
        assert before == after
    with ThreadPoolExecutor(3) as threads:
        runs += threads.map(lambda _: to.train(learner, tasks), range(3))
    for run in runs[1:]:
        assert_same_weights(run.model, runs[0].model)
    assert not to.train(learner, tasks, seed=1).accuracy.equals(runs[0].accuracy)


@pytest.mark.parametrize("as_factory", [False, True])
def test_the_callers_model_and_data_are_unchanged(as_factory, tasks):
    model = nn.Sequential(nn.ReLU(inplace=True), *dropout_net())
    model[3].eval()
    original, data = copy.deepcopy(model), copy.deepcopy([(task.train, task.val) for task in tasks])
    run = to.train(to.Learner((lambda: model) if as_factory else model, steps=3), tasks)
    assert_same_weights(model, original)
    assert [m.training for m in model.modules()] == [m.training for m in original.modules()]
    assert run.model is not model and model[4].weight.grad is None
    torch.testing.assert_close([(task.train, task.val) for task in tasks], data, rtol=0, atol=0)


def test_a_tasks_batches_do_not_depend_on_its_position(tasks):
    def labels_seen(order):
        seen = []

        def loss(logits, labels):
            seen.append(labels.tolist())
            return logits.mean()

        to.train(to.Learner(to.relu_net, steps=3, loss=loss), tasks, order)
        return {name: seen[3 * stage : 3 * stage + 3] for stage, name in enumerate(order)}

    assert labels_seen(["G0", "G1", "G2"]) == labels_seen(["G2", "G0", "G1"])


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize(
    ("n", "length", "steps"), [(129, {"steps": 7}, 7), (129, {"epochs": 2}, 2), (3, {"steps": 7}, 7)]
)
def test_awkward_sizes_take_every_step(n, length, steps, fast):
    run = to.train(to.Learner(to.relu_net, fast=fast, **length), to.grating_tasks(1, n_train=n, n_val=1))
    assert run.model[1].num_batches_tracked == steps and np.isnan(run.forgetting)


def test_the_fused_step_is_picked_and_can_be_switched_off(tasks, monkeypatch):
    learner = to.Learner(to.relu_net, steps=30, device="cpu")
    steps = sgd_steps(monkeypatch)
    fused = to.train(learner, tasks)
    assert len(steps) == 0
    plain = to.train(learner.replace(fast=False), tasks)
    assert len(steps) == 3 * 30
    assert_same_weights(fused.model, plain.model, rtol=1e-4, atol=1e-5)


def test_train_is_at_most_five_calls_from_the_optimizers_step(tasks):
    stacks = []

    class Tracing(torch.optim.SGD):
        def step(self):
            ours = [
                f for f, _ in walk_stack(currentframe()) if f.f_globals["__name__"].startswith("taskorder.")
            ]
            stacks.append([frame.f_code.co_name for frame in ours])
            super().step()

    to.train(to.Learner(to.relu_net, steps=1, optimizer=Tracing), tasks)
    assert len(stacks) == 3
    assert all(stack[-1] == "train" and len(stack) <= 5 for stack in stacks), stacks


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"steps": 5, "epochs": 1}, "not both"),
        ({"steps": 0}, "steps must"),
        ({"lr": -1}, "lr must"),
        ({"device": "gpu"}, "Unknown device"),
        ({"optimizer": "adam"}, "optimizer must"),
        ({"loss": nn.MSELoss}, "loss must"),
        ({"problem": "ranking"}, "Unknown problem"),
        ({"problem": to.Problem}, "an instance of a Problem"),
        ({"problem": "regression", "metric": max}, "high or low"),
        ({"metric": to.Metric("seed", max)}, "can't be named 'seed'"),
        ({"groups": {"fc": 0.1}}, "groups must map"),
        ({"schedule": "linear"}, r"schedule\(fraction\)"),
        ({"key": 1}, "key must be text"),
    ],
)
def test_a_bad_setting_is_refused_when_the_learner_is_made(settings, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        to.Learner(to.relu_net, **settings)


def test_a_learner_cannot_be_changed():
    with pytest.raises(AttributeError):
        to.Learner(to.relu_net).lr = 1


def test_an_optimizer_of_the_callers_own_parameters_is_refused(tasks):
    model = to.relu_net()
    with pytest.raises(ValueError, match="groups by name"):
        to.train(to.Learner(model, optimizer=lambda _, lr: torch.optim.SGD(model.parameters(), lr)), tasks)


def test_memory_does_not_grow_with_steps(tasks):
    def peak(steps):
        tracemalloc.start()
        to.train(to.Learner(lambda: to.relu_net(width=4), steps=steps), tasks[:1])
        result = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return result

    peak(1)
    assert peak(2000) < peak(20) + 50_000


def test_every_form_of_split_trains_alike(tasks):
    def weights(convert):
        task = to.Task("G0", convert(*tasks[0].train), convert(*tasks[0].val))
        return to.train(to.Learner(to.relu_net, steps=5), [task]).model

    for convert in [
        lambda x, y: (x.double().numpy(), y.float().numpy()[:, None]),
        lambda x, y: (x.flip(0).numpy()[::-1], y.bool().tolist()),
        TensorDataset,
        lambda x, y: Subset(TensorDataset(x, y), range(len(y))),
    ]:
        assert_same_weights(weights(convert), weights(lambda x, y: (x, y)))


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize(
    "head",
    [
        lambda: nn.LazyLinear(1),
        lambda: nn.Linear(256, 2),
        lambda: nn.Sequential(nn.Linear(256, 1), nn.Flatten(0)),
        lambda: nn.utils.weight_norm(nn.Linear(256, 1)),
        lambda: nn.utils.parametrizations.weight_norm(nn.Linear(256, 1)),
    ],
)
def test_other_modules_learn(head, tasks):
    learner = to.Learner(
        lambda: nn.Sequential(nn.Flatten(), head()), steps=100, lr=0.01, optimizer=torch.optim.Adam
    )
    assert to.train(learner, tasks[:1]).average_accuracy > 0.7


def test_a_gradient_mask_survives_the_copy(tasks):
    model = to.relu_net()
    model[2].weight.register_hook(lambda gradient: gradient * 0)
    trained = to.train(to.Learner(model, steps=3, device="cpu"), tasks).model
    assert torch.equal(trained[2].weight, model[2].weight) and not torch.equal(trained[2].bias, model[2].bias)


def never(parameters, lr):
    raise AssertionError("training started")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda t: to.Task("bad", t.train, (t.val[0], t.val[1] + 8)),
            "'bad', val split.*label [89].*Relabel",
        ),
        (lambda t: to.Task("bad", (t.train[0].log(), t.train[1]), t.val), "'bad', train split.*NaN.*Drop"),
        (lambda t: to.Task("bad", (t.train[0][..., :8], t.train[1]), t.val), "'bad'.*shape.*Resize"),
        (lambda t: to.Task("bad", (t.train[0][:0], t.train[1][:0]), t.val), "'bad'.*empty"),
        (lambda t: to.Task("bad", (t.train[0][:1], t.train[1][:1]), t.val), "'bad'.*one example"),
        (lambda t: t, "named 'G0'.*own name"),
    ],
)
def test_a_bad_last_task_is_refused_before_training(spoil, message, tasks):
    with pytest.raises(ValueError, match=message):
        to.train(to.Learner(to.relu_net, optimizer=never), [*tasks, spoil(tasks[0])])


def test_a_nan_loss_names_its_task_and_step(tasks):
    factors = iter([1] * 7 + [torch.nan])
    with pytest.raises(FloatingPointError, match="task 'G1' at step 3"):
        to.train(
            to.Learner(to.relu_net, steps=5, loss=lambda logits, _: logits.mean() * next(factors)), tasks
        )


@pytest.mark.parametrize("fast", [True, False])
def test_a_blow_up_in_the_very_last_step_is_not_scored(fast, tasks):
    with pytest.raises(FloatingPointError, match="task 'G0' at step 1"):
        to.train(to.Learner(to.relu_net, steps=1, lr=1e30, fast=fast), tasks[:1])


def sized_step(step, sizes):
    def noting(optimizer):
        sizes.append(sum(weights.numel() for weights in optimizer.param_groups[0]["params"]))
        step(optimizer)

    return noting


def test_resnets_shortcut_gives_the_stock_model(monkeypatch):
    split = torch.rand(16, 3, 32, 32, generator=torch.Generator().manual_seed(0)), torch.arange(16) % 2
    task = to.Task("noise", split, split)
    learner = to.Learner(resnet, steps=2, device="cpu")
    sizes = []
    monkeypatch.setattr(torch.optim.SGD, "step", sized_step(torch.optim.SGD.step, sizes))
    fast, stock = (to.train(learner.replace(fast=flag), [task]) for flag in (True, False))
    assert sizes[0] < sizes[-1]  # the shortcut trains fewer weights
    assert type(fast.model) is torchvision.models.ResNet and fast.accuracy.equals(stock.accuracy)
    resnet().load_state_dict(fast.model.state_dict())
    assert_same_weights(fast.model, stock.model, rtol=1e-8, atol=1e-10)


def test_bfloat16_is_near_float32_but_not_the_same(tasks):
    full, half = (
        to.train(to.Learner(to.relu_net, steps=5, precision=p), tasks).model for p in ("float32", "bfloat16")
    )
    assert 1e-6 < (full[4].weight - half[4].weight).abs().max() < 1e-3


def test_names_stay_text(tasks):
    names = ["<b>bold</b>", r"$\nope$", "_x"]
    renamed = [to.Task(name, task.train, task.val) for name, task in zip(names, tasks, strict=True)]
    learner = to.Learner(to.relu_net, steps=2)
    plan = to.choose_order(learner, renamed, "curvature")
    for result in (to.train(learner, renamed), plan, to.best_path(plan.distances)):
        assert "<b>" not in result._repr_html_() and "&lt;b&gt;bold" in result._repr_html_()
        figure, ax = plt.subplots()
        assert result.plot(ax=ax) is ax
        figure.canvas.draw()  # fails if a name is parsed as a formula
        plt.close(figure)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_torchscript_model_is_refused_with_the_fix():
    learner = to.Learner(torch.jit.script(to.relu_net(width=4)), steps=1)
    with pytest.raises(TypeError, match=r"before torch\.jit\.script"):
        to.train(learner, to.grating_tasks(1, n_train=8, n_val=8))
