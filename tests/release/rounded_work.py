"""Studies whose scores show the last bits of their weights. Run against a release, it stores them."""

import sys

from stored_work import PLAIN, TASKS, pattern
from torch.nn import functional as F

import taskorder as to
from taskorder import EWC

HELD = EWC(30.3, 24)


def by_attribute(stage):
    to.EWC(30.3, 24)(stage)


def by_name(stage):
    EWC(30.3, 24)(stage)


def by_instance(stage):
    HELD(stage)


def twice(stage):
    stage.fit()
    stage.fit()


def exact_loss(logits, labels):
    return F.binary_cross_entropy_with_logits(logits.double().ravel(), labels.double())


def wide_net():
    model = to.relu_net(n_inputs=4, width=30_000)
    for shift, parameter in enumerate(model.parameters()):
        parameter.data = pattern(*parameter.shape, shift=shift) / 100
    return model


EXACT = PLAIN.replace(metric=to.Metric("exact_loss", exact_loss, higher_is_better=False))
CHANGED = [EXACT.replace(method=method) for method in (HELD, by_attribute, by_name, by_instance)]
KEPT = [
    *(EXACT.replace(method=method) for method in (None, to.Replay(5), EWC(30.3, 4), twice)),
    EXACT.replace(method=HELD, fast=False),
    EXACT.replace(method=HELD, model=wide_net),
]


def scores(learner, store):
    return to.train_orders(learner, TASKS, [None], store=store, n_jobs=1).exact_loss[0].to_numpy()


if __name__ == "__main__":
    for each in CHANGED + KEPT:
        scores(each, sys.argv[1])
