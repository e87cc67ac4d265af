"""Run the named settings, or all, and write their tables to nbs/results/leaderboard/. It resumes where it stopped."""

import json
import resource
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import Parallel, delayed

import taskorder as to

from .command import code_digest, parsed
from .settings import PLANNER_SEED, SETTINGS
from .yardstick import train_in_full, yardstick


def plan_row(name: str, tasks: list[to.Task], method: str, store: Path) -> dict[str, Any]:
    setting = SETTINGS[name]
    options: dict[str, Any] = {"examples": setting.examples, "store": store}
    if method in ("auto", "greedy"):
        options = {"budget": setting.budget}
    plan = to.choose_order(
        setting.learner, tasks, method, seed=PLANNER_SEED, n_jobs=1, progress=False, **options
    )
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024  # of the process so far, on Linux
    run = train_in_full(setting, tasks, [plan.order], store).iloc[0].to_dict()
    return {"method": method, **run, "cost": plan.cost, "peak_mb": peak_mb, "note": plan.note}


def run_task_set(name: str, task_seed: int, work: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    setting, store = SETTINGS[name], work / "store"
    tasks = list(setting.tasks(seed=task_seed))
    measured = yardstick(setting, tasks, task_seed, store)
    saved = work / f"{name}-{task_seed}-{code_digest()}.json"
    if not saved.exists():
        rows = [plan_row(name, tasks, method, store) for method in setting.methods]
        saved.with_suffix(".part").write_text(json.dumps(rows))
        saved.with_suffix(".part").replace(saved)
    print(f"{name}: task set {task_seed} done", flush=True)
    return measured, pd.DataFrame(json.loads(saved.read_text()))


if __name__ == "__main__":
    arguments = parsed("leaderboard", __doc__, SETTINGS)
    for name in arguments.settings:
        seeds = SETTINGS[name].task_seeds
        results = Parallel(arguments.jobs)(
            delayed(run_task_set)(name, seed, arguments.work) for seed in seeds
        )
        for kind, tables in zip(["yardstick", "plans"], zip(*results, strict=True), strict=True):
            table = pd.concat(tables, keys=seeds, names=["task_set"]).droplevel(1)
            table.to_csv(arguments.out / f"{name}_{kind}.csv", float_format="%.5f")
