"""Tasks from the real `datasets` package, on tiny data in memory."""

import pickle
import subprocess
import sys
from unittest import mock

import pytest
import torch
from torch import nn

import taskorder as to

datasets = pytest.importorskip("datasets")
ANIMALS = ["ant", "bee", "cat", "dog"]


def table(labels, **columns):
    """Each row keeps its first label under `was`, which no renumbering touches."""
    return datasets.Dataset.from_dict({"was": labels, "label": labels, **columns})


def encoded(labels, names):
    features = datasets.Features(was=datasets.Value("string"), label=datasets.ClassLabel(names=names))
    numbers = [names.index(label) if label in names else -1 for label in labels]
    return datasets.Dataset.from_dict({"was": labels, "label": numbers}, features=features)


def animals(*names):
    return table(list(names), x=[[float(name == each) for each in ANIMALS] for name in names])


def numbering(split):
    return {item["was"]: int(item["label"]) for item in split}


@pytest.mark.parametrize("name", ["validation", "valid", "val", "dev"])
@pytest.mark.parametrize("kind", [dict, datasets.DatasetDict])
def test_a_validation_split_is_preferred_to_the_test_split(kind, name):
    splits = kind({"test": table([0]), name: table([0, 1]), "train": table([0, 1, 1])})
    (task,) = to.load_tasks({"a": splits})
    assert task.train is splits["train"] and task.val is splits[name]


@pytest.mark.parametrize("labels", [[3, 7, 7], [0.5, -1.0, 2.0], [[1, -100], [2], [0, 0, 1]]])
def test_numbers_are_left_as_they_are(labels):
    (task,) = to.load_tasks({"a": (table(labels[:2]), table(labels[2:]))})
    assert [item["label"] for item in [*task.train, *task.val]] == labels and task.classes is None


def test_rows_are_held_out_of_data_with_no_labels():
    texts = datasets.Dataset.from_dict({"input_ids": [[row] for row in range(20)]})

    def rows(source, seed=0):
        (task,) = to.load_tasks({"a": source}, val_fraction=0.25, seed=seed)
        return [[item["input_ids"][0] for item in split] for split in (task.train, task.val)]

    train, val = rows(texts)
    assert len(val) == 5 and sorted(train + val) == list(range(20))
    assert rows(datasets.DatasetDict(train=texts)) == [train, val] != rows(texts, seed=1)


@pytest.mark.parametrize("form", [None, "torch", "numpy"])
def test_text_labels_are_numbered_and_the_callers_data_is_kept(form):
    first = table(["dog", "bee"] * 5).with_format(form)
    source = {"a": first, "b": (table(["dog", "ant", "cat"]), table(["dog"]))}
    a, b = to.load_tasks(source)
    assert (a.classes, b.classes) == (("bee", "dog"), ("ant", "cat", "dog"))
    assert numbering(a.train) == numbering(a.val) == {"bee": 0, "dog": 1} and numbering(b.val) == {"dog": 2}
    a, b = pickle.loads(pickle.dumps(to.load_tasks(source, relabel=False)))
    assert numbering(a.val) == {"bee": 1, "dog": 3} and numbering(b.train) == {"ant": 0, "cat": 2, "dog": 3}
    assert first[0]["label"] == "dog" and first.format["type"] == form


def test_class_labels_keep_their_order():
    names = ["dog", "cat", "bee", "ant"]
    whole, part = encoded(names, names), encoded(["ant", "cat"], names)
    source = {"whole": (whole, whole), "part": (part, part)}
    first, second = to.load_tasks(source)
    assert first.train is whole and first.classes == tuple(names)
    assert numbering(second.val) == {"cat": 0, "ant": 1} and second.classes == ("cat", "ant")
    assert numbering(to.load_tasks(source, relabel=False)[1].val) == {"cat": 1, "ant": 3}
    other = encoded(["emu", "cat"], ["emu", "cat"])
    tasks = to.load_tasks({"part": (part, part), "other": (other, other)}, relabel=False)
    assert [numbering(task.val) for task in tasks] == [{"ant": 0, "cat": 1}, {"cat": 1, "emu": 2}]


def test_labels_that_a_transform_makes_are_left_as_they_are():
    data = encoded(["bee", "dog"], ANIMALS).with_transform(
        lambda batch: batch | {"label": [10 * label for label in batch["label"]]}
    )
    (task,) = to.load_tasks({"a": (data, data)})
    assert numbering(task.val) == {"bee": 10, "dog": 30} and task.classes is None


@pytest.mark.parametrize(
    "data, cause",
    [
        ({"train": table([0, 1]), "test": table([-1, -1])}, "unlabelled: every label is -1"),
        ({"train": table([0.5, 4.0]), "test": table([-1.0])}, "unlabelled: every label is -1"),
        ({"train": table([0, 1]), "test": table([0]).remove_columns("label")}, "unlabelled"),
        ({"train": encoded(ANIMALS, ANIMALS), "test": encoded(["?"], ANIMALS)}, "1 of 1 .* label -1"),
        (table(["ant", None, "ant"]), "1 of 3 .* label None"),
        ({"train": table([0]), "validation_matched": table([0])}, "validation_matched.*pair"),
        ((table(["ant"]), table(["bee"])), "validates on the class 'bee'"),
        (table([["O", "PER"], ["O"]]), "lists of text"),
        (table([0, 1]).to_iterable_dataset(), "a length and indexing"),
    ],
)
def test_data_that_cannot_be_scored_is_refused(data, cause):
    with pytest.raises(ValueError, match=f"Task 'a'.*{cause}"):
        to.load_tasks({"a": data})


def test_one_dataset_dict_is_not_taken_for_tasks_named_train_and_test():
    with pytest.raises(ValueError, match="split_tasks"):
        to.load_tasks(datasets.DatasetDict(train=table([0, 1]), test=table([0, 1])))


def test_a_batch_is_read_in_one_call():
    (task,) = to.load_tasks({"a": animals(*ANIMALS * 5)})
    read = datasets.Dataset.__getitem__
    with mock.patch.object(datasets.Dataset, "__getitem__", autospec=True, side_effect=read) as spy:
        to.train(to.Learner(nn.Linear(4, 4), steps=2, batch_size=16), [task])
    assert 16 in [len(call.args[1]) for call in spy.call_args_list if isinstance(call.args[1], list)]


def test_a_task_matches_class_labels_by_name():
    train, val = (animals(*names).class_encode_column("label") for names in (ANIMALS, ["dog", "bee"]))
    task = to.Task("a", train, val)
    assert numbering(task.val) == {"bee": 1, "dog": 3} and numbering(val) == {"bee": 0, "dog": 1}
    assert to.train(to.Learner(nn.Linear(4, 4), steps=50, lr=1), [task]).average == 1
    with pytest.raises(ValueError, match="validates on the class 'ant', 'cat'"):
        to.Task("a", val, train)


@pytest.mark.parametrize("encode", [False, True])
def test_split_tasks_keeps_ragged_dictionaries_for_the_collator(encode):
    def ragged(names):
        data = table(names, ids=[[1 + ANIMALS.index(name)] * (1 + row % 3) for row, name in enumerate(names)])
        return data.class_encode_column("label") if encode else data

    def padded(items):
        ids = nn.utils.rnn.pad_sequence([torch.tensor(item["ids"]) for item in items], batch_first=True)
        return {"input": ids, "labels": [item["label"] for item in items]}

    data = datasets.DatasetDict(train=ragged(ANIMALS * 3), test=ragged(ANIMALS[1:] * 2))
    (task,) = to.split_tasks(data, classes=[("dog", "bee")])
    assert (task.name, task.classes, task.n_train, task.n_val) == ("dog vs bee", (3, 1), 6, 4)
    assert numbering(task.train) == numbering(task.val) == {"dog": 0, "bee": 1}
    (kept,) = to.split_tasks((data["train"], data["test"]), classes=[(3, 1)], relabel=False)
    assert numbering(kept.val) == {"dog": 3, "bee": 1}
    learner = to.Learner(lambda: nn.EmbeddingBag(5, 2, padding_idx=0), steps=30, lr=1, collate=padded)
    assert to.train(learner, [task]).average == 1


def test_split_tasks_takes_plain_numbers():
    data = datasets.Dataset.from_dict({"was": [5, 7, 9], "label": [5, 7, 9]})
    (task,) = to.split_tasks((data, data), classes=[(9, 5)])
    assert task.name == "9 vs 5" and numbering(task.val) == {9: 0, 5: 1}


def test_the_package_does_not_import_datasets():
    program = (
        "import sys, taskorder as to;"
        "(task,) = to.load_tasks({'a': [{'x': 0.0, 'label': name} for name in 'abab']});"
        "assert task.classes == ('a', 'b') and 'datasets' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
