"""A class has one label wherever it has a name, and nothing else is taken for a class or a label."""

from types import SimpleNamespace

import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import ConcatDataset, Subset, TensorDataset, default_collate
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

import taskorder as to

datasets = pytest.importorskip("datasets")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")
COLOURS = {"bird": (255, 0, 0), "cat": (0, 255, 0), "dog": (0, 0, 255)}
NAMES = list(COLOURS)


def draw(root, *folders):
    for folder in folders:
        (root / folder).mkdir(parents=True)
        for index in range(5):
            Image.new("RGB", (1, 1), COLOURS.get(folder.split("/")[-1], 0)).save(
                root / folder / f"{index}.png"
            )


class Net(nn.Linear):
    def __init__(self, width=3, **config):
        super().__init__(3, width, bias=False)
        nn.init.zeros_(self.weight)
        self.config = SimpleNamespace(**config)

    def forward(self, x):
        return super().forward(x.flatten(1) if x.ndim == 4 else x)


def learner(model, **settings):
    return to.Learner(model, **{"steps": 15, "batch_size": 8, "lr": 1} | settings)


def outputs_of(model):
    "The output that the model picks for a bird, a cat and a dog."
    return model(torch.eye(3)).argmax(1).tolist()


def table(names, tagged=False):
    x = torch.eye(3)[[NAMES.index(name) for name in names]].tolist()
    labels, kind = list(range(len(names))), datasets.ClassLabel(names=names)
    if tagged:
        x, labels, kind = [[*x, x[0]]], [[*labels, -100]], datasets.Sequence(kind)
    data = datasets.Dataset.from_dict({"x": x * 4, "labels": labels * 4})
    return data.cast_column("labels", kind) if not tagged else tagged_as(data, kind)


def tagged_as(data, kind):
    info = datasets.DatasetInfo(features=datasets.Features(data.features | {"labels": kind}))
    return datasets.Dataset(data.data, info)


def by_hand(**splits):
    return [to.Task(name, split, split) for name, split in splits.items()]


def sources(root):
    draw(root, "home/cat", "home/dog", "garden/bird", "garden/cat")
    arrays = torch.eye(3).repeat(4, 1), torch.arange(12) % 3
    tables = {"home": table(["cat", "dog"]), "garden": table(["bird", "cat"])}
    return {
        "folders": lambda: to.load_tasks(root),
        "ImageFolder": lambda: by_hand(**{n: ImageFolder(root / n, ToTensor()) for n in tables}),
        "ClassLabel": lambda: by_hand(**tables),
        "dictionary": lambda: to.load_tasks(tables),
        "embedded": lambda: to.embed(nn.Flatten(), to.load_tasks(root)),
        "split": lambda: to.split_tasks((arrays, arrays), classes=[(1, 2), (0, 1)]),
    }


@pytest.mark.parametrize(
    "source", ["folders", "ImageFolder", "ClassLabel", "dictionary", "embedded", "split"]
)
def test_a_shared_class_has_one_label(source, tmp_path):
    tasks = sources(tmp_path)[source]()
    labels = [repr(task.train[1]) for task in tasks]
    for width, expected in [(3, [0, 1, 2]), (2, [0, 1, 0])][: 1 if source == "split" else 2]:
        for listed in (tasks, tasks[::-1]):
            run = to.train(learner(Net(width)), listed)
            assert (run.average, run.forgetting) == (1, 0) and outputs_of(run.model) == expected
    assert labels == [repr(task.train[1]) for task in tasks]


def test_groups_that_the_user_listed_keep_their_labels_under_a_narrow_head():
    arrays = torch.eye(3).repeat(4, 1), torch.arange(12) % 3
    tasks = to.split_tasks((arrays, arrays), classes=[(0, 1), (1, 2), (2, 0)])
    by_hand = [to.Task(task.name, task.train, task.val) for task in tasks]
    assert to.train(learner(Net(2)), tasks).scores.equals(to.train(learner(Net(2)), by_hand).scores)


def test_each_head_keeps_its_own_tasks_labels(tmp_path):
    model = nn.Sequential(nn.Flatten(), nn.Linear(3, 2))
    run = to.train(learner(model, head="per-task"), sources(tmp_path)["folders"]())
    assert outputs_of(run.model_for("home"))[1:] == outputs_of(run.model_for("garden"))[:2] == [0, 1]


def test_another_trainer_and_a_collator_see_the_matched_labels(tmp_path):
    def method(stage):
        assert all(image.argmax() == label for image, label in stage.dataset)
        stage.fit()

    run = to.train(learner(Net(), method=method, collate=default_collate), sources(tmp_path)["folders"]())
    assert outputs_of(run.model) == [0, 1, 2]


def test_a_watched_task_takes_the_labels_of_those_that_are_trained():
    trained, watched = by_hand(a=table(["dog", "cat"]), b=table(["cat", "dog"]))
    run = to.train_best(learner(Net(2)), [trained], watch=[watched], budget=2, n_jobs=1)
    assert outputs_of(run.model)[1:] == [1, 0]


def test_tags_are_matched_between_tasks_and_between_splits():
    first, second = table(["dog", "cat", "bird"], tagged=True), table(["bird", "dog"], tagged=True)
    run = to.train(learner(Net(), problem="tokens"), [to.Task("a", first, second), *by_hand(b=second)])
    assert (run.average, run.forgetting) == (1, 0) and outputs_of(run.model) == [2, 1, 0]


@pytest.mark.parametrize("head", ["shared", "per-task"])
@pytest.mark.parametrize(
    "config", [{"label2id": {"dog": 0, "bird": 1, "cat": 2}}, {"id2label": {0: "DOG", 1: "BIRD", 2: "CAT"}}]
)
def test_a_model_that_names_its_outputs_is_scored_by_them(config, head):
    model = nn.Sequential(nn.Linear(3, 3, bias=False))
    model.config = SimpleNamespace(**config)
    model[0].weight.data = torch.eye(3)[[2, 0, 1]]
    tasks = to.load_tasks({"pets": table(["cat", "dog"]), "all": table(NAMES)})
    assert (to.train(learner(model, lr=0, head=head), tasks).scores == 1).all(axis=None)


def test_a_store_tells_the_labels_apart(tmp_path):
    def stored(names):
        model = Net(2)
        model.weight.data = torch.eye(3)[1:]
        split = datasets.Dataset.from_dict({"x": torch.eye(3)[1:].tolist(), "labels": [0, 1]})
        tasks = by_hand(
            a=table(["cat", "dog"]), b=split.cast_column("labels", datasets.ClassLabel(names=names))
        )
        return to.train_orders(learner(model, lr=0), tasks, [None], store=tmp_path, n_jobs=1).accuracy[0]

    assert [stored(names).iloc[-1].mean() for names in (["cat", "dog"], ["dog", "cat"])] == [1, 0.5]


def test_labels_that_no_head_of_this_width_can_hold_are_refused(tmp_path):
    tasks = by_hand(a=table(["bird", "cat"]), b=table(["cat", "dog"]), c=table(["bird", "dog"]))
    with pytest.raises(ValueError, match="Give the model 3 outputs"):
        to.train(learner(Net(2)), tasks)
    sources(tmp_path)
    both = ConcatDataset([ImageFolder(tmp_path / name, ToTensor()) for name in ("home", "garden")])
    with pytest.raises(ValueError, match="ConcatDataset give the class 'cat'"):
        by_hand(both=both)


def test_a_head_for_every_class_needs_labels_for_every_class():
    arrays = torch.randn(16, 3), torch.arange(16) % 4
    with pytest.raises(ValueError, match="relabel=False"):
        to.train(learner(Net(4)), to.split_tasks((arrays, arrays), 2))
    run = to.train(learner(Net(3)), by_hand(a=table(["bird", "cat"]), b=table(["bird", "dog"])))
    assert outputs_of(run.model) == [0, 1, 2]


def test_a_group_listed_again_in_another_order_swaps_its_labels():
    arrays = torch.eye(3).repeat(4, 1), torch.arange(12) % 3
    assert (
        to.train(learner(Net(2)), to.split_tasks((arrays, arrays), classes=[(0, 1), (1, 0)])).forgetting == 1
    )


@pytest.mark.parametrize("collate", [None, default_collate])
def test_an_item_of_three_parts_is_refused(collate):
    data = TensorDataset(torch.eye(3), torch.ones(3).long(), torch.arange(3))
    for split in (data, Subset(data, [0, 1]), [*zip(*data.tensors, strict=True)]):
        with pytest.raises(ValueError, match="3 parts"):
            to.train(learner(Net(), collate=collate), by_hand(a=split))
    with pytest.raises(ValueError, match="3 parts"):
        to.split_tasks((data, data), 1)
    paired = learner(Net(), collate=lambda items: default_collate(items)[::2])
    assert to.train(paired, by_hand(a=data)).average == 1


@pytest.mark.parametrize("layout", ["pets/{}/{}", "{}/pets/{}"])
@pytest.mark.parametrize(
    "splits", ["Training Testing", "TRAIN dev", "train eval", "training_set test_set", "train2017 Validation"]
)
def test_the_usual_names_of_splits_are_splits(splits, layout, tmp_path):
    train, val = splits.split()
    draw(tmp_path, layout.format(train, "cat"), layout.format(train, "dog"), layout.format(val, "dog"))
    for source in (tmp_path, {"pets": {val: table(["dog"]), train: table(["cat", "dog"])}}):
        (task,) = to.load_tasks(source)
        assert (task.name, task.classes, task.n_train) == ("pets", ("cat", "dog"), 2 * task.n_val)


@pytest.mark.parametrize(
    "splits", ["train test extra", "seg_train seg_test", "val test", "train training val"]
)
def test_a_folder_that_fits_no_layout_is_refused(splits, tmp_path):
    draw(tmp_path, *(f"pets/{split}/{name}" for split in splits.split() for name in ("cat", "dog")))
    with pytest.raises(ValueError, match=r"fits no layout|classes could be"):
        to.load_tasks(tmp_path)


def test_a_class_may_have_the_name_of_a_split(tmp_path):
    draw(tmp_path, "words/train", "words/test", "words/bus")
    assert to.load_tasks(tmp_path)[0].classes == ("bus", "test", "train")


class Listed(TensorDataset):
    def __init__(self, inputs, labels, classes):
        super().__init__(inputs, labels)
        self.classes = classes


@pytest.mark.parametrize("is_on_task", [False, True])
@pytest.mark.parametrize("spell", [str, str.title])
def test_a_list_of_classes_names_the_labels_in_any_case(is_on_task, spell):
    def task(name, rows, spell):
        pair = torch.eye(3)[rows], torch.arange(len(rows))
        classes = tuple(spell(NAMES[row]) for row in rows)
        split = pair if is_on_task else Listed(*pair, classes)
        return to.Task(name, split, split, classes=classes if is_on_task else None)

    run = to.train(learner(Net()), [task("home", [1, 2], spell), task("garden", [0, 1, 2], str)])
    assert (run.forgetting, run.average) == (0, 1)
