"""Users' own models, heads, metrics and methods, through training, distances, planning and the audit."""

from itertools import permutations

import numpy as np
import pytest
import torch
from tiny import precision
from torch import nn
from torch.nn import functional as F

import taskorder as to


def blobs(name, first_class=0, n=60):
    """Three classes of 8×8 images, as channels-last bytes."""
    rng = np.random.default_rng(list(name.encode()))
    labels = np.arange(n) % 3
    images = (rng.uniform(60, 190, (3, 1, 1, 3))[labels] + rng.normal(0, 10, (n, 8, 8, 3))).astype(np.uint8)
    return to.Task(name, (images, labels + first_class), (images[:30], labels[:30] + first_class))


def sentences(name):
    generator = torch.Generator().manual_seed(ord(name))
    ids = torch.randint(10, (40, 5), generator=generator)
    split = (
        {"input_ids": ids, "attention_mask": torch.arange(5).expand(40, 5) < 4},
        (ids[:, 0] + ord(name)) % 2,
    )
    return to.Task(name, split, split)


def cnn(n_classes=3):
    return nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, n_classes)
    )


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.encoder = (
            nn.Embedding(10, 8),
            nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
        )
        self.classifier = nn.Linear(8, 2)

    def forward(self, input_ids, attention_mask):
        encoded = self.encoder(self.embedding(input_ids), src_key_padding_mask=~attention_mask)
        return {"logits": self.classifier(encoded[:, 0])}


SHORT = {"epochs": 2, "batch_size": 20, "lr": 0.01, "optimizer": torch.optim.Adam}
SETUPS = {
    "one head a task, replay": (
        to.Learner(cnn, head="per-task", method=to.Replay(5), **SHORT),
        map(blobs, "abc"),
    ),
    "class-incremental, EWC": (
        to.Learner(lambda: cnn(9), method=to.EWC(1, 3), **SHORT),
        map(blobs, "abc", (0, 3, 6)),
    ),
    "transformer, replay": (to.Learner(Transformer, method=to.Replay(5), **SHORT), map(sentences, "abc")),
}


@pytest.mark.parametrize("name", SETUPS)
def test_the_whole_job_works(name):
    learner, tasks = SETUPS[name][0], list(SETUPS[name][1])
    for measure in ("curvature", "cka", "gradient"):
        assert (to.task_distances(learner, tasks, measure, n_jobs=1).to_numpy() != 0).sum() == 6
    plan = to.choose_order(learner, tasks, budget=4)
    report = to.audit(learner, tasks, plan.order, n_orders=3, n_seeds=2, n_jobs=1)
    run = report.runs.iloc[-1]
    assert plan.cost <= 4 and len(report.runs) == 6
    assert run.accuracy.equals(to.train(learner.replace(threads=1), tasks, run.order, seed=run.seed).accuracy)


def test_each_task_is_scored_with_its_own_head():
    tasks = [
        to.grating_task(name, (0.5, 1.5), (0, sign), n_train=300) for name, sign in [("up", 1), ("down", -1)]
    ]
    learner = to.Learner(to.relu_net, steps=50, lr=0.01, device="cpu")
    shared, own = (to.train(learner.replace(head=head), tasks) for head in ("shared", "per-task"))
    assert shared.forgetting > 0.4 and own.forgetting < shared.forgetting / 3
    inputs, labels = tasks[0].val
    assert ((own.model_for("up")(inputs)[:, 0] > 0) == labels).double().mean() == own.accuracy.loc[
        "down", "up"
    ]
    for method in ("transfer", "greedy"):
        with pytest.raises(ValueError, match="heads are still random"):
            to.choose_order(learner.replace(head="per-task"), tasks, method)


def test_curvature_with_own_heads_counts_only_shared_weights():
    tasks = to.grating_tasks(2, n_train=30, n_val=2)
    start = nn.Sequential(nn.Flatten(), nn.Linear(256, 2, bias=False), nn.Tanh(), nn.Linear(2, 1)).double()
    learner = to.Learner(start, steps=5, lr=0.1, head="per-task", device="cpu")
    trained = to.train(learner, tasks[:1]).model

    def loss(task, head):
        inputs, labels = task.train[0].flatten(1).double(), task.train[1].double()
        return lambda weight: F.binary_cross_entropy_with_logits(
            head((inputs @ weight.T).tanh())[:, 0], labels
        )

    gradient = torch.autograd.functional.jacobian(loss(tasks[1], start[3]), trained[1].weight)
    product = torch.autograd.functional.hvp(loss(tasks[0], trained[3]), trained[1].weight, gradient)[1]
    assert to.task_distances(learner, tasks).loc["G0", "G1"] == pytest.approx(
        float((gradient * product).sum())
    )


def test_a_metric_sees_the_whole_split(tasks):
    def recall(logits, labels):
        return (logits[labels == 1] > 0).double().mean()

    run = to.train(to.Learner(to.relu_net, steps=5, batch_size=4, metric=recall, device="cpu"), tasks)
    assert run.accuracy.loc["G2", "G0"] == recall(run.model(tasks[0].val[0]), tasks[0].val[1])


@pytest.mark.parametrize("freeze", ["weights", "statistics"])
def test_frozen_parts_stay_frozen(freeze, tasks):
    model = to.relu_net()
    model[1].requires_grad_(False) if freeze == "weights" else model[1].eval()
    norm = to.train(to.Learner(model, steps=3, device="cpu"), tasks).model[1]
    assert torch.equal(norm.weight, model[1].weight) == (freeze == "weights")
    assert torch.equal(norm.running_mean, model[1].running_mean)


class SlowingDown:
    """Keeps its state on itself, and not in stage.memory."""

    def __init__(self):
        self.seen = []

    def __call__(self, stage):
        self.seen.append(stage.task)
        stage.fit(lambda inputs, labels: stage.loss(inputs, labels) / len(self.seen) ** 2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("method", "head"), [(to.Replay(9), "per-task"), (to.EWC(5, 4), "shared"), (SlowingDown(), "shared")]
)
def test_a_methods_state_survives_shared_prefixes_and_resume(
    method, head, tasks, tmp_path, stop_after, capsys
):
    def announce(fraction):
        print("step")
        return 1

    learner = to.Learner(
        to.relu_net, steps=4, lr=0.05, method=method, head=head, threads=1, schedule=announce
    )
    with stop_after(2):
        to.train_orders(learner, tasks, permutations(tasks), store=tmp_path, n_jobs=1)
    table = to.train_orders(learner, tasks, permutations(tasks), store=tmp_path, n_jobs=1)
    assert capsys.readouterr().out.split().count("step") == 15 * 4  # each prefix is trained once
    for row in table.itertuples():
        assert row.accuracy.equals(to.train(learner, tasks, row.order).accuracy)


def test_ewc_trains_after_one_of_cudnns_precisions_is_set(tasks):
    learner = to.Learner(to.relu_net, steps=3, method=to.EWC(examples=4))
    expected = to.train(learner, tasks).accuracy
    with precision(torch.backends.cudnn.conv, "ieee"):
        assert to.train(learner, tasks).accuracy.equals(expected) and torch.backends.cudnn.enabled
