"""The methods that keep no examples, against scikit-learn and least squares."""

from functools import partial
from itertools import permutations

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression
from torch import nn
from torch.nn import functional as F

import taskorder as to

train = partial(to.train, progress=False)


def solved(model, tasks, order=None, **settings):
    return train(to.Learner(model, method=to.AnalyticHead(), device="cpu", **settings), tasks, order)


def blobs(groups, width=12, n=400, scales=1.0, noise=1.5):
    generator = torch.Generator().manual_seed(0)
    centres = torch.randn(1 + max(map(max, groups)), width, generator=generator)

    def split(classes, n):
        labels = torch.tensor(classes).repeat(n)
        return (
            centres[labels] + noise * torch.randn(len(labels), width, generator=generator)
        ) * scales, labels

    return [to.Task(f"t{i}", split(classes, n), split(classes, 200)) for i, classes in enumerate(groups)]


def stacked(tasks, role="train"):
    return (torch.cat(each) for each in zip(*(getattr(task, role) for task in tasks), strict=True))


def remembered(method, learner, tasks):
    "The method's memory after the last task, and the run."
    seen = []

    def watched(stage):
        method(stage)
        seen.append(stage.memory)

    run = train(learner.replace(method=watched), tasks)
    return seen[-1], run


def tensors_in(value):
    if isinstance(value, dict | list):
        return [
            t for each in (value.values() if isinstance(value, dict) else value) for t in tensors_in(each)
        ]
    return [value] if torch.is_tensor(value) else []


def test_the_head_is_scikit_learns_discriminant_analysis_in_any_order():
    tasks = blobs([[0, 1], [2, 3], [4, 5]], n=2000)
    inputs, labels = stacked(tasks)
    expected = LinearDiscriminantAnalysis().fit(inputs, labels).predict_proba(inputs)
    for order in permutations(task.name for task in tasks):
        found = solved(nn.Linear(12, 6), tasks, order).model(inputs).softmax(1)
        np.testing.assert_allclose(found.detach(), expected, atol=0.01)


@pytest.mark.parametrize("bias", [True, False])
def test_a_regression_is_least_squares_on_all_tasks(bias):
    torch.manual_seed(0)
    inputs = [torch.randn(2000, 5) + shift for shift in (0, 2)]
    targets = [x @ torch.randn(5, 2) + 3 for x in inputs]
    tasks = [to.Task(str(i), pair, pair) for i, pair in enumerate(zip(inputs, targets, strict=True))]
    expected = LinearRegression(fit_intercept=bias).fit(*stacked(tasks))
    head = solved(nn.Linear(5, 2, bias=bias), tasks, problem="regression").model
    np.testing.assert_allclose(head.weight.detach(), expected.coef_, atol=0.02)


def test_one_logit_and_each_of_many_labels_are_problems_of_two_classes():
    tasks = blobs([[0, 1, 1, 2], [0, 2, 2, 2]], n=1000)
    flags = [
        to.Task(t.name, *((x, F.one_hot(y, 4)) for x, y in (t.train, t.val))) for t in tasks
    ]  # the last label is never on
    binary = [to.Task(t.name, *((x, (y == 1).long()) for x, y in (t.train, t.val))) for t in tasks]
    inputs, labels = stacked(binary)
    expected = LinearDiscriminantAnalysis().fit(inputs, labels).predict_proba(inputs)[:, 1]
    many = solved(nn.Linear(12, 4), flags, problem="multilabel").model(inputs).sigmoid().detach()
    one = solved(nn.Linear(12, 1), binary).model(inputs).sigmoid().detach()
    np.testing.assert_allclose(many[:, 1], expected, atol=0.015)
    np.testing.assert_allclose(one[:, 0], expected, atol=0.015)
    assert many[:, 3].max() < 1e-6


def test_each_task_with_its_own_head_is_solved_alone():
    tasks = blobs([[0, 1, 2], [0, 1, 2]])
    tasks[1] = to.Task("t1", *((x, 2 - y) for x, y in (tasks[1].train, tasks[1].val)))
    run = solved(nn.Linear(12, 3), tasks, head="per-task")
    for task in tasks:
        expected = LinearDiscriminantAnalysis().fit(*task.train).score(*task.val)
        assert run.scores.iloc[-1][task.name] == pytest.approx(expected, abs=0.01)


def test_a_class_without_examples_is_never_predicted():
    model = solved(nn.Linear(12, 5), blobs([[1, 3]])).model
    assert set(model(1000 * torch.randn(500, 12)).argmax(1).tolist()) == {1, 3}


def test_the_scale_of_features_makes_no_difference():
    plain, scaled = (blobs([[0, 1], [2, 3]], scales=each) for each in (1.0, torch.logspace(-5, 5, 12)))
    assert solved(nn.Linear(12, 4), scaled).average == pytest.approx(solved(nn.Linear(12, 4), plain).average)


@pytest.mark.parametrize(("width", "noise"), [(300, 4), (9000, 5)])
def test_fewer_examples_than_features_give_usable_logits(width, noise):
    tasks = blobs([[0, 1], [2, 3]], width, n=15, noise=noise)
    memory, run = remembered(to.AnalyticHead(), to.Learner(nn.Linear(width, 4), device="cpu"), tasks)
    inputs, labels = stacked(tasks, "val")
    means = torch.stack([x[y == label].mean(0) for label in range(4) for x, y in [stacked(tasks)]])
    assert run.average > (torch.cdist(inputs, means).argmin(1) == labels).float().mean() - 0.05
    assert F.cross_entropy(run.model(inputs), labels) < 0.8 * np.log(4)
    assert sum(each.numel() for each in tensors_in(memory)) < 5.2e6


def test_a_small_task_counts_as_much_as_a_large_one():
    large, small = blobs([[0, 1], [2, 3]], n=2000, noise=2.5)
    small = to.Task("t1", tuple(each[:100] for each in small.train), small.val)
    expected = LinearDiscriminantAnalysis().fit(*stacked([large, small]))
    by_counts = np.mean([expected.score(*task.val) for task in (large, small)])
    assert solved(nn.Linear(12, 4), [large, small]).average > by_counts + 0.05


class Texts(nn.Module):
    def __init__(self, per_token=True):
        super().__init__()
        self.head = nn.Linear(8, 3)  # registered first, and called last
        self.embedding = nn.Embedding(10, 8)
        self.context = nn.Conv1d(8, 8, 3, padding=1)
        self.mix = nn.Linear(8, 8)
        self.per_token = per_token

    def forward(self, input_ids, attention_mask):
        hidden = self.embedding(input_ids) * attention_mask[..., None]
        logits = self.head(self.mix(hidden + self.context(hidden.mT).mT))
        return logits if self.per_token else logits[torch.arange(len(logits)), attention_mask.sum(1) - 1]


def texts(name, padding, per_token=True, offset=0):
    generator = torch.Generator().manual_seed(offset)
    ids = torch.randint(offset, offset + 6, (300, 5), generator=generator)
    mask = torch.arange(5) < torch.randint(2, 6, (300, 1), generator=generator)
    ids, mask = F.pad(ids, (0, padding)), F.pad(mask, (0, padding))
    last = ids[torch.arange(300), mask.sum(1) - 1]
    labels = (ids % 3).masked_fill(~mask, -100) if per_token else last % 3
    split = {"input_ids": ids.masked_fill(~mask, padding), "attention_mask": mask.long()}, labels
    return to.Task(name, split, split)


@pytest.mark.parametrize("per_token", [True, False])
@pytest.mark.parametrize("method", [to.AnalyticHead(), to.RegMean()])
def test_padding_is_left_out(method, per_token):
    problem = "tokens" if per_token else "classification"
    learner = to.Learner(partial(Texts, per_token), steps=60, lr=0.3, method=method, problem=problem)
    short, long = (
        train(learner, [texts("a", padding, per_token), texts("b", padding, per_token, 3)])
        for padding in (1, 9)
    )
    torch.testing.assert_close(short.model.state_dict(), long.model.state_dict(), atol=2e-3, rtol=2e-3)
    assert short.average > 0.7


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (nn.Sequential(nn.Linear(12, 2), nn.Tanh()), "changes that layer's outputs"),
        (nn.Sequential(nn.Linear(12, 2), nn.BatchNorm1d(2), nn.PReLU(init=2), nn.LayerNorm(2)), "changes"),
        (nn.Sequential(nn.Linear(12, 4), nn.Linear(4, 2).requires_grad_(False)), "frozen"),
        (nn.Sequential(nn.Unflatten(1, (12, 1)), nn.Conv1d(12, 2, 1), nn.Flatten()), "has none"),
    ],
)
def test_a_model_that_doesnt_end_in_a_trainable_linear_layer_is_refused(model, cause):
    with pytest.raises(ValueError, match=cause):
        solved(model, blobs([[0, 1]]))


def test_a_log_softmax_may_follow_the_head():
    tasks = blobs([[0, 1], [2]])
    ending = nn.Sequential(nn.Linear(12, 3), nn.LogSoftmax(1))
    assert solved(ending, tasks).average == solved(nn.Linear(12, 3), tasks).average


def test_the_body_trains_as_it_would_alone():
    tasks = blobs([[0, 1], [2, 3]])
    learner = to.Learner(lambda: nn.Sequential(nn.Linear(12, 8), nn.Linear(8, 4)), steps=20, lr=0.1)
    alone, inside = (
        train(learner.replace(method=m), tasks) for m in (to.RegMean(), to.AnalyticHead(to.RegMean()))
    )
    torch.testing.assert_close(inside.model[0].state_dict(), alone.model[0].state_dict())
    assert not inside.model[1].weight.equal(alone.model[1].weight)


class Moves:
    "An optimiser that moves every weight at random, so that merging can be tested apart from training."

    def __init__(self, parameters, lr):
        self.parameters = list(parameters)

    def zero_grad(self):
        pass

    def step(self):
        for parameter in self.parameters:
            parameter.data += torch.randn_like(parameter)


def before_and_after(model, inputs):
    "The model after the first task, after plain training on the second, and after merging."
    targets = [model(x).detach().flatten(1) + 1 for x in inputs]
    tasks = [to.Task(str(i), pair, pair) for i, pair in enumerate(zip(inputs, targets, strict=True))]
    whole = nn.Sequential(model, nn.Flatten())
    learner = to.Learner(whole, steps=1, optimizer=Moves, problem="regression", device="cpu", fast=False)
    merging = learner.replace(method=to.RegMean(ridge=1e-6))
    return (run.model[0] for run in (train(learner, tasks[:1]), train(learner, tasks), train(merging, tasks)))


def gpt2_layer():
    return pytest.importorskip("transformers.pytorch_utils").Conv1D(3, 4)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (partial(nn.Linear, 4, 3), (4,)),
        (partial(nn.Linear, 4, 3, bias=False), (2, 4)),
        (gpt2_layer, (2, 4)),
        (partial(nn.Conv1d, 4, 2, 3, padding="same", padding_mode="reflect", groups=2), (4, 6)),
        (partial(nn.Conv2d, 2, 3, (2, 3), stride=2, padding=1, dilation=(2, 1)), (2, 6, 6)),
        (partial(nn.Conv3d, 1, 2, 2), (1, 3, 3, 3)),
    ],
)
def test_a_merged_layer_is_least_squares_on_the_stacked_inputs(layer, shape):
    torch.manual_seed(0)
    inputs = [torch.randn(60, *shape) * torch.rand(shape) + shift for shift in (0, 0.5)]
    first, second, merged = before_and_after(layer(), inputs)
    wanted = torch.cat([first(inputs[0]), second(inputs[1])]).detach()

    def slopes(model):  # of the squared error, which are zero only at its minimum
        error = F.mse_loss(model(torch.cat(inputs)), wanted)
        return torch.cat([each.flatten() for each in torch.autograd.grad(error, list(model.parameters()))])

    assert slopes(merged).norm() < 1e-3 * slopes(second).norm()


def test_a_wide_layer_is_merged_in_blocks():
    torch.manual_seed(0)
    halves = torch.arange(3000) < 1500
    inputs = [torch.randn(20, 3000) * halves, torch.randn(20, 3000) * ~halves]
    first, second, merged = before_and_after(
        nn.Linear(3000, 2, bias=False).double(), [x.double() for x in inputs]
    )
    for model, x in zip((first, second), inputs, strict=True):
        torch.testing.assert_close(merged(x.double()), model(x.double()), atol=0.01, rtol=0)


def test_a_merged_adapter_is_the_best_of_its_rank_and_peft_loads_it(tmp_path):
    peft = pytest.importorskip("peft")
    torch.manual_seed(0)
    base = nn.Sequential(nn.Linear(6, 5))
    weights = base.state_dict()
    inputs = [torch.randn(80, 6) * torch.rand(6) for _ in range(2)]
    adapted = peft.get_peft_model(base, peft.LoraConfig(r=2, target_modules=["0"]))
    first, second, merged = before_and_after(adapted, inputs)
    both = torch.cat(inputs)
    frozen = F.linear(both, weights["0.weight"], weights["0.bias"])
    wanted = torch.cat([first(inputs[0]), second(inputs[1])]).detach() - frozen
    left, values, right = torch.linalg.svd(both @ torch.linalg.lstsq(both, wanted).solution, False)
    torch.testing.assert_close(merged(both) - frozen, left[:, :2] * values[:2] @ right[:2], atol=0.02, rtol=0)

    merged.save_pretrained(tmp_path)
    (fresh := nn.Sequential(nn.Linear(6, 5))).load_state_dict(weights)
    torch.testing.assert_close(peft.PeftModel.from_pretrained(fresh, tmp_path)(both), merged(both))


@pytest.mark.parametrize("method", [to.AnalyticHead(), to.RegMean(), to.Distill()])
def test_the_memory_holds_no_example_and_doesnt_grow_with_them(method):
    learner = to.Learner(lambda: nn.Sequential(nn.Linear(12, 8), nn.Linear(8, 4)), steps=2, device="cpu")
    sizes = []
    for n in (200, 900):
        tasks = blobs([[0, 1], [2, 3]], n=n)
        held = tensors_in(remembered(method, learner, tasks)[0])
        rows = torch.cat(
            [each.reshape(-1, 12).float() for each in held if each.shape[-1] == 12] or [torch.zeros(1, 12)]
        )
        assert torch.cdist(rows, next(stacked(tasks))).min() > 0.5
        sizes.append(sum(each.numel() for each in held))
    assert sizes[0] == sizes[1]


def test_distilling_keeps_each_tasks_own_head_working():
    tasks = blobs([[0, 1], [2, 3], [4, 5]], noise=1)
    tasks = [to.Task(t.name, *((x, y % 2) for x, y in (t.train, t.val))) for t in tasks]
    body = [nn.Linear(12, 3), nn.BatchNorm1d(3), nn.Tanh()]
    learner = to.Learner(
        nn.Sequential(*body, nn.Linear(3, 1)), steps=100, lr=0.05, optimizer=torch.optim.Adam, head="per-task"
    )
    plain, distilled = (train(learner.replace(method=m), tasks) for m in (None, to.Distill()))
    assert distilled.forgetting < 0.03 < plain.forgetting and distilled.average > plain.average


def test_distilling_keeps_a_language():
    def language(name, first):
        ids = first + (torch.randint(5, (200, 1)) + torch.arange(8)) % 5  # each token tells the next
        return to.Task(name, (ids, ids), (ids, ids))

    torch.manual_seed(0)
    tasks = [language("a", 0), language("b", 5)]
    model = nn.Sequential(nn.Embedding(10, 4), nn.Linear(4, 10))
    learner = to.Learner(
        model, steps=150, batch_size=16, lr=0.05, optimizer=torch.optim.Adam, problem="language"
    )
    plain, distilled = (train(learner.replace(method=m), tasks) for m in (None, to.Distill()))
    assert distilled.average < 0.1 < plain.average


def test_inputs_that_cant_be_made_up_are_refused():
    with pytest.raises(ValueError, match="Use AnalyticHead or RegMean"):
        train(to.Learner(Texts, method=to.Distill(), problem="tokens"), [texts("a", 0)])


@pytest.mark.parametrize(
    ("steps", "options", "read"), [(50, {}, 250), (2, {}, 128), (2, {"examples": None}, 900)]
)
def test_merging_reads_half_as_many_examples_as_training_draws(steps, options, read):
    def counted(stage):
        passed = []
        with stage.model.register_forward_pre_hook(lambda m, x: passed.append(len(x[0]) * (not m.training))):
            to.RegMean(**options)(stage)
        assert sum(passed) == read

    pair = torch.randn(900, 3), torch.arange(900) % 2
    learner = to.Learner(nn.Linear(3, 2), steps=steps, batch_size=10, method=counted)
    train(learner, [to.Task("a", pair, pair)])


def test_merging_reads_its_statistics_without_moving_batch_norms():
    tasks = to.grating_tasks(2, n_train=100, n_val=50)
    learner = to.Learner(to.relu_net, steps=3, batch_size=16, method=to.RegMean(), device="cpu")
    fast, slow = (train(learner.replace(fast=fast), tasks).model for fast in (True, False))
    assert fast[1].num_batches_tracked == 6
    torch.testing.assert_close(fast.state_dict(), slow.state_dict(), atol=1e-4, rtol=1e-3)


class Positions(nn.Embedding):
    def forward(self, embedded):
        return embedded + self.weight


class Encoder(nn.Module):
    def __init__(self, is_nested):
        super().__init__()
        self.embed = nn.Sequential(nn.Embedding(9, 4, padding_idx=0), Positions(5, 4))
        layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        self.body = nn.TransformerEncoder(layer, 1, enable_nested_tensor=is_nested)

    def forward(self, ids):
        return self.body(self.embed(ids), src_key_padding_mask=ids == 0)[:, 0]


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_an_encoder_with_nested_tensors_and_its_own_positions_is_merged():
    ids = torch.randint(1, 9, (2, 20, 5), generator=torch.Generator().manual_seed(0))
    ids[:, ::2, 3:] = 0
    tasks = [to.Task(str(i), (x, x[:, 0] % 4), (x, x[:, 0] % 4)) for i, x in enumerate(ids)]
    plain = to.Learner(partial(Encoder, True), steps=3, lr=0.1, device="cpu")
    merging = plain.replace(method=to.RegMean())
    nested, padded = (train(merging.replace(model=partial(Encoder, n)), tasks).model for n in (True, False))
    torch.testing.assert_close(nested.state_dict(), padded.state_dict(), atol=1e-4, rtol=1e-3)
    first, second = (train(plain, tasks[:n]).model.embed[1].weight for n in (1, 2))
    torch.testing.assert_close(nested.embed[1].weight, (first + second) / 2)


def test_the_body_trains_as_it_would_alone_when_the_head_widens():
    old, new = blobs([(0, 1), (2, 3)], noise=0.3)
    model = nn.Sequential(nn.Linear(12, 8), nn.Tanh(), nn.Linear(8, 2))

    def last_body(method):
        learner = to.Learner(model, steps=10, lr=0.1, method=method, device="cpu")
        return train(learner, [new], start=train(learner, [old])).model[0].weight

    merging = to.RegMean(examples=None)
    torch.testing.assert_close(last_body(to.AnalyticHead(merging)), last_body(merging))


@pytest.mark.parametrize("fast", [True, False])
def test_the_steps_leave_the_model_in_evaluation_mode(fast):
    def rereading(stage):
        stage.fit()
        stage.loss(*stage.sample(50))  # which must not move BatchNorm's statistics

    tasks = to.grating_tasks(2, n_train=100, n_val=50)
    learner = to.Learner(to.relu_net, steps=3, fast=fast, device="cpu")
    with_method, plain = (train(learner.replace(method=m), tasks).model for m in (rereading, None))
    assert with_method[1].running_mean.equal(plain[1].running_mean)


def test_an_audit_says_that_a_solved_head_ends_alike_in_every_order():
    tasks = to.grating_tasks(3, n_train=200, n_val=200)
    learner = to.Learner(partial(to.relu_net, width=16), method=to.AnalyticHead())
    audit = partial(to.audit, learner, tasks, n_seeds=3, n_jobs=1, progress=False)
    assert "every order ends at the same average accuracy" in audit().verdict
    assert "Order matters" not in audit(metric="average_accuracy").verdict


@pytest.mark.parametrize("activation", [nn.Tanh, nn.ReLU, nn.GELU])
def test_a_bypass_gives_the_head_what_the_layer_before_it_was_given(activation):
    torch.manual_seed(0)
    tasks = blobs([[0, 1], [2, 3], [4, 5]])
    model = nn.Sequential(nn.Linear(12, 12), activation(), nn.Linear(12, 6))
    model[0].weight.data *= 20
    learner = to.Learner(model, method=to.AnalyticHead(bypass=True), device="cpu")
    expected = LinearDiscriminantAnalysis().fit(*stacked(tasks)).score(*stacked(tasks, "val"))
    assert train(learner, tasks).average == pytest.approx(expected, abs=0.01)
    assert solved(model, tasks).average < expected - 0.03
    with pytest.raises(ValueError, match="trained without bypass"):
        train(learner, tasks[1:], start=solved(model, tasks[:1]))
    with pytest.raises(ValueError, match="trainable square"):
        train(learner.replace(model=nn.Linear(12, 6)), tasks)
