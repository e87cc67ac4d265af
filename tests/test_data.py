"""The torchvision route, on small files in the data sets' real formats, with no network."""

import gzip
import hashlib
import pickle
import struct
import urllib.error
import urllib.request
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import Subset
from torchvision import datasets, transforms
from torchvision.transforms import v2

import taskorder as to

LABELS = np.arange(20, dtype=np.uint8) % 10


@pytest.fixture
def folder(tmp_path, monkeypatch):
    def offline(*_, **__):
        raise urllib.error.URLError("no network")

    monkeypatch.setattr(urllib.request, "urlopen", offline)
    monkeypatch.setenv("TASKORDER_DATA", str(tmp_path))
    return tmp_path


def images(*shape):
    return np.random.default_rng(0).integers(0, 256, (20, *shape), dtype=np.uint8)


def idx_files():
    for split, rows in [("train", slice(None)), ("t10k", slice(10))]:
        for name, array in [("images-idx3", images(28, 28)[rows]), ("labels-idx1", LABELS[rows])]:
            yield (
                f"{split}-{name}-ubyte",
                struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes(),
            )


@pytest.mark.parametrize(
    ("name", "subfolder", "task_name"),
    [("mnist", "MNIST", "9 vs 2"), ("Fashion_MNIST", "FashionMNIST", "Ankle boot vs Pullover")],
)
def test_idx_files(name, subfolder, task_name, folder):
    (raw := folder / subfolder / "raw").mkdir(parents=True)
    for file, content in idx_files():
        (raw / file).write_bytes(content)
    (task,) = to.split_tasks(name, classes=[(9, 2)])
    assert (task.name, task.n_train, task.n_val) == (task_name, 4, 2)
    assert torch.equal(task.val[0][:, 0], torch.tensor(images(28, 28)[[2, 9]]) / 255)


def test_a_download_is_unpacked(folder, monkeypatch):
    archives = {f"{file}.gz": gzip.compress(content) for file, content in idx_files()}

    def serve(url, path, *_, **__):
        with open(path, "wb") as file:  # noqa: PTH123
            file.write(archives[url.rpartition("/")[2]])

    monkeypatch.setattr(
        datasets.MNIST,
        "resources",
        [(file, hashlib.md5(data).hexdigest()) for file, data in archives.items()],
    )
    monkeypatch.setattr(datasets.utils, "_get_redirect_url", lambda url, **_: url)
    monkeypatch.setattr(datasets.utils, "_urlretrieve", serve)
    assert to.split_tasks("mnist", 5, size=16)[0].train[0].shape == (4, 1, 16, 16)


@pytest.mark.parametrize(
    ("name", "kind", "key"),
    [("cifar10", datasets.CIFAR10, "labels"), ("cifar100", datasets.CIFAR100, "fine_labels")],
)
def test_cifar_batches(name, kind, key, folder, monkeypatch):
    (base := folder / kind.base_folder).mkdir()

    def write(file, content):
        (base / file).write_bytes(pickle.dumps(content, protocol=2))
        return hashlib.md5((base / file).read_bytes()).hexdigest()

    batch = {"data": images(3, 32, 32).reshape(20, -1), key: LABELS.tolist()}
    lists = {
        name: [[file, write(file, batch)] for file, _ in getattr(kind, name)]
        for name in ("train_list", "test_list")
    }
    meta = kind.meta | {"md5": write(kind.meta["filename"], {kind.meta["key"]: list("abcdefghij")})}
    with pytest.raises(OSError, match="by hand"):  # pickles without the published checksums stay closed
        to.split_tasks(name)

    for attribute, value in (lists | {"meta": meta}).items():
        monkeypatch.setattr(kind, attribute, value)
    (task,) = to.split_tasks(name, classes=[("j", 2)])
    assert task.name == "j vs c" and task.val[1].tolist() == [1, 0, 1, 0]
    assert torch.equal(task.val[0][1], torch.tensor(images(3, 32, 32)[9]) / 255)


def test_a_failed_download_says_where_to_put_the_files(folder):
    with pytest.raises(OSError, match="by hand") as caught:
        to.split_tasks("mnist")
    assert str(folder / "MNIST" / "raw") in str(caught.value) and "mnist.npz" in str(caught.value)


def test_an_npz_comes_first_and_has_a_size_limit(folder):
    np.savez_compressed(
        folder / "mnist.npz", train_x=images(4, 4), train_y=LABELS, test_x=images(4, 4), test_y=LABELS
    )
    assert to.split_tasks("mnist")[0].train[0].shape == (4, 1, 4, 4)
    with zipfile.ZipFile(folder / "mnist.npz", "w") as archive:
        archive.writestr("train_x.npy", b"")
        archive.infolist()[0].file_size = 9 * 10**9  # what the archive's directory will say
    with pytest.raises(ValueError, match="over the limit"):
        to.split_tasks("mnist")


def test_the_main_job_on_real_mnist(data_file):
    data_file("mnist.npz")
    tasks, learner = to.split_tasks("mnist", 5, size=16), to.Learner(to.relu_net)
    run = to.train(learner, tasks, to.choose_order(learner, tasks, "curvature").order)
    assert run.examples.sum().tolist() == [60_000, 10_000]
    assert np.diag(run.accuracy).min() > 0.85 and run.forgetting > 0.05


def save_images(root, classes, count=1, grow=0):
    """Images whose colour shows their class: a is red, b is green and c is blue."""
    for name in classes:
        (root / name).mkdir(parents=True)
        for index in range(count):
            colour = tuple((255 - index) * (name == each) for each in "abc")
            Image.new("RGB", (4 + grow * index, 4), colour).save(root / name / f"{index}.png")
    return datasets.ImageFolder(root, transforms.ToTensor())


def colours_and_labels(split):
    return [(int(image[:, 0, 0].argmax()), label) for image, label in split]


def test_two_image_folders_are_matched_by_name(tmp_path):
    train, val = save_images(tmp_path / "train", "abc"), save_images(tmp_path / "val", "bc")
    assert colours_and_labels(to.Task("t", train, val).val) == [(1, 1), (2, 2)]
    assert colours_and_labels(to.Task("t", Subset(train, [0, 2]), Subset(val, [1])).val) == [(2, 2)]
    assert colours_and_labels(to.Task("t", val, Subset(train, [2])).val) == [(2, 1)]
    assert colours_and_labels(to.split_tasks((train, val), classes=[(2, 1)])[0].val) == [(1, 1), (2, 0)]
    assert colours_and_labels(val) == [(1, 0), (2, 1)] and to.Task("t", train, train).val is train
    with pytest.raises(ValueError, match="validates on the class 'a'"):
        to.Task("t", val, train)
    val.target_transform = lambda label: label + 1  # the user's own repair
    assert to.Task("t", train, val).val is val


@pytest.mark.parametrize(
    "steps",
    [
        [transforms.Resize((3, 3)), transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.2] * 3)],
        [v2.ToImage(), v2.Resize((3, 3)), v2.ToDtype(torch.float32, scale=True)],
    ],
)
def test_a_transform_gives_what_image_folder_gives(tmp_path, steps):
    for split in ("train", "val"):
        save_images(tmp_path / "t" / split, "ab", count=2, grow=1)
        Image.new("L", (5, 7), 90).save(tmp_path / "t" / split / "a" / "grey.png")
    transform = transforms.Compose(steps)
    (task,) = to.load_tasks(tmp_path, transform=transform)
    for split in ("train", "val"):
        expected = datasets.ImageFolder(tmp_path / "t" / split, transform)
        torch.testing.assert_close(list(getattr(task, split)), list(expected))
    assert type(task.val[0][0]) is torch.Tensor


def test_held_out_images_are_not_augmented(tmp_path):
    save_images(tmp_path / "t", "ab", count=5)
    rarely = v2.RandomInvert(p=0.001)
    with pytest.raises(ValueError, match=r"is random.*val_transform="):
        to.load_tasks(tmp_path, transform=rarely)
    (task,) = to.load_tasks(tmp_path, transform=v2.RandomInvert(p=1), val_transform=transforms.ToTensor())
    (plain,) = to.load_tasks(tmp_path)
    torch.testing.assert_close(list(task.val), list(plain.val))
    torch.testing.assert_close(task.train[0][0], 1 - plain.train[0][0])


def test_the_store_tells_transforms_apart(tmp_path):
    save_images(tmp_path / "images/t", "ab", count=3)
    learner = to.Learner(lambda: to.relu_net(n_inputs=48), steps=1)

    def stored(transform, val_transform=None):
        options = {"transform": transform, "val_transform": val_transform or v2.Identity()}
        tasks = to.load_tasks(tmp_path / "images", **options)
        to.train_orders(learner, tasks, [None], store=tmp_path / "store", n_jobs=1)
        return len(to.read_store(tmp_path / "store"))

    # So rare that one reading of the data shows no difference.
    rare = [kind.RandomInvert(p) for kind in (transforms, v2) for p in (1e-6, 2e-6)]
    counts = [*map(stored, [None, v2.Grayscale(3), *rare]), stored(None, v2.Grayscale(3))]
    assert counts == [1, 2, 3, 4, 5, 6, 7] and stored(v2.RandomInvert(2e-6)) == 7


def test_a_dataset_of_images_of_many_sizes_is_resized(tmp_path):
    data = save_images(tmp_path, "ab", count=2, grow=1)
    (task,) = to.split_tasks((data, data), classes=[(1, 0)], size=3)
    assert colours_and_labels(task.train) == [(0, 1), (0, 1), (1, 0), (1, 0)]
    assert {image.shape for image, _ in task.val} == {(3, 3, 3)}


@pytest.mark.parametrize(
    "options, cause", [({"size": 0}, "size must be"), ({"transform": [v2.ToImage()]}, "Compose")]
)
def test_bad_image_options_are_refused(tmp_path, options, cause):
    save_images(tmp_path / "t", "ab", count=2)
    with pytest.raises(ValueError, match=cause):
        to.load_tasks(tmp_path, **options)
    with pytest.raises(ValueError, match="is for image folders"):
        to.load_tasks({"t": []}, **options)
