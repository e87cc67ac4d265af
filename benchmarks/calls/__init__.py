"""Every public call and command beside what a user would write, in processor time on one thread."""

import gc
import os
import re
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import taskorder as to
from taskorder._public import MODULES
from taskorder.cli.main import COMMANDS

from ..measure import Row
from . import commands, figures, models, tables
from .case import Case

TOPICS = {
    "Tables": tables.CASES,
    "Figures": figures.CASES,
    "Models": models.CASES,
    "Commands": commands.CASES,
}

# The public names that have no case here, after the reason.
NOT_TIMED = {
    "The benchmark `overheads` times them.": "train_jointly Joint EWC",
    "The benchmark `widgets` times them in a browser.": "distance_explorer grating_explorer order_playground",
    "It only notes some names on a start, as `afresh` only notes a flag.": "with_class_names",
    "It ends the processes whose start and reuse the benchmark `workers` times.": "stop_workers",
    "They run the paper's experiments, whose time is that of the runs and distances timed here and in `study`.": (
        "triples permutations true_distance curvature_paths curvature_sensitivity reproduce taskorder-reproduce "
        "Unfinished"
    ),
    "They word and draw the paper's own claims, by the tests of `compare`, so no user's code stands in for them.": (
        "Findings Answer verdict Verdict"
    ),
}


def _names(call: str) -> set[str]:
    """The names in a case's title. A command's is such as `taskorder-path`, and a method's is its class's."""
    return set(re.findall(r"(?<![.\w-])\w[\w-]*", call.replace("taskorder ", "taskorder-")))


def left_out() -> set[str]:
    """The public names and commands that have neither a case nor a reason."""
    public = {*to.__all__, *(name for names in MODULES.values() for name in names)}
    public |= {f"taskorder-{command}" for command in COMMANDS}
    timed = {name for cases in TOPICS.values() for case in cases for name in _names(case.call)}
    return public - timed - set(" ".join(NOT_TIMED.values()).split())


def _forget_tables() -> None:
    """Empty the readers' caches, which a user's one call wouldn't find full."""
    for name, module in list(sys.modules.items()):
        if re.match(r"taskorder\.(auditing|base\..*table)", name):
            for value in vars(module).values():
                if hasattr(value, "cache_clear"):
                    value.cache_clear()


def _clock() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def _timed(work: Callable[[Any], Any], given: Any) -> tuple[float, Any]:
    _forget_tables()
    start = _clock()
    result = work(given)
    return _clock() - start, result


def _measure(case: Case, given: Any, fewest: int) -> Row:
    """Each one's least time, over at least the `fewest` turns, and as many as fill 0.3 seconds."""
    turns = []
    gc.collect()
    while len(turns) < fewest or (np.sum(turns) < 0.3 and len(turns) < 20):
        ours, result = _timed(case.ours, given)
        peer, expected = _timed(case.peer, given)
        turns.append((ours, peer))
    if case.agree:
        np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-6, err_msg=case.call)
    ours, peer = np.min(turns, axis=0)
    return {"seconds": ours, "peer_seconds": peer, "ratio": ours / peer}


def call_times(*names: str) -> list[Row]:
    """A row for each case and input, or for the cases that have any of these names or topics."""
    if missing := left_out():
        raise SystemExit(
            f"Give each of these a case, or a reason in NOT_TIMED: {', '.join(sorted(missing))}."
        )
    cases = [(topic, case) for topic, cases in TOPICS.items() for case in cases]
    if unknown := set(names).difference(TOPICS, *(_names(case.call) for _, case in cases)):
        raise SystemExit(f"No case times {min(unknown)!r}. Name a call, or a command as in taskorder-path.")
    rows = []
    made: dict[tuple, Any] = {}
    threads = torch.get_num_threads()
    with TemporaryDirectory() as root, threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        torch.set_num_threads(1)
        for topic, case in cases:
            if names and {topic, *_names(case.call)}.isdisjoint(names):
                continue
            for label, size in case.inputs.sizes.items():
                if (key := (case.inputs.make, size)) not in made:
                    (folder := Path(root, str(len(made)))).mkdir()
                    made[key] = case.inputs.make(size, folder)
                    gc.freeze()  # or each case would pay for collecting among the others' inputs
                fewest = {"Commands": 1, "Tables": 5}.get(topic, 2)  # a first call imports
                about = {"peer": case.about_peer, "extra": case.extra, "topic": topic}
                rows.append({"call": case.call, "input": label} | _measure(case, made[key], fewest) | about)
    gc.unfreeze()
    torch.set_num_threads(threads)
    return rows
