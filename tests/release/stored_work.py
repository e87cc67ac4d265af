"""A user's work with a store. Run as a script against the release, it writes the store that the tests open.

Store keys hold the bytecode of this file's functions, so leave those as they are.
"""

import contextlib
import json
import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from unittest import mock

import torch
from torch.nn import functional as F

import taskorder as to

API = json.loads((Path(__file__).parent / "79eb5bb/api.json").read_text())


def pattern(*shape, shift=0):
    """Values from whole-number arithmetic, which are the same on every processor."""
    return ((torch.arange(torch.Size(shape).numel()) + shift) ** 2 % 97).reshape(shape) / 64 - 0.75


def net():
    model = to.relu_net(n_inputs=4, width=3)
    for shift, parameter in enumerate(model.parameters()):
        parameter.data = pattern(*parameter.shape, shift=7 * shift)
    return model


def split(shift):
    inputs = pattern(24, 4, shift=shift)
    return inputs, (inputs[:, shift % 4] > 0).long()


class Jittered(torch.utils.data.Dataset):
    """Six classes, with a random augmentation."""

    def __len__(self):
        return 24

    def __getitem__(self, index):
        return pattern(4, shift=index) + torch.randint(4, (4,)) / 16, index % 6


class Scenario(list):
    nb_tasks = 3


def loss_that_holds(everything):
    def loss(logits, labels):
        assert everything
        return F.binary_cross_entropy_with_logits(logits[:, 0], labels.float())

    return loss


TASKS = [to.Task(name, split(shift), split(shift + 20)) for shift, name in enumerate("abc")]
PLAIN = to.Learner(net, steps=4, batch_size=8, lr=0.1, device="cpu", threads=1)
ADAM = PLAIN.replace(optimizer=partial(torch.optim.Adam, eps=1e-6), reset_optimizer=False)
PAIRS = [
    torch.utils.data.Subset(Jittered(), [i for i in range(24) if i % 6 // 2 == pair]) for pair in range(3)
]
# A user's code can mention any public module or name, or hold one of our objects.
EVERYTHING = [
    *map(ModuleType, API["modules"]),
    *(
        getattr(to, name) if name in to.__all__ else getattr(import_module(module), name)
        for module, _, name in (path.rpartition(".") for path in API["signatures"])
        if module in API["modules"]
    ),
    PLAIN,
    PLAIN.replace,
    TASKS[0],
]
STUDIES = {
    "plain": (PLAIN, TASKS),
    "carried optimiser": (ADAM, TASKS),
    "replay": (PLAIN.replace(method=to.Replay(5)), TASKS),
    "ewc": (PLAIN.replace(method=to.EWC(2.0, 4)), TASKS),
    "a head a task": (PLAIN.replace(head="per-task"), TASKS),
    "mentions the package": (PLAIN.replace(loss=loss_that_holds(EVERYTHING)), TASKS),
}
# These validate on augmented examples. The release stored them, and they are refused today.
AUGMENTED = {
    "augmented, split": lambda: (PLAIN.replace(steps=3), to.split_tasks((Jittered(), Jittered()), 3)),
    "augmented, loaded": lambda: (PLAIN.replace(steps=2), to.load_tasks([Scenario(PAIRS)])),
}
UNFINISHED = ["plain", "carried optimiser", "replay", "ewc", "a head a task"]
UNFINISHED_SEED = 9


def finished(name, store):
    learner, tasks = STUDIES[name]
    seeds = [0, 1] if name == "plain" else [0]
    return to.train_orders(learner, tasks, [tasks, tasks[::-1]], seeds=seeds, store=store, n_jobs=1)


def unfinished(name, store):
    return to.train_orders(*STUDIES[name], [None], seeds=[UNFINISHED_SEED], store=store, n_jobs=1)


def distances(store):
    from taskorder.distances import distance_tables

    tables = distance_tables(
        PLAIN, TASKS, ["transfer", "curvature", "cka"], examples=16, store=store, n_jobs=1
    )
    return tables | {"running": to.task_distances(PLAIN, TASKS, batchnorm="running", store=store, n_jobs=1)}


def exhaustive(store):
    return to.choose_order(PLAIN, TASKS, "exhaustive", first="b", store=store, n_jobs=1).rehearsals


def numbers(store):
    """All that the finished work returns."""
    found = {
        name: [table.to_numpy().tolist() for table in finished(name, store).accuracy] for name in STUDIES
    }
    found |= {name: table.to_numpy().tolist() for name, table in distances(store).items()}
    return found | {"exhaustive": exhaustive(store)[["average_accuracy", "forgetting"]].to_numpy().tolist()}


if __name__ == "__main__":
    Trainer = import_module("taskorder._trainer").Trainer  # where the release had it

    def fit_all_but_the_last(trainer, state, task, seed, fit=Trainer.fit):
        if task == "c":
            raise KeyboardInterrupt
        fit(trainer, state, task, seed)

    folder = Path(sys.argv[1])
    STUDIES |= {name: study() for name, study in AUGMENTED.items()}
    returned = numbers(folder / "store")
    (folder / "numbers.json").write_text(json.dumps(returned) + "\n")
    for study in UNFINISHED:
        with mock.patch.object(Trainer, "fit", fit_all_but_the_last), contextlib.suppress(KeyboardInterrupt):
            unfinished(study, folder / "store")
