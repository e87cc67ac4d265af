"""The wall time of `auto` against that of one `train`, with the same threads."""

from functools import partial

import taskorder as to

from .measure import Row, interleaved


def wall_times() -> list[Row]:
    learner, rows = to.Learner(to.relu_net), []
    for data, tasks in {
        "mnist": to.split_tasks("mnist", 5, size=16),
        "gratings": to.grating_tasks(5),
    }.items():
        calls = {"train": to.train, "auto": to.choose_order}
        seconds = interleaved(
            {name: partial(call, learner, tasks, progress=False) for name, call in calls.items()}, 3
        )
        rows.append({"data": data, **seconds, "ratio": seconds["auto"] / seconds["train"]})
    return rows
