"""Run the leaderboard for `train_best`, and write its tables to nbs/results/best/. It resumes where it stopped."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import pandas as pd
from joblib import Parallel, delayed

from . import avalanche_rivals, rivals, searches
from .command import code_digest, kept, parsed
from .every_order import every_order
from .search_settings import SEARCH_SETTINGS
from .trial import Row, Trial

Parts = dict[str, Callable[[Trial], Iterable[Row]]]


def rival_parts(trial: Trial) -> Parts:
    setting = trial.setting
    if not setting.is_among_first(setting.n_sets, trial.task_seed):
        return {}
    parts: Parts = {
        "random": rivals.at_random,
        "longer": rivals.for_longer,
        "replay": rivals.with_replay,
        "joint": rivals.jointly,
    }
    if trial.learner.problem == "classification":
        parts["lda"] = avalanche_rivals.streaming_lda
    if setting.is_among_first(setting.n_avalanche_sets, trial.task_seed):
        parts |= {name: partial(avalanche_rivals.tuned, method=name) for name in avalanche_rivals.METHODS}
    return parts


def yardstick_parts(trial: Trial) -> Parts:
    has_yardstick = trial.setting.is_among_first(trial.setting.n_order_sets, trial.task_seed)
    return {"yardstick": every_order} if has_yardstick else {}


def our_parts(trial: Trial) -> Parts:
    "The parts that are run again whenever the code changes."
    setting = trial.setting
    parts: Parts = {"ordered": partial(searches.searched, method="train_best, orders only", methods=[None])}
    if yardstick_parts(trial):
        parts["planned"] = searches.planned
    if setting.is_among_first(setting.n_sets, trial.task_seed):
        parts["searched"] = partial(searches.searched, method="train_best")
        parts["regmean"] = searches.with_regmean
        if setting.has_solvable_head:
            parts["frozen"] = searches.frozen
            parts["solved"] = searches.jointly_then_solved
        if setting.merges:
            parts["merged"] = partial(
                searches.searched, method="train_best, orders only, merge", methods=[None], merge=True
            )
    return {f"{part}-{code_digest()}": rows for part, rows in parts.items()}


def run_parts(name: str, task_seed: int, work: Path, parts_of: Callable[[Trial], Parts]) -> None:
    trial = Trial(name, task_seed, work)
    for part, rows in parts_of(trial).items():
        start = time.process_time()
        kept(trial.path(part), partial(rows, trial))
        print(f"{name}, task set {task_seed}, {part}: {time.process_time() - start:.1f} s", flush=True)


def write_table(name: str, work: Path, out: Path) -> None:
    "Write the setting's rows from every part that is finished, whichever command ran it."
    tables = []
    for task_seed in SEARCH_SETTINGS[name].task_seeds:
        trial = Trial(name, task_seed, work)
        paths = map(trial.path, rival_parts(trial) | yardstick_parts(trial) | our_parts(trial))
        tables += [pd.read_csv(path).assign(task_set=task_seed) for path in paths if path.exists()]
    pd.concat(tables).set_index("task_set").to_csv(out / f"{name}.csv", float_format="%.5g")


if __name__ == "__main__":
    only = {"rivals": "run only the rows that don't change with our code", "ours": "run only the other rows"}
    arguments = parsed("best", __doc__, SEARCH_SETTINGS, only)
    rounds = [] if arguments.ours else [rival_parts, yardstick_parts]
    rounds += [] if arguments.rivals else [our_parts]
    for parts_of in rounds:
        for name in arguments.settings:
            if parts_of is rival_parts and SEARCH_SETTINGS[name].n_avalanche_sets:
                strengths = avalanche_rivals.tuning(name, arguments.work)
                strengths.to_csv(arguments.out / f"{name}_strengths.csv", index=False, float_format="%.5g")
            seeds = SEARCH_SETTINGS[name].task_seeds
            Parallel(arguments.jobs)(
                delayed(run_parts)(name, seed, arguments.work, parts_of) for seed in seeds
            )
            write_table(name, arguments.work, arguments.out)
