"""Each claim on real training with copies of one task, where order can't matter."""

from functools import partial

import numpy as np
from torch import nn

import taskorder as to
from taskorder.auditing.anova import ALPHA

SEEDS = range(1000, 1200)  # lower seeds are for tuning


def second_net() -> nn.Module:
    "The second net that a seed draws. It is another learner, and exactly as good as the first."
    first_net()
    return first_net()


first_net = partial(to.relu_net, n_inputs=8, width=8)


def claims(seed: int) -> dict[str, float]:
    "Whether each claim was made. Copies share their examples and differ in name, so their batches differ."
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(400, 8)).astype("float32")
    labels = (inputs[:, 0] + rng.normal(size=400) > 0).astype(int)
    tasks = [to.Task(name, (inputs[:200], labels[:200]), (inputs[200:], labels[200:])) for name in "abcd"]
    learner = to.Learner(first_net, steps=20, batch_size=8, lr=0.5, threads=1)
    options = {"seed": seed, "n_jobs": 1, "progress": False}
    learners = {"first": learner, "second": learner.replace(model=second_net)}
    ranking = to.audit(learners, tasks, list("abcd"), **options)
    audit, pair = ranking.audits["first"], ranking.pairs.iloc[0]
    _, low, high = audit.standing.iloc[0]
    plan = to.choose_order(learner.replace(steps=300, batch_size=32, lr=0.1), tasks, **options)
    return {
        "seed": seed,
        "order matters": audit.p_value < ALPHA,
        "order matters to the final score": audit.variance.loc["average_accuracy", "p_value"] < ALPHA,
        "your order differs": not low <= 0 <= high,
        "a position matters": (audit.position_tests["p_value"] < ALPHA).any(),
        "a learner leads": pair["lead_p_value"] < ALPHA,
        "the lead depends on order": pair["p_value"] < ALPHA,
        "the ranking changes": ranking.ranking_changes,
        "the planner sees a difference": "Orders differ" in plan.note,
    }
