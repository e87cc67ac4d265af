"""Whatever changes a run's numbers changes its key, and the same study finds its runs again."""

import random
import re
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing import get_context
from types import ModuleType
from typing import NamedTuple

import numpy as np
import pytest
import torch
from tiny import precision
from torch import nn
from torch.nn import functional as F
from torch.nn.modules.module import register_module_forward_hook
from torch.optim.optimizer import register_optimizer_step_post_hook

import taskorder as to

INPUTS = torch.randn(32, 4, generator=torch.Generator().manual_seed(0))
LOG_LOSS = to.Metric("log_loss", F.cross_entropy, higher_is_better=False)  # which shows the smallest change

SOURCE = """
def picks(module): return module.PICKED
def gives(): return config
class Net(nn.Sequential):
    slope = {slope}
    def __init__(self): super().__init__(nn.Linear(4, 6), nn.{activation}(), nn.Dropout({dropout}), nn.Linear(6, 2))
    def forward(self, x, shift={shift}): return super().forward(x + shift) * self.slope
def loss(outputs, labels):
    renamed = config.inner
    weight = config.READ * picks(config) * gives().RETURNED * renamed.NESTED * picks(renamed) * table["a"][0]
    return weight * nn.functional.cross_entropy(outputs, labels, label_smoothing={smoothing})
"""
NUMBERS = [
    "slope",
    "dropout",
    "shift",
    "smoothing",
    "READ",
    "PICKED",
    "RETURNED",
    "NESTED",
    "inner",
    "table",
    "lr",
    "scale",
]
CHOICES = dict.fromkeys(NUMBERS, (0.4, 0.6)) | {
    "activation": ("ReLU", "Tanh"),
    "steps": (2, 3),
    "batch_size": (8, 16),
    "clip": (None, 1e-4),
    "momentum": (0, 0.9),
    "method": (None, to.Replay(4)),
    "seed": (0, 1),
    "autocast": (False, True),
    "forward hook": (1, 0.5),
    "step hook": (1, 0.5),
}


@contextmanager
def ambient(chosen):
    @torch.no_grad()
    def decay(optimizer, *_, factor=chosen["step hook"]):
        optimizer.param_groups[0]["params"][0].mul_(factor)

    factor = chosen["forward hook"]
    with ExitStack() as stack:
        stack.enter_context(torch.autocast("cpu", torch.bfloat16, enabled=chosen["autocast"]))
        if factor != 1:
            stack.enter_context(
                register_module_forward_hook(lambda _module, _inputs, output: output * factor)
            )
        if chosen["step hook"] != 1:
            stack.enter_context(register_optimizer_step_post_hook(decay))
        yield


def study(chosen, **options):
    config, inner = ModuleType("settings_of_a_test"), ModuleType("inner")
    vars(config).update({name: chosen[name] for name in ("READ", "PICKED", "RETURNED")}, inner=inner)
    vars(inner).update(NESTED=chosen["NESTED"], PICKED=chosen["inner"])
    code = {"__name__": "__main__", "nn": nn, "config": config, "table": {"a": [chosen["table"]]}}
    exec(SOURCE.format(**chosen), code)
    settings = {name: chosen[name] for name in ("lr", "steps", "batch_size", "clip", "method")}
    optimizer = partial(torch.optim.SGD, momentum=chosen["momentum"])
    learner = to.Learner(
        code["Net"], loss=code["loss"], optimizer=optimizer, metric=LOG_LOSS, device="cpu", **settings
    )
    splits = [(INPUTS * chosen["scale"], (INPUTS[:, column] > 0).long()) for column in (0, 1)]
    tasks = [to.Task(name, split, split) for name, split in zip("ab", splits, strict=True)]
    with ambient(chosen):
        runs = to.train_orders(learner, tasks, [["a", "b"]], seeds=[chosen["seed"]], **options)
    return runs.log_loss[0].to_numpy().tolist()


@pytest.mark.parametrize("seed", range(3))
def test_whatever_changes_the_numbers_changes_the_key(seed, tmp_path):
    "A random walk changes one thing at a time, and the store holds all of its earlier steps."
    rng = random.Random(seed)
    picks = {name: rng.randrange(2) for name in CHOICES}
    results = []
    for changed in [None, *rng.sample(list(CHOICES), len(CHOICES))]:
        picks = {name: pick ^ (name == changed) for name, pick in picks.items()}
        chosen = {name: CHOICES[name][pick] for name, pick in picks.items()}
        results.append(study(chosen))
        assert study(chosen, store=tmp_path) == results[-1], changed
    assert len(set(map(str, results))) > len(CHOICES) / 2
    study(chosen, store=tmp_path)
    assert len(list(tmp_path.glob("runs/*"))) == len(results)


def test_workers_get_the_ambient_settings():
    plain = {name: values[0] for name, values in CHOICES.items()}
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        for name in ("autocast", "forward hook", "step hook"):
            chosen = plain | {name: CHOICES[name][1]}
            assert (
                study(chosen, executor=pool) == study(chosen) != study(plain) == study(plain, executor=pool)
            )


def stored(learner, folder, **options):
    split = INPUTS, (INPUTS[:, 0] > 0).long()
    tasks = [to.Task(name, split, split) for name in "ab"]
    to.train_orders(learner, tasks, [["a", "b"]], store=folder, **options)
    return len(list(folder.glob("runs/*")))


def test_matmul_precision_is_in_the_key_of_the_device_that_it_affects(tmp_path):
    learner = to.Learner(nn.Linear(4, 2), steps=2, device="cpu")
    assert stored(learner, tmp_path) == 1
    with precision(torch.backends.cuda.matmul, "tf32"):
        assert stored(learner, tmp_path) == 1
    with precision(torch.backends.mkldnn.matmul, "bf16"):
        assert stored(learner, tmp_path) == 2


def test_autocast_trains_as_a_plain_loop_does():
    "One autocast block around a whole loop would keep using its first cast of the weights."
    split, layer = (INPUTS, (INPUTS[:, 0] > 0).long()), nn.Linear(4, 2)
    with torch.autocast("cpu", torch.bfloat16):
        run = to.train(to.Learner(layer, steps=30, lr=1, device="cpu"), [to.Task("a", split, split)])
    optimizer = torch.optim.SGD(layer.parameters(), 1)
    for _ in range(30):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            F.cross_entropy(layer(split[0]), split[1]).backward()
        optimizer.step()
    torch.testing.assert_close(run.model.weight, layer.weight, atol=0.05, rtol=0)


def test_a_module_that_a_function_imports_and_hands_on_counts_whole(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "settings", settings := ModuleType("settings"))

    def function():
        import settings

        return str(settings)

    learner = to.Learner(partial(Holding, function), steps=1)
    assert stored(learner, tmp_path) == 1
    settings.SCALE = 2
    assert stored(learner, tmp_path) == 2


def test_a_module_that_is_only_read_counts_by_what_is_read(tmp_path):
    config = ModuleType("config")
    vars(config).update(USED=1, OTHER=1)
    learners = [
        to.Learner(partial(Holding, held), steps=1) for held in (lambda: config.USED, lambda: str(config))
    ]
    assert [stored(learner, tmp_path) for learner in learners] == [1, 2]
    config.OTHER = 2
    assert [stored(learner, tmp_path) for learner in learners] == [2, 3]


class Sizes(NamedTuple):
    width: int = 2


class Holding(nn.Linear):
    def __init__(self, held):
        super().__init__(4, 2)
        self.held = held


def with_handle():
    layer = nn.Linear(4, 2)
    layer.handle = layer.register_forward_hook(
        lambda _module, _inputs, _keywords, output: output * 2, with_kwargs=True
    )
    return layer


HELD = [
    re.compile("a+"),
    np.sqrt,
    int | None,
    Sizes(),
    torch.ones(2, dtype=torch.complex128).conj(),
    torch.strided,
]


@pytest.mark.parametrize(
    "model",
    [
        lambda: nn.utils.spectral_norm(nn.Linear(4, 2)),
        with_handle,
        *(partial(Holding, held) for held in HELD),
    ],
)
def test_the_same_study_is_found_again(model, tmp_path):
    learner = to.Learner(model, steps=2)
    assert [stored(learner, tmp_path, seeds=[0, 1]) for _ in range(2)] == [2, 2]


def test_such_values_still_tell_studies_apart(tmp_path):
    others = [re.compile("a*"), re.compile("a+", re.I), np.exp, str | None, Sizes(3), torch.sparse_coo]
    for count, held in enumerate(HELD + others, 1):
        assert stored(to.Learner(partial(Holding, held), steps=1), tmp_path) == count
    with pytest.raises(ValueError, match="ufunc"):
        stored(to.Learner(partial(Holding, np.frompyfunc(lambda x: x, 1, 1)), steps=1), tmp_path)


class ComplexNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4, 2, dtype=torch.complex128))

    def forward(self, x):
        return (x.to(self.weight.dtype) @ self.weight).abs()


def test_complex_weights_resume(stop_after, tmp_path):
    learner = to.Learner(ComplexNet, steps=2, lr=0.1, metric=LOG_LOSS)
    with stop_after(1):
        stored(learner, tmp_path / "resumed")
    assert list(tmp_path.glob("resumed/checkpoints/*"))
    for name in ("resumed", "whole"):
        stored(learner, tmp_path / name)
    assert (
        to.read_store(tmp_path / "resumed").log_loss[0].equals(to.read_store(tmp_path / "whole").log_loss[0])
    )


@pytest.mark.filterwarnings("ignore:.*no checkpoints")
def test_a_key_names_what_cannot_be_read_and_the_rest_still_counts(tmp_path):
    learner = to.Learner(Holding(threading.Lock()), steps=2, loss=lambda z, y: eval("F.cross_entropy")(z, y))
    with pytest.raises(ValueError, match="key="):
        stored(learner, tmp_path)
    changes = [{"key": "v1"}, {"key": "v1"}, {"key": "v2"}, {"key": "v2", "lr": 0.5}]
    assert [stored(learner.replace(**change), tmp_path) for change in changes] == [1, 1, 2, 3]
    with pytest.raises(TypeError, match="key must be text"):
        learner.replace(key=1)
