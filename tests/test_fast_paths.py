"""The general loop's shortcuts give what plain PyTorch gives, and stand aside where they wouldn't."""

import copy
import warnings
from functools import partial
from itertools import permutations

import numpy as np
import pytest
import torch
from PIL import Image
from tiny import N, assert_same_weights, learner_for, mlp, tasks_for
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parameters_to_vector
from torch.utils.data import Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

import taskorder as to


def image_task(name="a", seed=0):
    generator = torch.Generator().manual_seed(seed)
    split = torch.rand(N, 3, 8, 8, generator=generator).double(), torch.arange(N) % 3
    return to.Task(name, split, split)


def cnn(*middle):
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2), *middle, nn.Flatten(), nn.Linear(36, 3)]
    return nn.Sequential(*layers).double()


@pytest.mark.parametrize("optimizer", [torch.optim.Adam, torch.optim.AdamW])
def test_a_cnn_with_adam_gets_the_plain_loops_weights(optimizer):
    model, task, formats = cnn(), image_task(), []
    model[0].bias = None  # its gradient under BatchNorm is rounding alone, which Adam would magnify
    plain = copy.deepcopy(model)
    steps = optimizer(plain.parameters(), lr=0.01)
    for _ in range(4):
        steps.zero_grad()
        F.cross_entropy(plain(task.train[0]), task.train[1]).backward()
        steps.step()
    model.register_forward_pre_hook(lambda _, given: formats.append(given[0].is_contiguous()))
    run = to.train(learner_for(model=model, optimizer=optimizer, lr=0.01), [task])
    assert_same_weights(run.model, plain, 1e-8)
    assert not formats[-1] and all(each.is_contiguous() for each in run.model.parameters())


def test_dropout_on_feature_maps_keeps_its_masks():
    learner = learner_for(model=cnn(nn.Dropout()))
    fast, plain = (to.train(learner.replace(fast=fast), [image_task()]).model for fast in (True, False))
    assert_same_weights(fast, plain)


def test_scoring_only_trained_tasks_gives_the_same_audit(tmp_path):
    learner, tasks = learner_for(), tasks_for(names="abc")
    whole, less = (
        to.audit(learner, tasks, n_seeds=2, score_untrained=flag, store=tmp_path) for flag in (True, False)
    )
    for full, lower in zip(whole.runs.accuracy, less.runs.accuracy, strict=True):
        np.testing.assert_array_equal(lower, np.where(np.tri(3), full, np.nan))
    assert str(less) == str(whole) and less.runs.forgetting.equals(whole.runs.forgetting)
    stored = to.read_store(tmp_path)
    assert sorted(stored.forgetting) == sorted(2 * list(whole.runs.forgetting))
    with pytest.raises(ValueError, match="is empty"):
        to.forgetting(less.runs.accuracy[0], definition="any_stage")


class Bag(nn.Module):
    "Pools its tokens, with their padding if it is `careless`."

    def __init__(self, careless=False):
        super().__init__()
        torch.manual_seed(0)
        self.careless, self.words = careless, nn.Embedding(9, 3).double()

    def forward(self, input_ids, attention_mask):
        weights = torch.ones_like(attention_mask) if self.careless else attention_mask
        return (self.words(input_ids) * weights[..., None]).sum(1)


def pad(items):
    tokens = nn.utils.rnn.pad_sequence([torch.tensor(text) for text, _ in items], batch_first=True)
    return {
        "input_ids": tokens,
        "attention_mask": (tokens > 0).long(),
        "labels": torch.tensor([y for _, y in items]),
    }


def cut_to_the_shortest(items):
    return pad([(text[: min(len(text) for text, _ in items)], y) for text, y in items])


def first_is_right(logits, labels):
    return (logits.argmax(1) == labels)[:7].double().mean()


@pytest.mark.parametrize(
    ("settings", "is_sorted"),
    [
        ({}, True),
        ({"model": Bag(careless=True)}, False),
        ({"collate": cut_to_the_shortest}, False),
        ({"metric": first_is_right}, False),
    ],
)
def test_texts_are_scored_by_length_only_where_it_changes_no_score(settings, is_sorted):
    rng, widths = np.random.default_rng(0), []
    texts = [(rng.integers(1, 9, rng.integers(1, 20)).tolist(), int(rng.integers(3))) for _ in range(160)]
    tasks = [to.Task("a", texts, texts), to.Task("b", texts[::-1], texts[::-1])]
    learner = learner_for(**{"model": Bag(), "collate": pad, "batch_size": 4} | settings)
    plain = to.train(learner.replace(fast=False), tasks).scores
    learner.model.words.register_forward_pre_hook(lambda _, given: widths.append(given[0].shape[1]))
    assert to.train(learner, tasks).scores.equals(plain)
    assert (len(set(widths[-10:])) > 5 and widths[-10:] == sorted(widths[-10:])) == is_sorted


class Sized(nn.Module):
    "Passes its input through `function`, and notes the size of each batch that it scores."

    sizes = []  # noqa: RUF012

    def __init__(self, function=torch.relu_, width=8):
        super().__init__()
        torch.manual_seed(0)
        self.function, self.first, self.last = function, nn.Linear(4, width), nn.Linear(width, 3)

    def forward(self, inputs):
        if not self.training:
            self.sizes.append(len(inputs))
        return self.last(self.function(self.first(inputs.neg_())))


def long_tasks(names="ab"):
    points = {name: torch.randn(300, 4, generator=torch.Generator().manual_seed(ord(name))) for name in names}
    return [to.Task(name, *2 * [(x, x[:, :3].argmax(1))]) for name, x in points.items()]


def noisy(values):
    return values + torch.randn_like(values) + np.random.rand()


def with_similarities(values):
    return values + 0 * (values @ values.T).sum()


@pytest.mark.parametrize(
    ("settings", "largest"),
    [
        ({}, 300),
        ({"head": "per-task"}, 300),
        ({"metric": first_is_right}, 300),
        ({"metric": to.Metric("first", first_is_right, averaged=True)}, 16),
        ({"model": Sized(width=2**16)}, 16),
        ({"model": Sized(noisy)}, 16),
        ({"model": Sized(with_similarities)}, 16),
        ({"model": Sized(lambda x: x if x.sum() > 0 else -x)}, 16),
    ],
)
def test_chunks_grow_only_where_memory_allows_and_no_score_changes(settings, largest):
    learner, tasks = learner_for(**{"model": Sized(), "batch_size": 4, "lr": 1e-3} | settings), long_tasks()
    plain = to.train(learner.replace(fast=False), tasks).scores
    Sized.sizes.clear()
    assert to.train(learner, tasks).scores.equals(plain)
    assert max(Sized.sizes) == largest
    assert torch.equal(tasks[0].val[0], long_tasks()[0].val[0])


def test_a_random_models_score_on_a_task_ignores_the_other_tasks():
    learner = learner_for(model=Sized(noisy), metric=to.Metric("nll", F.cross_entropy, False))
    assert len({to.train(learner, long_tasks(names)).initial_accuracy["b"] for names in ("b", "ab")}) == 1


class Overwriting(nn.Linear):
    """Gives every result in one block of memory, as a captured graph does."""

    def forward(self, inputs):
        outputs = super().forward(inputs)
        if torch.is_grad_enabled():
            return outputs
        return vars(self).setdefault("block", outputs.new_empty(N, 3))[: len(inputs)].copy_(outputs)


@pytest.mark.parametrize("head", ["shared", "per-task"])
def test_many_tasks_in_any_form_each_get_their_own_score(head):
    tasks = tasks_for(names=[f"T{number}" for number in range(36)])
    tasks[5] = to.Task("T5", tasks[5].train, Subset(TensorDataset(*tasks[5].val), range(N)))
    model = mlp() if head == "per-task" else Overwriting(4, 3).double()
    learner = learner_for(model=model, head=head, steps=1, metric=to.Metric("nll", F.cross_entropy, False))
    run = to.train(learner, tasks)
    pairs = {task.name: task.val for task in tasks_for(names=run.order)}
    plain = [F.cross_entropy(run.model_for(name)(x), y).item() for name, (x, y) in pairs.items()]
    assert list(run.scores.iloc[-1]) == pytest.approx(plain, abs=1e-12)


def negating():
    model = mlp()
    model.register_forward_pre_hook(lambda _, inputs: inputs[0].neg_())
    return model


@pytest.mark.parametrize("model", [nn.Sequential(nn.ELU(inplace=True), mlp()), negating()])
def test_a_model_that_works_in_place_is_scored_on_the_same_inputs_at_every_stage(model):
    run = to.train(
        learner_for(model=model, metric=to.Metric("nll", F.cross_entropy, False)), tasks_for(names="abc")
    )
    plain = [F.cross_entropy(run.model(task.val[0]), task.val[1]).item() for task in tasks_for(names="abc")]
    assert list(run.scores.iloc[-1]) == pytest.approx(plain, abs=1e-12)


class Pooling(nn.Module):
    """Its head sees two rows for each example."""

    def __init__(self):
        super().__init__()
        self.body, self.head = mlp()[:2], nn.Linear(8, 3, bias=False).double()

    def forward(self, inputs):
        return self.head(self.body(torch.stack([inputs, inputs.square()], 1))).amax(1)


def plain_joint(learner, tasks, batches):
    """A model for each task, with one body, after a step on each batch of inputs."""
    first = copy.deepcopy(learner.model)
    body = {id(weights): weights for weights in next(first.children()).parameters()}
    models = nn.ModuleList(copy.deepcopy(first, dict(body)) for _ in tasks)
    optimizer = learner.optimizer(models.parameters(), lr=learner.lr)
    for batch in batches:
        optimizer.zero_grad()
        for model, (x, y) in zip(models, (task.train for task in tasks), strict=True):
            if len(rows := (batch[:, None] == x).all(2).nonzero()[:, 1]):
                (F.cross_entropy(model(x[rows]), y[rows], reduction="sum") / len(batch)).backward()
        if learner.clip:
            nn.utils.clip_grad_norm_(models.parameters(), learner.clip)
        optimizer.step()
    return models


@pytest.mark.parametrize(
    ("settings", "is_stacked"),
    [
        ({"optimizer": torch.optim.AdamW, "clip": 0.1}, True),
        ({"model": Pooling()}, True),
        ({"batch_size": 2}, True),
        ({"batch_size": 2, "optimizer": torch.optim.Adam}, False),
        ({"batch_size": 2, "optimizer": partial(torch.optim.SGD, weight_decay=0.1)}, False),
        ({"optimizer": torch.optim.Adafactor}, False),
        ({"fast": False}, False),
    ],
)
def test_joint_training_stacks_the_heads_only_where_that_changes_nothing(settings, is_stacked, monkeypatch):
    learner, tasks = learner_for(head="per-task", lr=0.05, **settings), tasks_for(names="abc")
    batches, widths, linear = [], set(), F.linear

    def watched(inputs, weight, bias=None):
        widths.add(len(weight))
        if weight.shape == (8, 4):
            batches.append(inputs if inputs.ndim == 2 else inputs[:, 0])
        return linear(inputs, weight, bias)

    with monkeypatch.context() as patch:
        patch.setattr(F, "linear", watched)
        joint = to.train_jointly(learner, tasks)
    assert (9 in widths) == is_stacked
    seen = [batch for batch in batches if (batch[0] == torch.cat([t.train[0] for t in tasks])).all(1).any()]
    for task, model in zip(tasks, plain_joint(learner, tasks, seen[-12:]), strict=True):
        assert_same_weights(joint.model_for(task.name), model)
        torch.testing.assert_close(joint.model_for(task.name)(task.val[0]), model(task.val[0]))


def tied():
    first, last = mlp(4), mlp()
    last[0] = first[0]
    return nn.Sequential(first, last)


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": torch.optim.AdamW, "clip": 0.1},
        {"optimizer": partial(torch.optim.SGD, momentum=0.9, nesterov=True, foreach=True)},
        {"optimizer": partial(torch.optim.LBFGS, max_iter=3, line_search_fn="strong_wolfe")},
        {"model": tied()},
        {"accumulate": 2},
    ],
)
def test_ewc_takes_the_steps_of_a_loss_with_its_penalty(settings):
    learner, tasks = learner_for(method=to.EWC(3, N), lr=0.05, **settings), tasks_for()
    model = to.train(learner.replace(method=None), tasks[:1]).model
    weights = list(model.parameters())
    losses = F.cross_entropy(model(tasks[0].train[0]), tasks[0].train[1], reduction="none")
    slopes = [parameters_to_vector(torch.autograd.grad(each, weights, retain_graph=True)) for each in losses]
    fisher, anchor = torch.stack(slopes).square().mean(0), parameters_to_vector(weights).detach()
    optimizer = learner.optimizer(weights, lr=learner.lr)

    def backward():
        optimizer.zero_grad()
        penalty = 3 / 2 * fisher @ (parameters_to_vector(weights) - anchor).square()
        (loss := F.cross_entropy(model(tasks[1].train[0]), tasks[1].train[1]) + penalty).backward()
        if learner.clip:
            nn.utils.clip_grad_norm_(weights, learner.clip)
        return loss

    for _ in range(4):
        optimizer.step(backward)
    assert_same_weights(to.train(learner, tasks).model, model, 1e-8)


def test_ewc_refuses_a_penalty_that_overflows_while_the_loss_does_not():
    learner = learner_for(model=mlp().float(), method=to.EWC(1e9, N))
    with pytest.raises(FloatingPointError, match="diverged on task 'b'"):
        to.train(learner, tasks_for())


class Branching(nn.Module):
    def forward(self, values):
        return values if values.sum() > 0 else -values


@pytest.mark.parametrize("head", ["shared", "per-task"])
@pytest.mark.parametrize("middle", [nn.Dropout2d(), Branching()])
def test_ewc_gets_the_same_fisher_information_together_as_one_by_one(middle, head):
    model, tasks = cnn(middle), [image_task(), image_task("b", 1)]
    learner = learner_for(model=model, method=to.EWC(5), head=head, lr=0.03)
    fast, plain = (to.train(learner.replace(fast=fast), tasks).model for fast in (True, False))
    assert_same_weights(fast, plain)


@pytest.fixture
def folder(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(N):
        (place := tmp_path / "images" / str(number % 3)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(place / f"{number}.png")
    return tmp_path / "images"


@pytest.mark.parametrize("extra", [[], [transforms.Normalize(0.4, 0.2)], [transforms.RandomHorizontalFlip()]])
def test_the_image_cache_changes_no_result_and_no_key(extra, folder, tmp_path, monkeypatch):
    images = ImageFolder(folder, transforms.Compose([transforms.ToTensor(), *extra]))
    val = torch.utils.data.default_collate(list(ImageFolder(folder, transforms.ToTensor())))
    tasks = [to.Task(name, images, val) for name in "ab"]
    learner = learner_for(model=cnn(), metric=to.Metric("nll", F.cross_entropy, False), batch_size=8)
    opened, open_image, found = [], Image.open, {}
    monkeypatch.setattr(Image, "open", lambda *given: opened.append(1) or open_image(*given))
    for limit in ("0", "1"):
        monkeypatch.setenv("TASKORDER_IMAGE_CACHE_MB", limit)
        opened.clear()
        runs = to.train_orders(learner, tasks, permutations("ab"), store=tmp_path / limit, n_jobs=1)
        keys = sorted(path.name for path in (tmp_path / limit / "runs").iterdir())
        found[limit] = [each.to_numpy().tolist() for each in runs.nll], keys, len(opened)
    assert found["0"][:2] == found["1"][:2] and found["0"][1]
    is_random = any(isinstance(each, transforms.RandomHorizontalFlip) for each in extra)
    assert found["1"][2] == found["0"][2] if is_random else found["1"][2] < found["0"][2] / 2


def test_the_image_cache_keeps_to_its_limit(folder, monkeypatch):
    images = ImageFolder(folder, transforms.Compose([transforms.Resize(100), transforms.ToTensor()]))
    tasks = [to.Task(name, images, images) for name in "ab"]  # each split is 0.72 MB of bytes
    learner = learner_for(
        model=nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 3)), steps=1
    )
    opened = []
    open_image = Image.open
    monkeypatch.setattr(Image, "open", lambda *given: opened.append(1) or open_image(*given))

    def files_opened(limit):
        monkeypatch.setenv("TASKORDER_IMAGE_CACHE_MB", limit)
        opened.clear()
        to.train(learner, tasks)
        return len(opened)

    one_split, two_splits, all_four, to_spare = map(files_opened, ["1", "2", "3", "9"])
    assert one_split > two_splits > all_four == to_spare
    monkeypatch.setenv("TASKORDER_IMAGE_CACHE_MB", "2 GB")
    with pytest.raises(ValueError, match="TASKORDER_IMAGE_CACHE_MB is '2 GB'"):
        to.train(learner_for(), tasks)


def test_embed_gives_the_backbones_features_and_leaves_it_alone():
    backbone, task = cnn(nn.Dropout())[:-1], image_task()
    before = copy.deepcopy(backbone)
    with warnings.catch_warnings(action="error"):
        (embedded,) = to.embed(backbone, [task], batch_size=5)
    assert backbone.training
    assert_same_weights(backbone, before, 0)
    torch.testing.assert_close(embedded.val[0], before.eval()(task.val[0]))
    assert embedded.name == "a" and torch.equal(embedded.train[1], task.train[1])


def test_embed_pools_a_text_over_its_real_tokens():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    bert = transformers.BertModel(transformers.BertConfig(vocab_size=9, **sizes)).eval()
    texts = [([1 + length % 8] * length, length % 2) for length in (5, 1, 9, 3, 2)]
    alone = [bert(torch.tensor([text])).last_hidden_state[0] for text, _ in texts]
    tasks = [to.Task("a", texts, texts)]
    (mean,) = to.embed(bert, tasks, collate=pad)
    (first,) = to.embed(bert, tasks, collate=pad, output=lambda out: out.last_hidden_state[:, 0])
    torch.testing.assert_close(mean.val[0], torch.stack([each.mean(0) for each in alone]))
    torch.testing.assert_close(first.val[0], torch.stack([each[0] for each in alone]))
    with pytest.raises(ValueError, match="shape differs between batches"):
        to.embed(bert, tasks, collate=pad, output=lambda out: out.last_hidden_state, batch_size=2)


def test_embed_explains_what_it_cannot_keep(folder):
    flipped = ImageFolder(
        folder, transforms.Compose([transforms.ToTensor(), transforms.RandomVerticalFlip()])
    )
    with pytest.raises(ValueError, match="random augmentation"):
        to.embed(cnn(), [to.Task("a", flipped, flipped)])
    with pytest.raises(ValueError, match="depends on the others"):
        to.embed(cnn(nn.BatchNorm2d(4, track_running_stats=False)), [image_task()])
    with pytest.raises(TypeError, match="comes before the tasks"):
        to.embed([image_task()], cnn())
