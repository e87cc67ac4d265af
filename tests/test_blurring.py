"""`blur_tasks` on every form of data, with the examples traced by values that only they have."""

import pickle
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image
from tiny import Wire
from torch import nn
from torch.utils.data import Subset, TensorDataset, default_collate

import taskorder as to


def arrays(number, size=24):
    """Row r of task t is the input (t, r), with a label that depends on both."""
    rows = np.arange(size)
    return np.stack([np.full(size, number), rows], axis=1).astype(np.float32), (rows + number) % 2


def hugging_face(x, y):
    return pytest.importorskip("datasets").Dataset.from_dict({"x": x, "label": y})


FORMS = {
    "arrays": lambda x, y: (x, y),
    "tensors": lambda x, y: (torch.tensor(x), torch.tensor(y)),
    "dictionary": lambda x, y: {"x": x, "labels": y},
    "dictionary of inputs": lambda x, y: ({"x": x}, y),
    "TensorDataset": lambda x, y: TensorDataset(torch.tensor(x), torch.tensor(y)),
    "Dataset": lambda x, y: Subset(list(zip(x, y, strict=True)), range(len(y))),
    "dictionary items": lambda x, y: [{"x": a, "labels": b} for a, b in zip(x, y, strict=True)],
    "Hugging Face": hugging_face,
}


def tasks_of(*forms, sizes=(24, 24, 24)):
    forms = [FORMS[form] for form in (forms * len(sizes))[: len(sizes)]]
    return [
        to.Task(f"t{number}", form(*arrays(number, size)), form(*arrays(number, 4)))
        for number, (form, size) in enumerate(zip(forms, sizes, strict=True))
    ]


def as_tensors(value):
    """The inputs and labels of an item or of a split in memory."""
    inputs, labels = (value, value.get("labels", value.get("label"))) if isinstance(value, dict) else value
    return torch.as_tensor(inputs["x"] if isinstance(inputs, dict) else inputs), torch.as_tensor(labels)


def batch(task):
    if isinstance(task.train, tuple | dict):
        return as_tensors(task.train)
    return default_collate([as_tensors(item) for item in task.train])


def traced(task):
    """The task and the row that each training example came from."""
    inputs, labels = batch(task)
    found = [tuple(row) for row in inputs.long().tolist()]
    assert labels.tolist() == [sum(row) % 2 for row in found]
    return found


def owners(task):
    return Counter(owner for owner, _ in traced(task))


def learner(**settings):
    return to.Learner(lambda: nn.Linear(2, 2), steps=4, batch_size=8, lr=0.05, **settings)


@pytest.mark.parametrize(
    "forms",
    [*[(form,) for form in FORMS], ("arrays", "Dataset"), ("dictionary", "Hugging Face")],
    ids=str,
)
def test_every_form_gives_the_same_examples_and_the_same_run(forms):
    tasks = tasks_of(*forms)
    before = [*map(traced, tasks)]
    blurred, expected = to.blur_tasks(tasks, 0.25), to.blur_tasks(tasks_of("arrays"), 0.25)
    assert [*map(traced, blurred)] == [*map(traced, expected)]
    assert owners(blurred[1]) == {0: 3, 1: 18, 2: 3}
    assert [*map(traced, tasks)] == before
    assert all(new.val is old.val and new.name == old.name for new, old in zip(blurred, tasks, strict=True))
    weights = [to.train(learner(), each).model.weight for each in (blurred, expected)]
    assert torch.equal(*weights)


@pytest.mark.parametrize("share", [0.05, 0.3, 0.75, 1])
def test_tasks_of_one_size_swap_examples(share):
    tasks = tasks_of("arrays", sizes=[23] * 4)
    blurred = to.blur_tasks(tasks, share)
    assert sorted(row for task in blurred for row in traced(task)) == [
        row for t in tasks for row in traced(t)
    ]
    for number, task in enumerate(blurred):
        foreign = [owners(task)[other] for other in range(4) if other != number]
        assert sum(foreign) == round(23 * share) and max(foreign) - min(foreign) <= 1


def test_a_small_task_repeats_examples_only_once_all_are_dealt():
    large, small = to.blur_tasks(tasks_of("arrays", sizes=[100, 10]), 0.3)
    assert owners(large) == {0: 70, 1: 30} and owners(small) == {0: 3, 1: 7}
    assert Counter(row for owner, row in traced(large) if owner == 1) == dict.fromkeys(range(10), 3)


def test_only_the_seed_and_the_names_decide_and_nothing_global_is_touched():
    tasks = tasks_of("Dataset")
    states = torch.get_rng_state(), np.random.get_state()[1].copy()
    first = traced(to.blur_tasks(tasks, 0.3)[0])
    assert torch.equal(states[0], torch.get_rng_state()) and (states[1] == np.random.get_state()[1]).all()
    assert traced(to.blur_tasks(reversed(tasks), 0.3)[2]) == first
    assert set(traced(to.blur_tasks(tasks, 0.3, seed=1)[0])) != set(first)
    assert to.blur_tasks(tasks, 0) == tasks


def test_a_blurred_dataset_can_be_iterated_cut_and_blurred_again():
    blurred = to.blur_tasks(tasks_of("Hugging Face"), 0.5)
    assert [tuple(item["x"]) for item in blurred[0].train] == traced(blurred[0])
    (cut,) = to.load_tasks({"cut": blurred[0].train}, val_fraction=0.25)
    assert sorted(tuple(item["x"]) for item in [*cut.train, *cut.val]) == sorted(traced(blurred[0]))
    assert len({row for task in to.blur_tasks(blurred, 0.5) for row in traced(task)}) == 72


@pytest.mark.parametrize("form", ["arrays", "Hugging Face"])
def test_workers_and_stores(form, tmp_path):
    def weights_sum(outputs, _):
        return float(outputs.sum())

    def scores(share=0.25, seed=0, **options):
        tasks = to.blur_tasks(tasks_of(form), share, seed=seed)
        orders = [["t0", "t1", "t2"], ["t2", "t1", "t0"]]
        return list(to.train_orders(learner(metric=weights_sum), tasks, orders, **options).forgetting)

    expected = scores(n_jobs=1)
    assert scores(executor=Wire(), store=tmp_path) == expected
    assert scores(0.5, n_jobs=1, store=tmp_path) != expected != scores(seed=1, n_jobs=1, store=tmp_path)
    assert scores(n_jobs=1, store=tmp_path) == expected and len(to.read_store(tmp_path)) == 3 * 2


def save_folder(root, **classes):
    """Each class has a shade of its own."""
    for task, names in classes.items():
        for name in names:
            (root / task / name).mkdir(parents=True)
            for index in range(5):
                Image.new("L", (4, 4), 50 * "abcd".index(name)).save(root / task / name / f"{index}.png")


def jitter(image):
    return torch.tensor(np.asarray(image))[None, :, :, 0] / 255 + torch.rand(()) / 100


def test_image_folders_keep_their_labels_and_their_augmentation(tmp_path):
    save_folder(tmp_path / "images", first="ab", second="cd")
    tasks = to.load_tasks(
        tmp_path / "images", relabel=False, transform=jitter, val_transform=lambda image: image.convert("L")
    )
    blurred = to.blur_tasks(tasks, 0.5)
    images, labels = batch(blurred[0])
    assert (images[:, 0, 0, 0] * 255 / 50).round().tolist() == labels.tolist() and (labels >= 2).sum() == 4
    assert not torch.equal(batch(blurred[0])[0], images) and blurred[0].classes == ("a", "b")
    model = to.Learner(lambda: nn.Sequential(nn.Flatten(), nn.Linear(16, 4)), steps=2)
    assert (
        len(to.train_orders(model, blurred, [["first", "second"]], n_jobs=1, store=tmp_path / "store")) == 1
    )


def test_relabelled_classes_are_warned_of_or_refused(tmp_path):
    save_folder(tmp_path / "apart", first="ab", second="cd")
    with pytest.warns(UserWarning, match="Label 0 is 'a' in task 'first' but 'c'") as caught:
        blurred = to.blur_tasks(to.load_tasks(tmp_path / "apart"), 0.5)
    assert caught[0].filename == __file__
    assert torch.equal(batch(pickle.loads(pickle.dumps(blurred[0])))[0], batch(blurred[0])[0])
    save_folder(tmp_path / "overlapping", first="ab", second="bc")
    with pytest.raises(ValueError, match=r"'b' is label 1 in one and 0 in the other.*relabel=False"):
        to.blur_tasks(to.load_tasks(tmp_path / "overlapping"), 0.5)


@pytest.mark.filterwarnings("error")
def test_listed_classes_are_warned_of_only_if_they_share_labels(tmp_path):
    split = np.zeros((16, 3), np.float32), np.arange(16) % 4
    save_folder(tmp_path, first="ab", second="cd")

    def made(relabel):
        yield to.embed(nn.Flatten(), to.load_tasks(tmp_path, relabel=relabel))
        for data in (split, FORMS["Dataset"](*split)):
            for classes in ([(1, 0), (2, 3)], [(1, 0), (1, 2)]):
                yield to.split_tasks((data, data), classes=classes, relabel=relabel)

    for tasks in made(relabel=True):
        with pytest.warns(UserWarning, match="makes them one class.*relabel=False"):
            to.blur_tasks(tasks, 0.5)
    for tasks in made(relabel=False):
        to.blur_tasks(to.blur_tasks(tasks, 0.5), 0.5)


def test_images_held_as_bytes_stay_bytes_and_mix_with_floats():
    split = np.full((40, 16, 16), 255, np.uint8), np.arange(40) % 4
    tasks = to.split_tasks((split, split), 2, relabel=False)
    blurred = to.blur_tasks(tasks, 0.5)
    assert all(len(pickle.dumps(task.train)) < 2 * 20 * 16 * 16 for task in tasks + blurred)
    floats = torch.ones(20, 1, 16, 16), torch.zeros(20, dtype=torch.long)
    for other in (floats, list(zip(*floats, strict=True))):
        mixed = to.blur_tasks([tasks[0], to.Task("floats", other, other)], 0.5)
        assert all((batch(task)[0] == 1).all() for task in [*mixed, *blurred])


def test_texts_of_many_lengths_mix_whatever_their_raw_columns():
    def texts(number, column):
        items = [
            {"ids": [number] * (1 + row % 3 + number), "label": number, column: "a b"} for row in range(9)
        ]
        return to.Task(column, items, items)

    blurred = to.blur_tasks([texts(0, "review"), texts(1, "question")], 1 / 3)
    assert Counter((item["ids"][0], item["label"]) for item in blurred[0].train) == {(0, 0): 6, (1, 1): 3}


def test_a_collate_function_finds_the_label_under_one_key():
    def keys(*forms):
        return {tuple(item) for item in to.blur_tasks(tasks_of(*forms), 0.5)[0].train}

    assert keys("Hugging Face") == {("x", "label")}
    assert keys("Hugging Face", "dictionary of inputs", "dictionary items") == {("x", "labels")}


def test_whole_and_fractional_targets_mix_without_rounding():
    x, y = arrays(0)
    tasks = [to.Task("whole", (x, y), (x, y)), to.Task("halves", (x, y * 0 + 0.5), (x, y))]
    assert (batch(to.blur_tasks(tasks, 0.25)[0])[1] == 0.5).sum() == 6


X, Y = arrays(1)


@pytest.mark.parametrize("form", ["arrays", "Dataset"])
@pytest.mark.parametrize(
    ("x", "y", "cause"),
    [
        (X[:, :1], Y, r"input has shape \(2,\) against \(1,\)"),
        (X.astype(np.uint8), Y, "input holds floats against bytes"),
        (X.astype(int), Y, "input holds floats against integers"),
        (X, np.eye(2)[Y], r"label has shape \(\) against \(2,\)"),
    ],
)
def test_examples_of_another_form_are_refused(form, x, y, cause):
    odd = to.Task("odd", FORMS[form](x, y), (X, Y))
    with pytest.raises(ValueError, match=f"'t0' and 'odd' can't be mixed: the {cause}"):
        to.blur_tasks([*tasks_of(form), odd], 0.1)


@pytest.mark.parametrize(
    ("split", "cause"),
    [
        ((X, Y), "different parts"),
        ({"z": X, "labels": Y}, "column z"),
        ([{"x": x} for x in X], "different parts"),
        ([{"x": x, "labels": "cat"} for x in X], "numbers against text"),
    ],
)
def test_other_columns_are_refused(split, cause):
    with pytest.raises(ValueError, match=cause):
        to.blur_tasks([*tasks_of("dictionary"), to.Task("odd", split, split)], 0.1)


def test_bad_arguments():
    tasks = tasks_of("arrays")
    for share in (-0.1, 10, float("nan"), "0.1", True, None):
        with pytest.raises(ValueError, match="share must"):
            to.blur_tasks(tasks, share)
    for given, seed, cause in [(tasks[:1], 0, "two tasks"), (tasks * 2, 0, "named"), (tasks, -1, "seed")]:
        with pytest.raises(ValueError, match=cause):
            to.blur_tasks(given, 0.1, seed=seed)
    with pytest.warns(UserWarning, match="less than one example of 't0'"):
        to.blur_tasks(tasks, 0.01)
