"""Each claim of an audit, on simulated runs whose truth is known. The noise has a standard deviation of 1."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from taskorder.auditing.anova import ALPHA, Design, design_from, split_variance
from taskorder.auditing.claims import best_lead, gap_to_others, lead_of, position_tests, share_beaten

SEED = 20_000  # lower seeds are for tuning
TRIALS, SLOW_TRIALS = 2000, 400
SIZES = [(2, 2), (4, 3), (12, 3), (24, 5), (120, 10)]
NOISES = ["equal", "unequal", "shared", "ties", "missing runs", "unshared seeds"]
EVERY_ORDER = list(permutations("abcde"))


@dataclass(frozen=True)
class Study:
    "A sample of orders of five tasks, on which learners can be run. The first is the user's own."

    orders: list[tuple[str, ...]]
    n_seeds: int
    noise: str
    rng: np.random.Generator

    def run(self, effects: np.ndarray | float) -> Design:
        rng, shape = self.rng, (len(self.orders), self.n_seeds)
        noise, seeds = rng.normal(size=shape), np.indices(shape)[1]
        if self.noise == "unequal":  # every third order, the user's among them, is three times as noisy
            deviations = np.where(np.arange(shape[0]) % 3, 1, 3)
            noise *= deviations[:, None] / np.sqrt(np.square(deviations).mean())
        if self.noise == "shared":  # 70% of the variance belongs to the last task
            last = ["abcde".index(order[-1]) for order in self.orders]
            noise = np.sqrt(0.3) * noise + np.sqrt(0.7) * rng.normal(size=(5, self.n_seeds))[last]
        if self.noise == "unshared seeds":
            seeds = np.arange(noise.size)
        else:
            noise += rng.normal(size=self.n_seeds)
        values = noise + np.reshape(effects, (-1, 1))
        if self.noise == "ties":
            values = values.round()
        if self.noise == "missing runs":  # each order keeps one run, and loses a fifth of the others
            is_spared = seeds == rng.integers(self.n_seeds, size=(shape[0], 1))
            values[(rng.random(shape) < 0.2) & ~is_spared] = np.nan
        orders = [order for order in self.orders for _ in range(self.n_seeds)]
        return design_from(orders, values.ravel(), seeds.ravel())

    def random_effects(self) -> np.ndarray:
        return self.rng.normal(size=len(self.orders))


Outcome = tuple[str, str, float]  # a claim, a kind of rate, and whether it came true in one trial


def of_one_learner(study: Study) -> Iterator[Outcome]:
    effects = study.random_effects()
    nothing, something = study.run(0), study.run(effects)
    if not (nothing.is_testable and something.is_testable):
        return
    yield "order matters", "false alarms", split_variance(nothing).p_value < ALPHA
    yield "order matters", "power", split_variance(something).p_value < ALPHA
    gap, margin = gap_to_others(nothing, 0)
    yield "your order differs", "false alarms", abs(gap) > margin
    yield "your order differs", "power", gap + 2 > margin
    gap, margin = gap_to_others(something, 0)
    # With two orders the interval is about that pair, and with more it is about all orders.
    true_gap = effects[0] - (effects[1] if len(effects) == 2 else 0)
    yield "your order differs", "coverage", abs(gap - true_gap) <= margin
    seen, corrected = best_lead(something, 1)
    true_lead = effects[something.means.argmax()] - effects.mean()
    yield "best order's lead", "bias as seen", seen - true_lead
    yield "best order's lead", "bias corrected", corrected - true_lead


def of_positions(study: Study) -> Iterator[Outcome]:
    "The hardest null is that orders differ a lot, but not by any one position."
    by_first = 3.0 * np.array([order[0] in "ab" for order in study.orders])
    for rate, effects in {"false alarms": 3 * study.random_effects(), "power": by_first}.items():
        design = study.run(effects)
        if not design.is_testable:
            continue
        tests = position_tests(design, 1, split_variance(design).p_value)
        yield "a position matters", rate, (tests["p_value"] < ALPHA).any()


def of_share_beaten(study: Study) -> Iterator[Outcome]:
    effects = study.random_effects()
    if (design := study.run(effects)).is_testable:
        _, low, high = share_beaten(design, 0, 1)
        yield "share of orders beaten", "coverage", low <= ndtr(effects[0]) <= high


def of_two_learners(study: Study) -> Iterator[Outcome]:
    "The hardest null for a reversal is a clear lead on one order and none on the rest."
    rows, other = np.arange(len(study.orders)), study.run(0)

    def against(effects: np.ndarray | float) -> Any:
        return lead_of(study.run(effects), other, 1, study.orders)

    alike, varying = against(0), against(1 + study.random_effects())
    if np.isnan(alike.p_value + varying.p_value):
        return
    yield "a learner leads", "false alarms", alike.lead_p_value < ALPHA
    yield "a learner leads", "coverage", varying.lead_low <= 1 <= varying.lead_high
    yield "a learner leads", "power", against(3).lead_p_value < ALPHA
    yield "the lead depends on order", "false alarms", alike.p_value < ALPHA
    yield "the lead depends on order", "power", varying.p_value < ALPHA
    yield "the ranking changes", "false alarms", against(20.0 * (rows == 1)).reversal_p_value < ALPHA
    yield "the ranking changes", "power", against(np.where(rows % 2, 4, -4)).reversal_p_value < ALPHA


def rates(noise: str, n_orders: int, n_seeds: int, seed: int = SEED) -> pd.DataFrame:
    rng, outcomes = np.random.default_rng([seed, NOISES.index(noise), n_orders]), defaultdict(list)
    for trial in range(TRIALS):
        if trial % 20 == 0:  # the test's set-up is cached for a sample of orders
            orders = [EVERY_ORDER[row] for row in rng.permutation(120)[:n_orders]]
        study = Study(orders, n_seeds, noise, rng)
        slow = [of_positions, of_share_beaten, of_two_learners] if trial < SLOW_TRIALS else []
        for claims in [of_one_learner, *slow]:
            for claim, rate, outcome in claims(study):
                outcomes[claim, rate].append(outcome)
    rows = [(*key, noise, n_orders, n_seeds, len(seen), np.mean(seen)) for key, seen in outcomes.items()]
    return pd.DataFrame(rows, columns=["claim", "rate", "noise", "orders", "seeds", "trials", "value"])
