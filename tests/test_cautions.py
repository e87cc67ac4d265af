"""What trains without error and yet not as its user meant is put right, refused or warned of. Correct use is quiet."""

import copy
import itertools
import logging
import warnings
from functools import partial

import numpy as np
import pytest
import torch
from tiny import N, Wire, assert_same_weights, learner_for, mlp, plain_loop, tasks_for
from torch import nn
from torch.nn import functional as F
from torch.utils.data import default_collate

import taskorder as to

pytestmark = pytest.mark.filterwarnings("error")
TASKS = tasks_for()
ORDERS = [["a", "b"], ["b", "a"]]


def net(*layers):
    return nn.Sequential(*layers).double()


class Ending(nn.Module):
    def __init__(self, function, width=3):
        super().__init__()
        self.body, self.function = mlp(width), function

    def forward(self, x):
        return self.function(self.body(x))


def test_an_optimizer_of_the_original_model_is_refused():
    model = mlp()
    for held in (model, model[2]):
        with pytest.raises(ValueError, match="groups by name"):
            optimizer = lambda _, lr, held=held: torch.optim.SGD(held.parameters(), lr=lr)  # noqa: E731
            to.train(learner_for(model=model, optimizer=optimizer), TASKS)


@pytest.mark.parametrize(
    "settings",
    [
        {"model": Ending(lambda z: z.masked_fill(torch.tensor(True), -1000))},
        {"model": Ending(lambda z: z * 0), "optimizer": torch.optim.AdamW},  # whose decay does move weights
        {"model": Ending(lambda z: z.detach())},
        {"loss": lambda z, y: F.cross_entropy(z, y).detach()},
        {"loss": lambda z, y: torch.tensor(F.cross_entropy(z, y).item(), requires_grad=True)},
        {"lr": 1e-30},
        {"schedule": lambda _: 0},
    ],
)
def test_a_run_in_which_nothing_trained_is_an_error(settings):
    warnings.filterwarnings("ignore", "Training on task")
    for call in (to.train, partial(to.train_orders, orders=ORDERS, executor=Wire())):
        with pytest.raises(ValueError, match="Nothing was trained"):
            call(learner_for(**settings), TASKS)


def test_the_fused_step_that_moves_nothing_is_reported_too(tasks):
    model = to.relu_net()
    model[1].bias.data.fill_(1)  # a weight at zero is moved by any rate
    with (
        pytest.warns(match="did not change any weight"),
        pytest.raises(ValueError, match="Nothing was trained"),
    ):
        to.train(to.Learner(model, steps=2, lr=1e-30, device="cpu"), tasks)


def skip_b(stage):
    if stage.task != "b":
        stage.fit()


def test_an_idle_stage_is_reported_from_workers_checkpoints_and_the_store(stop_after, tmp_path):
    study = partial(to.train_orders, learner_for(method=skip_b), TASKS, [["b", "a"]])
    with stop_after(1):
        study(store=tmp_path, n_jobs=1)
    for call in (
        partial(to.train, learner_for(method=skip_b), TASKS),
        partial(study, executor=Wire()),
        partial(study, store=tmp_path, n_jobs=1),  # resumes after the idle stage
        partial(study, store=tmp_path, n_jobs=1),  # trains nothing
        partial(to.read_store, tmp_path),
    ):
        with pytest.warns(match="task 'b' did not change any weight") as caught:
            call()
        assert len(caught) == 1


@pytest.mark.parametrize("method", ["auto", "greedy", "exhaustive", "curvature"])
def test_a_plan_from_idle_stages_is_reported(method):
    with pytest.warns(match="did not change any weight"):
        to.choose_order(learner_for(method=lambda stage: None), tasks_for(names="abc"), method, n_jobs=1)


@pytest.mark.parametrize(
    "ending",
    [
        torch.sigmoid,
        lambda z: z.sigmoid().squeeze(1),
        lambda z: z.sigmoid().clamp(1e-6, 1 - 1e-6),
        lambda z: z.sigmoid().T.flatten(),
        lambda z: F.dropout(z.sigmoid(), 0.1, False),
        F.logsigmoid,
    ],
)
def test_a_probability_is_not_read_as_a_logit(ending):
    binary = [to.Task("a", *[(TASKS[0].train[0], TASKS[0].train[1] % 2)] * 2)]
    with pytest.raises(ValueError, match=r"ends in a .*Sigmoid"):
        to.train(learner_for(model=Ending(ending, 1)), binary)


def test_other_probabilities_are_refused_or_warned_of():
    with pytest.raises(ValueError, match="ends in a Sigmoid"):
        to.train(learner_for("multilabel", model=Ending(torch.sigmoid)), tasks_for("multilabel"))
    with pytest.warns(match="ends in a Softmax"):
        to.train(learner_for(model=Ending(lambda z: z.softmax(1))), TASKS)


class TwoHeads(nn.Module):
    def __init__(self, share):
        super().__init__()
        self.head, self.extra, self.share = nn.Linear(4, 3), nn.Linear(4, 3), share

    def forward(self, x):
        return self.head(x) + self.share * self.extra(x) if self.share else self.head(x)


@pytest.mark.parametrize("share", [0, 1])
def test_a_last_linear_layer_that_is_not_the_head_is_refused(share):
    with pytest.raises(ValueError, match="head_layer="):
        to.train(learner_for(model=TwoHeads(share), head="per-task"), TASKS)


class Routed(nn.Module):
    "Returns a penalty beside its logits, in training."

    def __init__(self, pack):
        super().__init__()
        self.body, self.pack = mlp(), pack

    def forward(self, x, **_):
        logits = self.body(x)
        return self.pack(logits, logits.square().mean()) if self.training else logits


@pytest.mark.parametrize("pack", [lambda z, term: {"logits": z, "aux_loss": term}, lambda z, term: (z, term)])
def test_a_term_beside_the_logits_is_not_dropped_unasked(pack):
    learner = learner_for(model=Routed(pack))
    for call, method in [(to.train, None), (to.train_jointly, None), (to.train, to.Replay(2))]:
        with pytest.raises(ValueError, match="aux_loss, and no total loss"):
            call(learner.replace(method=method), TASKS)
    plain = plain_loop(mlp(), TASKS)[-1]
    assert_same_weights(to.train(learner.replace(loss=F.cross_entropy), TASKS).model.body, plain)
    reported = Routed(lambda z, term: pack(z, term.detach()))
    assert_same_weights(to.train(learner_for(model=reported), TASKS).model.body, plain)


def test_a_method_may_add_the_term_itself():
    def method(stage):
        def objective(inputs, labels):
            logits, term = stage.model(inputs)
            return F.cross_entropy(logits, labels) + term

        stage.fit(objective)

    run = to.train(learner_for(model=Routed(lambda *both: both), method=method), TASKS)
    plain = plain_loop(mlp(), TASKS, lambda z, y: F.cross_entropy(z, y) + z.square().mean())[-1]
    assert_same_weights(run.model.body, plain)


def test_a_task_id_must_be_among_the_inputs():
    class Needs(nn.Linear):
        def forward(self, x, task_labels):
            return super().forward(x)

    class Short(nn.Linear):
        def forward(self, x, t=0):
            return super().forward(x)

    class Defaults(nn.Linear):
        def forward(self, x, task_id=0):
            return super().forward(x)

    with pytest.raises(TypeError, match="head='per-task'"):
        to.train(learner_for(model=Needs(4, 3)), TASKS)
    with pytest.raises(ValueError, match="takes a task id"):
        to.train(learner_for(model=Defaults(4, 3)), TASKS)
    with pytest.raises(ValueError, match="takes a task id, 't'"):
        to.train(learner_for(model=Short(4, 3)), TASKS)
    split = {"x": TASKS[0].train[0], "task_id": torch.zeros(N)}, TASKS[0].train[1]
    model = Defaults(4, 3).double()
    run = to.train(learner_for(model=model), [to.Task("a", split, split)])
    assert_same_weights(run.model, plain_loop(model, TASKS[:1])[0])


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_wrapped_backbone_trains_with_dropout_unless_it_is_frozen(is_frozen):
    modes = []
    backbone = net(nn.Linear(4, 8), nn.Dropout()).eval().requires_grad_(not is_frozen)

    def look(stage):
        modes.append(stage.model[0][1].training)
        stage.fit()

    to.train(learner_for(model=net(backbone, nn.Linear(8, 3)), method=look), TASKS)
    assert modes == [not is_frozen] * 2


class Centred(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("centre", torch.zeros(4))

    def forward(self, x):
        if self.training:
            self.centre.lerp_(x.detach().mean(0), 0.5)
        return x - self.centre


def own_loop(stage):
    optimizer = torch.optim.SGD(stage.model.train().parameters(), lr=0.3)
    for batch in stage.batches():
        optimizer.zero_grad()
        stage.loss(*batch).backward()
        optimizer.step()


@pytest.mark.parametrize("method", [None, own_loop, to.Replay(3)])
@pytest.mark.parametrize("is_training", [True, False])
@pytest.mark.parametrize(
    "layer",
    [
        partial(nn.BatchNorm1d, 4),
        partial(nn.BatchNorm1d, 4, affine=False),
        lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4)),
        Centred,
    ],
)
def test_a_frozen_layer_keeps_its_statistics(layer, is_training, method):
    model = net(nn.Linear(4, 4), layer(), nn.Linear(4, 3)).train(is_training)
    model[:2].requires_grad_(False)
    run = to.train(learner_for(model=model, head="per-task", method=method), TASKS)
    assert_same_weights(run.model[:2], model[:2], 0)
    assert run.forgetting == 0 and not run.model[1]._forward_pre_hooks


def test_a_heads_batchnorm_without_weights_still_adapts():
    model = net(net(nn.Linear(4, 4)).requires_grad_(False), nn.BatchNorm1d(4, affine=False), nn.Linear(4, 3))
    assert_same_weights(to.train(learner_for(model=model), TASKS).model, plain_loop(model, TASKS)[-1])


def test_a_layer_that_a_method_freezes_keeps_its_statistics():
    def freeze_after_one(stage):
        stage.fit()
        stage.model[0].requires_grad_(False)

    model = net(nn.BatchNorm1d(4), nn.Linear(4, 3))
    run = to.train(learner_for(model=model, method=freeze_after_one), TASKS)
    assert_same_weights(run.model[0], plain_loop(model, TASKS)[0][0])


@pytest.mark.parametrize("trained", [0, 2])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_frozen_layer_stays_in_half_precision(dtype, trained, tmp_path):
    model = mlp().to(dtype)
    model[2 - trained].requires_grad_(False)
    learner = learner_for(model=model, method=to.Replay(3))
    run = to.train(learner, TASKS)
    assert_same_weights(run.model[2 - trained], model[2 - trained], 0)
    wide = to.train(learner.replace(model=copy.deepcopy(model).float()), TASKS).model
    assert_same_weights(run.model[trained], wide[trained], 0.01)
    run.save(path := tmp_path / "model.safetensors")
    x = TASKS[0].val[0]
    assert torch.equal(to.load_model(learner, path)(x.to(dtype)), run.model(x.to(dtype)))
    torch.testing.assert_close(run.model.float()(x.float()), wide(x.float()), rtol=0.02, atol=0.02)


class Prompted(nn.Module):
    def __init__(self):
        super().__init__()
        self.prompt, self.body = nn.Parameter(torch.zeros(4)), mlp().requires_grad_(False)

    def forward(self, x):
        return self.body(x + self.prompt)


def test_a_trained_weight_around_a_frozen_body_is_widened_alone(stop_after, tmp_path):
    learner = learner_for(model=Prompted().bfloat16())
    run = to.train(learner, TASKS)
    assert_same_weights(run.model.body, learner.model.body, 0)
    exact = plain_loop(copy.deepcopy(learner.model).double(), TASKS)[-1]
    torch.testing.assert_close(run.model.prompt, exact.prompt.float(), rtol=0.05, atol=1e-3)
    study = partial(to.train_orders, learner, TASKS, ORDERS[:1], store=tmp_path)
    with stop_after(1):
        study(n_jobs=1)
    assert study(executor=Wire()).accuracy[0].to_numpy().tolist() == run.scores.to_numpy().tolist()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_weights_train_in_float32(dtype):
    half = mlp().to(dtype)
    learner = learner_for(model=half, optimizer=torch.optim.Adam, lr=1e-4)
    widened = learner.replace(model=mlp().to(dtype).float())
    assert_same_weights(to.train(learner, TASKS).model, to.train(widened, TASKS).model, 0)
    assert half[0].weight.dtype == dtype


def counting_closure():
    calls = 0

    def loss(logits, labels):
        nonlocal calls
        calls += 1
        return F.cross_entropy(logits, labels) / calls

    return {"loss": loss}


def counting_iterator():
    steps = itertools.count(1)
    return {"schedule": lambda _: 1 / next(steps)}


def counting_dictionary():
    seen = {"calls": 0}

    def loss(logits, labels):
        seen["calls"] += 1
        return F.cross_entropy(logits, labels) / seen["calls"]

    return {"loss": loss}


def own_generator():
    rng = np.random.default_rng(0)
    return {"model": Ending(lambda z: z + rng.normal())}


def remembering_method():
    seen = []

    def method(stage):
        seen.append(stage.task)
        stage.fit(lambda *batch: stage.loss(*batch) / len(seen))

    return {"method": method}


def buffer_by_task():
    kept = {}

    def method(stage):
        stage.fit(lambda *batch: stage.loss(*batch, {n: each for n, each in kept.items() if n != stage.task}))
        kept[stage.task] = stage.sample(3)

    return {"method": method}


def buffer_in_a_class():
    class Method:
        kept = []  # noqa: RUF012

        def __call__(self, stage):
            stage.fit(lambda *batch: stage.loss(*batch) + sum(stage.loss(*old) for old in self.kept))
            self.kept.append(stage.sample(3))

    return {"method": Method()}


def buffer_in_a_default():
    def method(stage, kept=[]):  # noqa: B006
        kept.append(stage.sample(3))
        old = kept[0]
        stage.fit(lambda *batch: stage.loss(*batch) + stage.loss(*old))

    return {"method": method}


def object_that_writes_weights():
    class Keeper:
        last = None

        def update(self, model):
            if self.last:
                model.load_state_dict(self.last)
            self.last = copy.deepcopy(model.state_dict())

    keeper = Keeper()
    keeper.last = {}

    def method(stage):
        stage.fit()
        keeper.update(stage.model)

    return {"method": method}


def count_in_a_condition():
    seen = []

    def loss(logits, labels):
        seen.append(1)
        value = F.cross_entropy(logits, labels)
        if len(seen) > 6:
            print("halved")
            value = value / 2
        return value

    return {"loss": loss}


def count_that_skips():
    seen = []

    def method(stage):
        seen.append(1)
        if len(seen) > 2:
            print("skipped")
            return
        stage.fit()

    return {"method": method}


def count_that_sets_a_rate():
    seen = []

    def optimizer(parameters, lr):
        made = torch.optim.SGD(parameters, lr=lr)
        seen.append(1)
        for group in made.param_groups:
            group["lr"] = lr / len(seen)
        return made

    return {"optimizer": optimizer}


@pytest.mark.parametrize(
    "leak",
    [
        *(counting_closure, counting_iterator, counting_dictionary, own_generator, remembering_method),
        *(buffer_by_task, buffer_in_a_class, buffer_in_a_default, object_that_writes_weights),
        *(count_in_a_condition, count_that_skips, count_that_sets_a_rate),
    ],
)
def test_state_that_runs_share_is_refused(leak):
    with pytest.raises(ValueError, match="state that all runs share"):
        to.train_orders(learner_for(**leak()), TASKS, ORDERS, n_jobs=1)


class Meter:
    def __init__(self):
        self.values, self.total = [], 0

    def record(self, value):
        self.values.append(value)
        self.total += value

    def average(self):
        return self.total / len(self.values)


def test_code_that_only_logs_or_counts_trains_as_without():
    calls, steps, counts, history, meter = 0, itertools.count(), {"hard": 0}, {}, Meter()
    last = {"loss": 0.0}

    def loss(logits, labels):
        nonlocal calls
        calls = calls + 1
        value = F.cross_entropy(logits, labels)
        counts[len(labels)] = counts.get(len(labels), 0) + 1
        step = next(steps)
        history.setdefault("loss", []).append((step, len(history), value.item()))
        last["loss"] = 0.9 * last["loss"] + 0.1 * value.item()
        meter.record(value.item())
        LOG.append({"loss": value.item() if value > 0 else None, "labels": [int(y) for y in labels]})
        counts["hard"] += 1 if value > 1 else 0
        if calls % 3 == 0:
            print(f"step {calls}: {last['loss']:.3f}")
            logging.getLogger("training").info("%d calls", calls)
        return value

    run = to.train(learner_for(loss=loss), TASKS)
    assert_same_weights(run.model, plain_loop(mlp(), TASKS)[-1])
    assert calls == counts[N] == len(meter.values) == len(history["loss"]) == 8


def test_batch_statistics_give_one_score_however_examples_are_sorted():
    model = net(nn.Linear(4, 8), nn.BatchNorm1d(8, track_running_stats=False), nn.Linear(8, 3))
    x = torch.randn(129, 4, generator=torch.Generator().manual_seed(0))
    y = x[:, :3].argmax(1)
    learner = learner_for(model=model, batch_size=8, steps=30)
    scores = {
        to.train(learner, [to.Task("a", (x, y), (x[rows], y[rows]))]).average
        for rows in (torch.arange(129), y.argsort(), torch.arange(129).flip(0))
    }
    assert len(scores) == 1 and scores.pop() > 0.7


LOG = []


def logging_loss(logits, labels):
    LOG.append((loss := F.cross_entropy(logits, labels)).item())
    return loss


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.head = nn.LSTM(1, 4, batch_first=True), nn.Linear(4, 3)

    def forward(self, x):
        return self.head(self.rnn(x[..., None])[0][:, -1])


@pytest.mark.parametrize(
    "settings",
    [
        {"lr": 0},
        {"loss": logging_loss},
        {"loss": nn.CrossEntropyLoss(torch.ones(3), label_smoothing=0.1)},
        {"model": Ending(lambda z: z.log_softmax(1)), "loss": F.nll_loss},
        {"model": net(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Sigmoid(), nn.Linear(8, 3))},
        {"model": Recurrent, "method": to.EWC(1, 2)},
        {"head": "per-task", "method": to.Replay(3), "collate": default_collate},
        {"optimizer": torch.optim.LBFGS, "lr": 0.01, "steps": 1},
        {"steps": 2, "schedule": lambda fraction: fraction},
        {"precision": "bfloat16", "model": mlp().float()},
    ],
)
def test_ordinary_use_gives_no_warning(settings):
    with warnings.catch_warnings(record=True, action="always") as caught:
        to.train(learner_for(**settings), TASKS)
        to.train_orders(learner_for(**settings), TASKS, ORDERS, n_jobs=1)
        to.choose_order(learner_for(**settings), tasks_for(names="abc"), n_jobs=1)
    assert [str(each.message) for each in caught] == []


def test_sparse_gradients_train():
    tasks = [to.Task("a", *[(torch.arange(N)[:, None] % 7, torch.arange(N) % 3)] * 2)]
    model = net(nn.EmbeddingBag(7, 4, sparse=True), nn.Linear(4, 3))
    assert_same_weights(to.train(learner_for(model=model), tasks).model, plain_loop(model, tasks)[0])
