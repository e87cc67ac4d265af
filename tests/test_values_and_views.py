"""A model gets the values that the data holds, in a new view for each step and in none for a score."""

import random
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F
from torch.utils.data import Dataset, default_collate
from torchvision import transforms
from torchvision.transforms import v2

import taskorder as to

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
LABELS = np.arange(12) % 2


def served(task):
    return to.embed(nn.Flatten(), [task])[0].train[0].numpy()


@pytest.mark.parametrize("form", [lambda x: (x, LABELS), lambda x: [*zip(x, LABELS, strict=True)]])
@pytest.mark.parametrize(
    ("shape", "top", "scale"),
    [
        ((6,), 2, 1),
        ((6,), 256, 1),
        ((5, 4), 2, 1),
        ((5, 5), 256, 255),
        ((3, 5, 2), 256, 255),
        ((50, 2), 9, 1),
    ],
)
def test_only_images_are_scaled(form, shape, top, scale):
    values = np.random.default_rng(0).integers(top, size=(12, *shape), dtype=np.uint8)
    split, expected = form(values), values.reshape(12, -1) / scale
    for task in (to.Task("a", split, split), *to.split_tasks((split, split), 1)):
        assert served(task) == pytest.approx(expected)
        model = nn.Sequential(nn.Flatten(), nn.Linear(expected.shape[1], 2))
        score = to.Metric("sum", lambda outputs, _: outputs.sum(), higher_is_better=True)
        run = to.train(to.Learner(model, steps=1, lr=0, metric=score), [task])
        assert run.average == pytest.approx(model(torch.tensor(expected).float()).sum().item(), rel=1e-4)


@pytest.mark.parametrize("form", [lambda x: (x, LABELS), lambda x: [*zip(x, LABELS, strict=True)]])
@pytest.mark.parametrize(
    ("shape", "top"), [((50, 20), 9), ((50, 20), 256), ((20, 20), 100), ((1, 50, 20), 256), ((7, 7, 3), 11)]
)
def test_bytes_that_could_be_counts_are_refused_with_both_remedies(form, shape, top):
    values = np.random.default_rng(0).integers(top, size=(12, *shape), dtype=np.uint8)
    task = to.Task("a", form(values), form(values))
    learner = to.Learner(nn.Sequential(nn.Flatten(), nn.Linear(values[0].size, 2)), steps=1)
    for call in (lambda: to.train(learner, [task]), lambda: to.split_tasks((task.train, task.val), 1)):
        with pytest.raises(ValueError, match="pixels or counts"):
            call()
    for floats in (values.astype("float32"), values.astype("float32") / 255):
        assert (served(to.Task("a", form(floats), form(floats))) == floats.reshape(12, -1)).all()


def test_an_oblong_grey_picture_is_an_image_and_so_is_a_dark_task_beside_it():
    noise = np.random.default_rng(0).integers(256, size=(12, 6, 4), dtype=np.uint8)
    pictures = np.stack([np.asarray(Image.fromarray(each).resize((20, 50))) for each in noise])
    splits = {"dark": pictures // 20, "bright": pictures}
    tasks = [to.Task(name, (x, LABELS), (x, LABELS)) for name, x in splits.items()]
    for task in to.embed(nn.Flatten(), tasks):
        assert task.train[0].numpy() == pytest.approx(splits[task.name].reshape(12, -1) / 255)


def save_deep(root, levels):
    "A task of 16-bit PNG files, grey or RGB, which are written by the format's own rules."

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", 4, 4, 16, 2 if levels.ndim == 3 else 0, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in levels))
    content = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    for path in ("a/1", "a/2", "b/1", "b/2"):
        (root / "t" / path).parent.mkdir(parents=True, exist_ok=True)
        (root / "t" / f"{path}.png").write_bytes(content)


@pytest.mark.parametrize("shape", [(4, 4), (4, 4, 3)])
@pytest.mark.parametrize(
    "steps",
    [
        [transforms.CenterCrop(2), transforms.ToTensor()],
        [transforms.PILToTensor(), transforms.CenterCrop(2), transforms.ConvertImageDtype(torch.float32)],
        [
            v2.ToImage(),
            v2.ToDtype(torch.uint8, scale=True),
            v2.CenterCrop(2),
            v2.ToDtype(torch.float32, scale=True),
        ],
    ],
)
def test_sixteen_bits_survive_a_transform(steps, shape, tmp_path):
    save_deep(tmp_path, levels := 30_000 + np.arange(np.prod(shape)).reshape(shape))
    expected = np.broadcast_to(np.atleast_3d(levels).transpose(2, 0, 1), (3, 4, 4))
    transform = v2.Compose(
        [*steps, transforms.Normalize([0.5] * 3, [0.5] * 3), lambda x: (x + 1) * 65535 / 2]
    )
    image = to.load_tasks(tmp_path, transform=transform)[0].train[0][0]
    assert image.numpy() == pytest.approx(expected[:, 1:3, 1:3], abs=0.05)
    assert to.load_tasks(tmp_path)[0].val[0][0][-1].numpy() * 65535 == pytest.approx(expected[-1], abs=0.05)


@pytest.mark.parametrize("options", [{}, {"byteorder": ">"}, {"compression": "zlib"}, {"rowsperstrip": 1}])
def test_a_tiff_of_sixteen_bit_colour_keeps_its_levels(options, tmp_path):
    tifffile = pytest.importorskip("tifffile")
    levels = np.random.default_rng(0).integers(65536, size=(4, 5, 3), dtype=np.uint16)
    (tmp_path / "t/a").mkdir(parents=True)
    for name in "12":
        tifffile.imwrite(tmp_path / f"t/a/{name}.tif", levels, **options)
    image = to.load_tasks(tmp_path)[0].train[0][0]
    assert image.permute(1, 2, 0).numpy() * 65535 == pytest.approx(levels, abs=0.05)


def test_what_would_lose_depth_or_frames_is_refused(tmp_path):
    save_deep(tmp_path, np.zeros((4, 4)))
    with pytest.raises(ValueError, match="expects bytes"):
        to.load_tasks(tmp_path, transform=lambda image: np.array(image.convert("RGB")))
    (deep := tmp_path / "t/a/3.ppm").write_bytes(b"P6 4 4 65535 " + bytes(96))
    with pytest.raises(ValueError, match="would be cut to 8"):
        to.load_tasks(tmp_path)
    deep.unlink()
    frames = [Image.new("L", (4, 4), shade) for shade in (0, 90, 200)]
    frames[0].save(tmp_path / "t/a/3.gif", save_all=True, append_images=frames[1:])
    with pytest.raises(ValueError, match="3 frames"):
        to.load_tasks(tmp_path)


class Noisy(Dataset):
    "An input is the task's number, the row, and a draw."

    def __init__(self, draw, task=0):
        self.draw, self.task = draw, task

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return torch.tensor([self.task, index, float(self.draw())]), index % 2


FIXED = Noisy(float)
LINEAR = to.Learner(nn.Linear(3, 2), steps=5, batch_size=4)


@pytest.mark.parametrize(
    "draw", [random.random, np.random.rand, lambda: torch.rand(()) < 0.05, random.Random(0).random]
)
def test_random_validation_data_is_refused(draw):
    with pytest.raises(ValueError, match="val split, is read with random augmentation"):
        to.train(LINEAR, [to.Task("a", FIXED, Noisy(draw))])
    with pytest.raises(ValueError, match="embed would keep one view"):
        to.embed(nn.Flatten(), [to.Task("a", Noisy(draw), FIXED)])


def test_a_draw_that_changes_nothing_is_no_augmentation():
    idle = to.train(LINEAR, [to.Task("a", FIXED, Noisy(lambda: 0 * random.random()))])
    assert idle.scores.equals(to.train(LINEAR, [to.Task("a", FIXED, FIXED)]).scores)


def test_augmentation_that_the_seed_does_not_govern_or_that_reaches_val_is_refused():
    with pytest.raises(ValueError, match="other examples each time"):
        to.train(LINEAR, [to.Task("a", Noisy(np.random.default_rng().random), FIXED)])

    def jittering(items):
        inputs, labels = default_collate(items)
        return inputs + torch.rand(()), labels

    with pytest.raises(ValueError, match="not in collate="):
        to.train(LINEAR.replace(collate=jittering), [to.Task("a", FIXED, FIXED)])


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_search_and_embed_read_an_augmented_folder_without_augmentation(share, tmp_path):
    for path in (f"{task}/{name}/{index}.png" for task in "st" for name in "ab" for index in range(10)):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (1, 1), 51).save(tmp_path / path)
    noisy = v2.Compose([transforms.ToTensor(), lambda x: x + 1 + torch.rand(())])
    tasks = to.blur_tasks(
        to.load_tasks(tmp_path, transform=noisy, val_transform=transforms.ToTensor()), share
    )
    assert served(tasks[0]) == pytest.approx(0.2)

    class Passing(nn.Linear):
        def forward(self, x):
            return x.flatten(1) + 0 * super().forward(x.flatten(1)) + self.bias - self.bias.detach()

    largest = to.Metric("largest", lambda outputs, _: outputs.max(), higher_is_better=True)
    plan = to.choose_order(to.Learner(Passing(3, 3), steps=2, metric=largest), tasks, "exhaustive", n_jobs=1)
    assert plan.rehearsals.filter(like="average").to_numpy() == pytest.approx(0.2)


def test_replay_draws_a_new_view_of_the_examples_that_it_kept(tmp_path):
    tasks = [to.Task("augmented", Noisy(random.random), FIXED), to.Task("plain", Noisy(float, task=1), FIXED)]
    learner = LINEAR.replace(method=to.Replay(3), steps=10)
    seen = []

    def note(module, inputs):
        seen.extend(inputs[0].tolist() if module.training and inputs[0][:, 0].any() else [])

    with nn.modules.module.register_module_forward_pre_hook(note):
        run = to.train(learner, tasks)
    replayed = [(row, view) for task, row, view in seen if task == 0]
    assert len({row for row, _ in replayed}) == 3 and len(set(replayed)) == 3 * 10
    orders = [["augmented", "plain"], ["plain", "augmented"]]
    assert to.train_orders(learner, tasks, orders, store=tmp_path, n_jobs=1).accuracy[0].equals(run.accuracy)


def test_embed_computes_under_the_settings_of_training():
    def is_as_in_training(features):  # which turns the cache of autocast off
        return features * 0 + (torch.is_autocast_enabled("cpu") and not torch.is_autocast_cache_enabled())

    with torch.autocast("cpu", torch.bfloat16):
        (task,) = to.embed(nn.Flatten(), [to.Task("a", FIXED, FIXED)], output=is_as_in_training, device="cpu")
    assert (task.train[0] == 1).all() and (task.val[0] == 1).all()


@pytest.mark.parametrize("examples", [1, 8])
def test_ewc_gives_each_example_a_batch_where_batchnorm_keeps_no_statistics(examples):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4, track_running_stats=False), nn.Linear(4, 2))
    inputs, labels = torch.randn(8, 3), torch.arange(8) % 2
    losses = F.cross_entropy(model(inputs), labels, reduction="none")
    squares = torch.stack(
        [torch.autograd.grad(each, model[0].weight, retain_graph=True)[0] ** 2 for each in losses]
    )

    def checked(stage):
        to.EWC(examples=examples)(stage)
        expected = squares if examples == 1 else [squares.mean(0)]
        assert any(torch.allclose(stage.memory["0.weight"], each, atol=1e-6) for each in expected)

    task = to.Task("a", (inputs, labels), (inputs, labels))
    to.train(to.Learner(model, steps=1, lr=0, batch_size=8, method=checked), [task])
