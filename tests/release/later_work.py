"""A user's work with what 687c094 added. Run as a script against that release, it writes a store and model files.

Store keys hold the bytecode of this file's functions, so leave those as they are.
"""

import contextlib
import json
import os
import sys
from itertools import count
from pathlib import Path

import torch
from stored_work import PLAIN, TASKS, net, pattern
from torch import nn

import taskorder as to

INPUTS = pattern(5, 4, shift=3)


def patterned(model):
    for shift, parameter in enumerate(model.parameters()):
        parameter.data = pattern(*parameter.shape, shift=5 * shift).to(parameter.dtype)
    return model


def frozen_body():
    return patterned(nn.Sequential(nn.Linear(4, 6).requires_grad_(False), nn.Tanh(), nn.Linear(6, 1)))


def half_frozen_body():
    return frozen_body().bfloat16()


def next_token():
    return patterned(nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5)))


class Adapted(nn.Module):
    def __init__(self):
        super().__init__()
        self.lora_A, self.lora_B = nn.Linear(4, 2, bias=False), nn.Linear(2, 4, bias=False)
        patterned(self)

    def forward(self, x):
        return x + self.lora_B(self.lora_A(x))


def decay(fraction):
    return 1 - fraction


def whole_run(order, seed):
    print("trained")
    return [dict.fromkeys(order[:stage], 1 / (stage + seed)) for stage in (1, 2, 3)]


def step(task, previous, out, seed):
    print("trained")
    seen = ((previous / "seen").read_text() if previous else "") + task
    if seen == os.environ.get("STOP_AT"):
        raise KeyboardInterrupt
    (out / "seen").write_text(seen)
    return {name: 1 / (len(seen) - place) for place, name in enumerate(seen)}


def tasks_of(split):
    return [to.Task(name, split(shift), split(shift + 20)) for shift, name in enumerate("abc")]


def texts(shift):
    return ((torch.arange(96).reshape(24, 4) + shift) ** 2 % 5,) * 2


NUMBERS = tasks_of(lambda shift: (pattern(24, 4, shift=shift), pattern(24, shift=shift)))
ROLLED = tasks_of(lambda shift: (pattern(70, 4), pattern(70, 4).roll(shift % 20, 1)))[:2]
STUDIES = {
    "regression": (PLAIN.replace(problem="regression"), NUMBERS),
    "language": (PLAIN.replace(model=next_token, problem="language"), tasks_of(texts)),
    "fine-tuning": (PLAIN.replace(schedule=decay, clip=0.5, groups={"4": {"lr": 0.3}}), TASKS),
    "frozen, resized": (PLAIN.replace(model=frozen_body, head="per-task", resize_heads=True), TASKS),
    "own run": (to.External(whole_run), list("abc")),
    "own step": (to.External(step=step, version=1), list("abc")),
}
# For each file: the learner that loads it, and the tasks that have a head in it.
MODELS = {
    "plain": (PLAIN, [None]),
    "heads": (STUDIES["frozen, resized"][0], list("abc")),
    "whole": (PLAIN.replace(model=frozen_body), [None]),
    "widened": (PLAIN.replace(model=half_frozen_body), [None]),
    "averaged": (PLAIN.replace(model=Adapted, problem="regression", steps=20, lr=0.5), [None]),
}


def numbers(store):
    """All that the finished work returns."""
    found = {}
    for name, (learner, tasks) in STUDIES.items():
        runs = to.train_orders(learner, tasks, [list("abc"), list("cba")], store=store, n_jobs=1)
        found[name] = runs.iloc[:, 2:4].to_numpy().tolist()
    sparse = to.train_orders(PLAIN, TASKS, [None], score_untrained=False, store=store, n_jobs=1)
    best = to.train_best(PLAIN.replace(model=net), TASKS[:2], budget=6, store=store, n_jobs=1)
    return found | {"sparse": sparse.forgetting.tolist(), "best": [*best.final, *best.tried.objective]}


def unfinished(store):
    return to.train_orders(*STUDIES["own step"], [list("bac")], store=store, n_jobs=1)


def trained(name):
    learner = MODELS[name][0]
    if name != "averaged":
        return to.train(learner, TASKS)
    searches = (to.train_best(learner, ROLLED, objective="worst", merge=True, seed=seed) for seed in count())
    return next(best for best in searches if best.merged)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    (folder / "numbers.json").write_text(json.dumps(numbers(folder / "store")) + "\n")
    os.environ["STOP_AT"] = "bac"
    with contextlib.suppress(KeyboardInterrupt):
        unfinished(folder / "store")
    outputs = {}
    for name, (_, heads) in MODELS.items():
        result = trained(name)
        result.save(folder / f"{name}.safetensors", frozen=name == "whole")
        outputs[name] = [result.model_for(task or "a")(INPUTS).tolist() for task in heads]
    (folder / "outputs.json").write_text(json.dumps(outputs) + "\n")
