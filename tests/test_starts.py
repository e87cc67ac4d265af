"""A run that stops and goes on is the unbroken run, and what can't go on exactly is refused."""

import json
import math
import subprocess
import sys
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from tiny import Wire, assert_same_weights, learner_for, tasks_for
from torch import nn

import taskorder as to

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
TASKS = tasks_for(names="abc")
ADAM = {"optimizer": torch.optim.Adam, "reset_optimizer": False, "lr": 0.05}


class Net(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Tanh(), nn.Linear(8, 3))
        self.steps_taken = 0

    def forward(self, x):
        self.steps_taken += self.training
        return super().forward(x * (1 + self.steps_taken / 50))


class Pulling:
    "Keeps a count in itself and weights in the memory, and freezes a layer."

    seen = 0

    def __call__(self, stage):
        weight, anchor = stage.model[0].weight, stage.memory.get("anchor", 0)
        stage.fit(lambda x, y: stage.loss(x, y) + self.seen * (weight - anchor).square().sum() / 10)
        stage.memory["anchor"] = weight.detach().clone()
        stage.model[0].bias.requires_grad_(False)
        self.seen += 1


METHODS = {
    "plain": None,
    "replay": to.Replay(8),
    "ewc": to.EWC(5, examples=3),
    "own": Pulling(),
    "analytic": to.AnalyticHead(),
    "around own": to.AnalyticHead(Pulling()),
    "regmean": to.RegMean(),
    "distill": to.Distill(),
}


def learner(method=None, **settings):
    return learner_for(**{"model": Net, "steps": 3, "batch_size": 8, "lr": 0.1} | settings, method=method)


def assert_same_run(run, unbroken):
    for task in unbroken.order:
        assert_same_weights(run.model_for(task), unbroken.model_for(task), 0)
    assert run.scores.iloc[-1].to_dict() == unbroken.scores.iloc[-1].to_dict()
    assert run.average == pytest.approx(unbroken.average)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", ["shared", "heads", "carried"])
def test_stopping_after_each_task_gives_the_unbroken_run(method, kind, tmp_path):
    settings = {
        "shared": {},
        "heads": {"head": "per-task", "resize_heads": method == "ewc"},
        "carried": ADAM,
    }[kind]
    if kind == "carried" and "own" in method:  # torch can't carry an optimiser over a weight that was frozen
        settings = {"optimizer": torch.optim.Adam}
    chosen, file = learner(METHODS[method], **settings), tmp_path / "model"
    first = to.train(chosen, TASKS[:1], seed=3)
    first.save(file, memory=True)
    before = file.read_bytes()
    second = to.train(chosen, TASKS[1:2], start=first, seed=3)
    to.train(chosen, TASKS[1:2], start=file, seed=3).save(tmp_path / "second", memory=True)
    unbroken = to.train(chosen, TASKS, seed=3)
    for start in (second, tmp_path / "second"):
        assert_same_run(to.train(chosen, TASKS[2:], start=start, watch=TASKS[:2], seed=3), unbroken)
    first.save(file, memory=True)
    assert file.read_bytes() == before


def test_another_process_goes_on_exactly(tmp_path):
    to.train(learner(to.Replay(8), **ADAM), TASKS[:2]).save(tmp_path / "model", memory=True)
    script = """
import sys, test_starts as t
t.to.train(t.learner(t.to.Replay(8), **t.ADAM), t.TASKS[2:], start=sys.argv[1]).save(sys.argv[1])
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "model"], cwd=Path(__file__).parent, check=True)
    assert_same_weights(
        to.load_model(Net, tmp_path / "model"), to.train(learner(to.Replay(8), **ADAM), TASKS).model, 0
    )


def test_a_new_head_is_the_first_months_blank_one_even_on_a_model_built_anew(tmp_path):
    first = learner(model=Net(), head="per-task")
    to.train(first, TASKS[:2]).save(tmp_path / "model", memory=True)
    run = to.train(first.replace(model=Net()), TASKS[2:], start=tmp_path / "model", watch=TASKS[:2])
    assert_same_run(run, to.train(first, TASKS))


def test_a_missing_memory_is_refused_unless_begun_afresh(tmp_path):
    replay, file = learner(to.Replay(8)), tmp_path / "model"
    run = to.train(replay, TASKS[:2])
    run.save(file)
    stored = torch.cat([each.double().flatten() for each in safetensors.torch.load_file(file).values()])
    assert not torch.isin(TASKS[0].train[0].float().double(), stored).any()
    for chosen, start, cause in [
        (replay, file, "memory=True"),
        (
            learner(**ADAM),
            to.train(learner(**ADAM | {"optimizer": torch.optim.RMSprop}), TASKS[:1]),
            "another kind",
        ),
        (learner(to.EWC()), run, "trained by Replay"),
        (replay, to.train(learner(), TASKS[:1], start=run), "records no method"),
    ]:
        with pytest.raises(ValueError, match=f"{cause}.*afresh"):
            to.train(chosen, TASKS[2:], start=start)
    plain = to.train(learner(), TASKS[2:], start=run)
    assert_same_weights(to.train(replay, TASKS[2:], start=to.afresh(run)).model, plain.model, 0)
    to.train(learner(**ADAM), TASKS[:1]).save(file)
    with pytest.raises(ValueError, match="lacks the optimiser"):
        to.train(learner(**ADAM), TASKS[2:], start=file)
    with pytest.raises(ValueError, match="head='shared'"):
        to.train(learner(head="per-task"), TASKS[2:], start=run)
    with pytest.raises(TypeError, match="learner's model"):
        to.train(learner(), TASKS[2:], start=run.model)


def test_next_months_learner_decides_its_rate_and_what_is_frozen():
    run = to.train(learner(**ADAM), TASKS[:1])
    still = to.train(learner(**ADAM | {"lr": 0}), TASKS[1:], start=run)
    assert torch.equal(still.model[0].weight, run.model[0].weight)
    frozen = Net()
    frozen[0].requires_grad_(False)
    later = to.train(learner(model=frozen), TASKS[1:], start=run).model
    assert torch.equal(later[0].weight, run.model[0].weight) and not torch.equal(
        later[4].bias, run.model[4].bias
    )


class Noisy:
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __call__(self, stage):
        stage.fit(lambda x, y: stage.loss(x + self.rng.normal(), y))


def growing(stage):
    stage.memory["teacher"] = deepcopy(stage.model)
    stage.model.append(nn.Linear(3, 3))
    stage.fit()


@pytest.mark.parametrize("method", [Noisy(), growing])
def test_what_a_file_cant_hold_is_refused_there_and_goes_on_from_a_run(method, tmp_path):
    run = to.train(learner(method), TASKS[:2])
    with pytest.raises(TypeError, match="without a pickle"):
        run.save(tmp_path / "model", memory=True)
    assert_same_run(
        to.train(learner(method), TASKS[2:], start=run, watch=TASKS[:2]), to.train(learner(method), TASKS)
    )


class Jittered(torch.utils.data.TensorDataset):
    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return x + torch.randn(4) / 10, y


def test_replay_of_an_augmented_task_needs_that_task(tmp_path):
    tasks = [to.Task(task.name, Jittered(*task.train), task.val) for task in TASKS]
    replay, file = learner(to.Replay(8)), tmp_path / "model"
    to.train(replay, tasks[:1]).save(file, memory=True)
    assert_same_run(to.train(replay, tasks[1:], start=file, watch=tasks[:1]), to.train(replay, tasks))
    options = {"start": file, "watch": tasks[:1], "n_jobs": 1}
    assert len(to.choose_order(replay, tasks[1:], "exhaustive", **options).rehearsals) == 2
    for watch in ([], [to.Task("a", tasks[1].train, tasks[1].val)], TASKS[:1]):
        with pytest.raises(ValueError, match="numbers of its rows"):
            to.train(replay, tasks[1:], start=file, watch=watch)


def test_a_task_that_comes_again_keeps_its_head():
    heads = learner(to.Replay(8), head="per-task")
    first = to.train(heads, TASKS[:2])
    again = to.train(heads, TASKS[:1], start=first, watch=TASKS[1:2])
    assert again.initial_accuracy.to_dict() == first.scores.iloc[-1].to_dict()
    assert again.average == again.scores.iloc[-1].mean()


def test_the_average_covers_all_that_was_taught_or_is_unknown():
    chosen, (a, b, c, general) = learner_for("regression"), tasks_for("regression", "abcd")
    first = to.train(chosen, [a, b], watch=[general])
    assert first.average == first.scores.iloc[-1][["a", "b"]].mean() == to.train(chosen, [a, b]).average
    run = to.train(chosen, [c], start=first, watch=[general, a, b])
    assert (
        list(run.scores) == ["c", "d", "a", "b"]
        and run.average == run.scores.loc["c", ["c", "a", "b"]].mean()
    )
    rise = run.scores.loc["c", "a"] - first.scores.loc["b", "a"]
    assert run.watched.loc["a", "fall"] == rise and f"by {abs(rise):.3f}" in repr(run)
    for watch in ([], [a, general]):
        blind = to.train(chosen, [c], start=first, watch=watch)
        assert math.isnan(blind.average) and "'b'" in repr(blind)
        assert all("average" not in text for text in (repr(blind), blind._repr_html_()))


def test_choosing_goes_on_from_the_start_and_a_store_tells_starts_apart(tmp_path):
    starts = [to.train(learner(to.Replay(8)), [to.Task("a", t.train, t.val)]) for t in TASKS[:2]]
    starts += [to.afresh(starts[0]), None]

    def distances(start, **options):
        plan = to.choose_order(learner(to.Replay(8)), TASKS[1:], "transfer", start=start, **options)
        return plan.distances.iloc[0, 1]

    alone = [distances(start, n_jobs=1) for start in starts]
    assert len(set(alone)) == 4
    assert [distances(start, store=tmp_path, executor=Wire()) for start in starts] == alone
    plans = [
        to.choose_order(learner_for(), TASKS[1:], "exhaustive", objective="average", start=start, n_jobs=1)
        for start in (None, to.train(learner_for(steps=60), TASKS[1:]))
    ]
    assert plans[1].predicted["average_accuracy"].min() > plans[0].predicted["average_accuracy"].max()


def test_a_damaged_or_foreign_file_is_refused(tmp_path):
    to.train(learner(to.Replay(8)), TASKS[:1]).save(good := tmp_path / "good", memory=True)
    content, tensors = good.read_bytes(), safetensors.torch.load_file(good)
    with safetensors.safe_open(good, "pt") as file:
        record = json.loads(file.metadata()["taskorder-model"])
    records = [[], "text", {}, *(record | {key: [[3]]} for key in record.keys() - {"recipe"})]
    torch.save(partial(print, "unpickled"), tmp_path / "pickle")
    contents = [
        b"",
        content[:-9],
        content.replace(b"Replay", b"Replax"),
        content[:-1] + bytes([content[-1] ^ 1]),
        (tmp_path / "pickle").read_bytes(),
    ]
    contents += [safetensors.torch.save(tensors, {"taskorder-model": json.dumps(each)}) for each in records]
    for each in [*contents, safetensors.torch.save(tensors)]:
        (tmp_path / "bad").write_bytes(each)
        with pytest.raises(ValueError, match="not a whole file"):
            to.train(learner(), TASKS, start=tmp_path / "bad")
    with pytest.raises(ValueError, match="is a folder"):
        to.train(learner(), TASKS, start=tmp_path)


ANIMALS = ["ant", "bee", "cat", "dog", "eel"]


def month(name, *animals):
    rows = [{"x": torch.eye(5)[ANIMALS.index(each)].tolist(), "label": each} for each in animals * 10]
    return to.load_tasks({name: rows})


def classifier(width=2, **settings):
    def model():
        return nn.Sequential(nn.Linear(5, 6), nn.Linear(6, width))

    return to.Learner(model, **{"steps": 30, "batch_size": 16, "lr": 0.5, "device": "cpu"} | settings)


def answers(model, classes):
    return [classes[output] for output in model(torch.eye(5)).argmax(1)]


MAY, JUNE, JULY = month("May", "cat", "eel"), month("June", "ant", "bee", "cat"), month("July", "ant", "dog")


@pytest.mark.parametrize("width", [2, 4, 7])
@pytest.mark.parametrize("settings", [{"method": to.Replay(10)} | ADAM, {"method": to.AnalyticHead()}])
def test_classes_that_come_month_by_month_keep_their_outputs(width, settings, tmp_path):
    chosen, file = classifier(width, **settings), tmp_path / "model"
    to.train(chosen, MAY).save(file, memory=True)
    to.train(chosen, JUNE, start=file).save(file, memory=True)
    run = to.train(chosen, JULY, start=file, watch=MAY + JUNE)
    assert run.classes == ("cat", "eel", "ant", "bee", "dog", None, None)[: max(width, 5)]
    run.save(file)
    assert run.average == 1 and answers(to.load_model(chosen, file), run.classes) == ANIMALS
    assert (run.initial_accuracy[["May", "June"]] == 1).all()


def test_widening_moves_no_old_output_and_ewc_holds_only_the_old_rows():
    first = to.train(classifier(method=to.EWC(1, 8)), MAY)
    still = to.train(classifier(method=to.EWC(1, 8), lr=0), JUNE, start=first)
    assert torch.equal(still.model[1].weight[:2], first.model[1].weight) and first.model[1].out_features == 2
    assert to.train(classifier(method=to.EWC(1, 8)), JUNE, start=first).scores.loc["June", "June"] == 1
    with pytest.raises(ValueError, match=r"watched task 'July' has the class 'dog'"):
        to.train(classifier(), JUNE, start=first, watch=JULY)
    with pytest.raises(ValueError, match="its own name"):
        to.train(classifier(), month("May", "ant", "bee"), start=first)


def normalised_net():
    return nn.Sequential(nn.Flatten(), nn.BatchNorm1d(5), nn.Linear(5, 6), nn.ReLU(), nn.Linear(6, 2))


@pytest.mark.parametrize("settings", [{}, {"optimizer": torch.optim.Adam}, {"method": to.EWC(1, 8)}])
def test_a_widened_head_trains_and_scores_the_same_without_the_fast_paths(settings):
    runs = []
    for fast in (True, False):
        chosen = classifier(steps=5, lr=0.05, fast=fast, **settings).replace(model=normalised_net)
        runs.append(to.train(chosen, JUNE, start=to.train(chosen, MAY), watch=MAY))
    assert runs[0].model[4].out_features == 4 and runs[0].scores.equals(runs[1].scores)
    assert_same_weights(runs[0].model, runs[1].model, 1e-4)


def test_each_head_has_its_own_classes_and_a_task_may_gain_one():
    heads = classifier(head="per-task", resize_heads=True)
    second = to.train(heads, JUNE, start=to.train(heads, MAY), watch=month("May", "eel"))
    assert second.watched.loc["May", "start"] == 1
    run = to.train(heads, month("May", "ant", "cat", "eel"), start=second)
    assert run.classes == {"May": ("cat", "eel", "ant"), "June": ("ant", "bee", "cat")}
    assert answers(run.model_for("May"), run.classes["May"])[::2] == ["ant", "cat", "eel"]


def test_one_logit_is_shared_by_new_pairs_and_refuses_a_third_class():
    first = to.train(classifier(1), MAY)
    run = to.train(classifier(1), JULY, start=first, watch=MAY)
    assert_same_run(run, to.train(classifier(1), MAY + JULY))
    assert run.classes == ("ant or cat", "dog or eel")
    with pytest.raises(ValueError, match="one logit"):
        to.train(classifier(1), month("June", "ant", "cat"), start=first)


def test_a_start_without_names_learns_them_from_its_watched_tasks(tmp_path):
    to.train(classifier(), MAY).save(file := tmp_path / "model")
    with safetensors.safe_open(file, "pt") as opened:
        record = json.loads(opened.metadata()["taskorder-model"])
    record = {key: record[key] for key in ["format", "seed", "head", "tasks", "averaged", "frozen", "extra"]}
    safetensors.torch.save_file(
        safetensors.torch.load(file.read_bytes()), file, {"taskorder-model": json.dumps(record)}
    )
    run = to.train(classifier(), JULY, start=file, watch=MAY)
    assert run.classes == ("cat", "eel", "ant", "dog") and run.average == run.scores.iloc[-1].mean()
    with pytest.raises(ValueError, match=r"with_class_names.*watch="):
        to.train(classifier(), JULY, start=file)
    told = to.train(classifier(), JULY, start=to.with_class_names(file, ["cat", "eel"]))
    assert told.classes == run.classes and math.isnan(told.average)
    assert_same_weights(told.model, run.model, 0)


def bare(name, *animals, first=0):
    inputs = torch.eye(5)[[ANIMALS.index(each) for each in animals]]
    return [to.Task(name, *[(inputs, first + torch.arange(len(animals)))] * 2)]


@pytest.mark.parametrize("width", [1, 2])
def test_the_same_classes_keep_the_outputs_that_a_start_is_said_to_have(width):
    first = to.train(classifier(width), bare("April", "eel", "cat"))
    with pytest.raises(ValueError, match="doesn't name its outputs"):
        to.train(classifier(width), MAY, start=first)
    start = to.afresh(to.with_class_names(first, ["eel", "cat"]))
    best = to.train_best(classifier(width), MAY, start=start, budget=1)
    assert best.classes == ("eel", "cat") and best.run.initial_accuracy["May"] == 1 and first.classes is None


def test_an_output_that_no_watched_task_names_is_not_taken_for_free():
    first = to.train(classifier(5), bare("May", "cat", "eel") + bare("April", "bee", "dog", first=2))
    with pytest.raises(ValueError, match="the 5 old classes"):
        to.train(classifier(5), JULY, start=first, watch=MAY)
    start = to.with_class_names(first, ["cat", "eel", "bee", "dog", None])
    run = to.train(classifier(5), JULY, start=start)
    assert run.classes == ("cat", "eel", "bee", "dog", "ant")
    assert run.model(torch.eye(5)[[0, 3]]).argmax(1).tolist() == [4, 3]
    for names in (["cat", "eel"], "cat", [0, 1], ["cat"] * 5, {"May": ["cat", "eel"]}):
        with pytest.raises(ValueError, match=r"needs 5 class names|each output once"):
            to.train(classifier(5), JULY, start=to.with_class_names(first, names))


def test_classes_may_be_said_to_share_an_output():
    first = to.train(classifier(), bare("April", "cat", "eel") + bare("May", "bee", "ant"))
    start = to.with_class_names(first, [["cat", "bee"], ["eel", "ant"]])
    run = to.train(classifier(), month("June", "ant", "bee"), start=start)
    assert run.classes == ("bee or cat", "ant or eel") and run.initial_accuracy["June"] == 1


def test_a_task_that_comes_again_needs_the_names_of_its_own_head():
    heads = classifier(head="per-task", resize_heads=True)
    first = to.train(heads, bare("May", "eel", "cat"))
    assert to.train(heads, JUNE, start=first).classes == {"June": ("ant", "bee", "cat")}
    again = month("May", "ant", "cat")
    with pytest.raises(ValueError, match="'May': names"):
        to.train(heads, again, start=first)
    run = to.train(heads, again, start=to.with_class_names(first, {"May": ["eel", "cat"]}))
    assert run.classes == {"May": ("eel", "cat", "ant")}
    for names in (["eel", "cat"], {"June": ["eel", "cat"]}):
        with pytest.raises(ValueError, match="'May'"):
            to.with_class_names(first, names)


@pytest.mark.parametrize("width", [2, 6])
def test_bare_labels_widen_the_head_or_take_a_model_that_is_built_wider(width):
    low, high = (to.Task(str(n), *[(torch.eye(5)[n : n + 2], torch.arange(n, n + 2))] * 2) for n in (0, 2))
    run = to.train(classifier(width), [high], start=to.train(classifier(2), [low]), watch=[low])
    assert run.model[1].out_features == max(width, 4)
    assert run.classes is None and run.initial_accuracy["0"] == run.scores.loc["2", "2"] == 1


@pytest.mark.xdist_group("hugging face")
@pytest.mark.parametrize("has_adapter", [False, True])
def test_a_transformers_head_widens_with_its_configuration(has_adapter, tmp_path):
    hf, peft = pytest.importorskip("transformers"), pytest.importorskip("peft")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    hf.BertModel(hf.BertConfig(vocab_size=9, **sizes)).save_pretrained(tmp_path / "base")

    def build(width=2):
        model = hf.BertForSequenceClassification.from_pretrained(tmp_path / "base", num_labels=width)
        return peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS", r=2)) if has_adapter else model

    def texts(name, *animals):
        return to.load_tasks(
            {name: [{"input_ids": [1, 2 + ANIMALS.index(a)], "label": a} for a in animals * 5]}
        )

    chosen, file = to.Learner(build, steps=2, method=to.EWC(1, 2), **ADAM), tmp_path / "model"
    first = to.train(chosen, texts("May", "cat", "eel"))
    first.save(file, memory=True)
    runs = [to.train(chosen, texts("June", "ant", "cat", "dog"), start=start) for start in (first, file)]
    assert_same_weights(runs[0].model, runs[1].model, 0)
    runs[1].save(file)
    ids = torch.tensor([[1, 3]])
    for model in (runs[0].model, to.load_model(chosen, file), to.load_model(build(4), file)):
        assert torch.equal(model(input_ids=ids).logits, runs[1].model(input_ids=ids).logits)
        assert model.config.num_labels == 4 and model(input_ids=ids, labels=torch.tensor([3])).loss > 0
    assert runs[0].model.config.id2label == dict(enumerate(["cat", "eel", "ant", "dog"]))
    assert first.model.config.num_labels == 2


class Adapted(nn.Module):
    def __init__(self):
        super().__init__()
        self.lora_A, self.lora_B = nn.Linear(4, 1, bias=False), nn.Linear(1, 4, bias=False)

    def forward(self, x):
        return self.lora_B(self.lora_A(x))


@pytest.mark.parametrize("method", [None, to.EWC(1, 2), to.RegMean()])
def test_an_average_of_adapters_goes_on(method, tmp_path):
    from taskorder.training.averaging import averaged
    from taskorder.training.run import FinalModel

    x = TASKS[0].train[0]
    tasks = [to.Task(name, *[(x, x.roll(shift, 1))] * 2) for shift, name in enumerate("abc")]
    chosen, start = to.Learner(Adapted, steps=3, problem="regression", method=method, **ADAM), None
    for rank in (2, 4):
        state = averaged(
            [to.train(chosen, tasks[:2], order, start=start)._state for order in (["a", "b"], ["b", "a"])]
        )
        start = FinalModel(None, state.model, 0, state)
        start.save(tmp_path / "model", memory=True)
        runs = [to.train(chosen, tasks[2:], start=each) for each in (start, tmp_path / "model")]
        assert_same_weights(runs[0].model, runs[1].model, 0)
        assert len(runs[1].model.lora_A.weight) == rank
