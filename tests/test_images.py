"""Image files give the picture that a viewer shows, and none goes missing without a word."""

import io
import pickle
import shutil
import warnings
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torch import nn
from torchvision.datasets import ImageFolder
from torchvision.transforms.functional import to_tensor

import taskorder as to
from taskorder.cli.main import main

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RAMP = np.add.outer(np.linspace(0, 0.3, 32), np.linspace(0, 0.7, 48))  # no turn or flip leaves it the same
GREY = Image.fromarray((RAMP * 255).round().astype(np.uint8))
LOSSY = {"JPEG", "MPO", "WEBP", "AVIF", "BLP"}


def ramp_in(mode):
    if mode == "F":
        return Image.fromarray(RAMP.astype(np.float32))
    if mode.startswith("I"):
        kind = {"I": "<i4", "I;16B": ">u2"}.get(mode, "<u2")
        return Image.frombytes(mode, GREY.size, (RAMP * 65535).round().astype(kind).tobytes())
    if mode in ("LA", "RGBA"):  # black ink, whose ramp is in its transparency alone
        ink = Image.new(mode, GREY.size, "black")
        ink.putalpha(ImageOps.invert(GREY))
        return ink
    return (
        GREY.convert("RGB").convert(mode) if mode == "LAB" else GREY.convert(mode, dither=Image.Dither.NONE)
    )


def savable():
    "Each container and mode that Pillow writes, and reads back in that mode and size."
    suffixes = {name: suffix for suffix, name in Image.registered_extensions().items() if name in Image.OPEN}
    for name in sorted(suffixes.keys() & Image.SAVE.keys() - {"EPS", "ICO", "ICNS"}):
        for mode in Image.MODES:
            with suppress(Exception), warnings.catch_warnings(action="ignore"):
                ramp_in(mode).save(stream := io.BytesIO(), name)
                if np.asarray(back := Image.open(stream)).size and back.mode == mode:
                    yield pytest.param(name, mode, suffixes[name], id=f"{name}-{mode}")


def read(*files, **options):
    "The files' brightness, as a task that trains and validates on them gives it."
    with TemporaryDirectory() as root:
        for split in ("train", "val"):
            (folder := Path(root, "task", split, "class")).mkdir(parents=True)
            for place, file in enumerate(files):
                shutil.copy(file, folder / f"{place} {file.name}")
        (task,) = to.load_tasks(root, **options)
        return np.stack([image.mean(0).numpy() for image, _ in task.train]).squeeze()


@pytest.mark.parametrize(("container", "mode", "suffix"), list(savable()))
def test_a_ramp_survives_every_mode_and_container(container, mode, suffix, tmp_path):
    ramp_in(mode).save(file := tmp_path / f"ramp{suffix}", container)
    expected = np.asarray(GREY) >= 128 if mode == "1" else RAMP
    tolerance = 0.05 if container in LOSSY else 1e-4 if mode[0] in "IF" else 0.012
    assert read(file) == pytest.approx(expected.astype(float), abs=tolerance)
    assert read(file, transform=to_tensor) == pytest.approx(expected.astype(float), abs=tolerance)


@pytest.mark.parametrize("suffix", ["tif", "png", "jpg", "webp"])
@pytest.mark.parametrize(("tag", "stored"), [(3, np.rot90(RAMP, 2)), (5, RAMP.T), (6, np.rot90(RAMP))])
def test_a_turned_picture_is_upright(suffix, tag, stored, tmp_path):
    (tags := Image.Exif())[274] = tag
    Image.fromarray((stored * 255).round().astype(np.uint8)).save(
        turned := tmp_path / f"a.{suffix}", exif=tags
    )
    GREY.save(upright := tmp_path / "upright.png")
    assert read(turned, upright) == pytest.approx(np.stack([RAMP, RAMP]), abs=0.04)


@pytest.mark.parametrize(("mode", "suffix"), [("P", "gif"), ("P", "png"), ("L", "png"), ("I;16", "png")])
def test_a_transparent_colour_is_white(mode, suffix, tmp_path):
    ramp_in(mode).save(file := tmp_path / f"a.{suffix}", transparency=0)
    assert read(file) == pytest.approx(np.where(RAMP == 0, 1, RAMP), abs=0.004)


def test_twelve_bits_keep_their_levels(tmp_path):
    levels = np.arange(4096, dtype=np.uint16).reshape(64, 64)
    Image.fromarray(levels).save(file := tmp_path / "scan.png")
    assert read(file) * 65535 == pytest.approx(levels, abs=0.01)
    assert len(np.unique(read(file, size=32))) == 1024
    assert read(file, transform=to_tensor) * 65535 == pytest.approx(levels, abs=0.01)


def test_files_with_no_range_share_one(tmp_path):
    files = [tmp_path / "dim.tif", tmp_path / "bright.tif"]
    for file, values in zip(files, [RAMP * 100, RAMP * 255], strict=True):
        Image.fromarray(values.astype(np.float32)).save(file)
    assert read(*files) == pytest.approx(np.stack([RAMP * 100 / 255, RAMP]), abs=1e-5)
    Image.fromarray((RAMP * 4000 - 1000).round().astype(np.int32)).save(files[0])
    with pytest.raises(ValueError, match=r"pixel_range=.*\(-1000.0, 3000.0\)"):
        read(files[0])
    assert read(files[0], pixel_range=(-1000, 3000)) == pytest.approx(RAMP, abs=1e-3)
    assert read(files[1], pixel_range=(0, 510)) == pytest.approx(RAMP / 2, abs=1e-3)
    with pytest.raises(ValueError, match="pixel_range must"):
        read(files[0], pixel_range=(1, 0))
    Image.fromarray(np.full(RAMP.shape, np.nan, np.float32)).save(files[0])
    with pytest.raises(ValueError, match=r"dim\.tif.*NaN"):
        read(*files)


def test_further_pages_and_a_cut_file_are_refused(tmp_path):
    GREY.save(file := tmp_path / "stack.tif", save_all=True, append_images=[GREY])
    with pytest.raises(ValueError, match="2 frames"):
        read(file)
    GREY.save(file := tmp_path / "cut.png")
    file.write_bytes(file.read_bytes()[:60])
    with pytest.raises(ValueError, match=r"cut\.png can't be read"):
        read(file)


def add(root, *paths, image=GREY):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        image.save(root / path, Image.registered_extensions().get(Path(path).suffix.lower(), "PNG"))


def shades(split):
    return sorted(round(float(image.mean()) * 255 / 20) for image, _ in split)


def test_the_files_are_those_of_image_folder_and_of_pillow(tmp_path):
    root = tmp_path / "tasks"
    usual = ["t/a/1.JPG", "t/a/deep/er/2.png", "t/a/folder.png/3.bmp", "t/b/4.webp", "t/b/5.tiff"]
    rare = [f"t/a/7.{suffix}" for suffix in ("jfif", "avif", "jp2", "tga", "pbm")]
    for number, path in enumerate([*usual, "../elsewhere/6.pgm", *rare]):  # each file has its own shade
        (root / "t").mkdir(parents=True, exist_ok=True)
        add(root, path, image=Image.new("L", (8, 8), 20 * number))
    (root / "t/b/linked").symlink_to(tmp_path / "elsewhere")
    (root / "t/b/labels.csv").write_text("file,label")
    assert shades(ImageFolder(root / "t", to_tensor)) == list(range(6))
    (root / "t/a/loop").symlink_to(root / "t")
    (task,) = to.load_tasks(root)
    assert shades([*task.train, *task.val]) == list(range(11))


def test_every_other_image_is_counted(tmp_path):
    add(tmp_path, *(f"{split}/t/{name}/1.png" for split in ("train", "val", "test") for name in "ab"))
    to.load_tasks(tmp_path)
    add(tmp_path, "train/t/a/.hidden.png", "train/t/a/no_suffix", "train/t/loose.png", "val/other/a/1.png")
    (tmp_path / "train/t/a/phone.heic").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.warns(match=r"^5 image\(s\)"):
        to.load_tasks(tmp_path)


def test_large_photos_are_told_to_shrink(tmp_path, capsys):
    add(
        tmp_path,
        *(f"{t}/{c}/{i}.jpg" for t in "ab" for c in "01" for i in "12"),
        image=Image.new("RGB", (1600, 1200)),
    )
    with pytest.warns(match="1600×1200.*Give a size"):
        to.load_tasks(tmp_path)
    assert to.load_tasks(tmp_path, size=8)[0].train[0][0].shape == (3, 8, 8)
    with warnings.catch_warnings(action="ignore"):
        assert main(["order", str(tmp_path)]) == 2
    assert "--size 64" in capsys.readouterr().err


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_bytes_stay_bytes_and_train_as_their_floats(dtype, tmp_path):
    images, labels = (
        np.random.default_rng(0).integers(256, size=(80, 6, 6, 3), dtype=np.uint8),
        np.arange(80) % 4,
    )
    tasks, as_floats = (to.split_tasks([(x, labels)] * 2, 2) for x in (images, images.astype("f4") / 255))
    learner = to.Learner(nn.Sequential(nn.Flatten(), nn.Linear(108, 2, dtype=dtype)), steps=3, lr=0.1)
    trained, expected = (to.train(learner, each).model[1].weight for each in (tasks, as_floats))
    assert torch.equal(trained, expected)
    for each in (tasks, as_floats):
        to.train_orders(learner, each, [[task.name for task in tasks]], store=tmp_path)
    assert len(to.read_store(tmp_path)) == 1
    assert len(pickle.dumps(tasks)) < len(pickle.dumps(as_floats)) / 2

    for task in (tasks[0], as_floats[0]):
        task.train[0].sub_(0.5)
    changed = [to.train(learner, each).model[1].weight for each in (tasks, as_floats)]
    assert torch.equal(*changed) and not torch.equal(changed[0], trained)
