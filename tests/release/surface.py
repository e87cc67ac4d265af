"""Describes the public surface of whichever taskorder is imported: signatures, flags, and table columns.

Each release's `api.json` is what this script printed for it, given the modules that its reference shows.
"""

import argparse
import contextlib
import dataclasses
import inspect
import io
import json
import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import pandas as pd

import taskorder as to
from taskorder._public import MODULES
from taskorder.cli.main import main


def parameters(function):
    def default(value):
        return "required" if value is inspect.Parameter.empty else getattr(value, "__name__", repr(value))

    listed = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, default(p.default)] for p in listed if not p.name.startswith("_")]


def signatures(modules):
    """The arguments of each function, class and method. Other members of a class are None."""
    found = {}
    for module in map(import_module, modules):
        for name in MODULES.get(module.__name__.removeprefix("taskorder."), to.__all__):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            found[path] = parameters(value)
            if inspect.isclass(value):
                fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else []
                found |= {f"{path}.{field.name}": None for field in fields}
                for member, item in inspect.getmembers(value):
                    found[f"{path}.{member}"] = parameters(item) if inspect.isfunction(item) else None
    return {path: value for path, value in found.items() if "._" not in path}


def flags():
    """Each command's arguments, as argparse holds them."""
    patch = mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit)
    with patch as parse, contextlib.suppress(SystemExit):
        main([])
    (commands,) = [action for action in parse.call_args.args[0]._actions if action.choices]
    return {
        f"{name} {flag}": {
            "kind": type(action).__name__,
            "type": getattr(action.type, "__name__", None),
            "nargs": action.nargs,
            "default": action.default,
            "required": action.required,
            "choices": action.choices,
        }
        for name, parser in commands.choices.items()
        for action in parser._actions
        for flag in action.option_strings or [action.metavar]
    }


def printed_keys(folder):
    Path(folder, "table.csv").write_text(",a,b\na,0.9,0.5\nb,0.6,0.8\n")
    for command in [
        ["demo", "--steps", "20", "--out", f"{folder}/demo.png"],
        ["order", "gratings", "--tasks", "2", "--method", "random"],
        ["audit", "gratings", "--tasks", "2", "--steps", "1", "--seeds", "2", "--jobs", "1"],
        ["path", f"{folder}/table.csv"],
        ["metrics", f"{folder}/table.csv"],
        ["reproduce", "triples", "--preset", "quick", "--sets", "2", "--out", folder, "--jobs", "1"],
    ]:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            assert main([*command, "--json"]) == 0
        yield f"{command[0]} --json", list(json.loads(printed.getvalue()))
    for name in ("runs", "accuracy", "summary"):
        yield f"reproduce {name}.csv", list(pd.read_csv(f"{folder}/{name}.csv"))


def results():
    from taskorder.findings import Findings
    from taskorder.verdict import verdict
    from taskorder.widgets import distance_explorer, grating_explorer, order_playground

    tasks = to.grating_tasks(3, n_train=100, n_val=50)
    learner = to.Learner(lambda: to.relu_net(width=8), steps=30, batch_size=16, lr=0.02)
    plan = to.choose_order(learner, tasks)
    ranking = to.audit({"a": learner, "b": learner.replace(lr=0.01)}, tasks, plan.order, n_seeds=2, n_jobs=1)
    findings = Findings.load(Path(__file__).parents[2] / "nbs/results")
    objects = {
        "run": to.train(learner, tasks),
        "auto": plan,
        "exhaustive": to.choose_order(learner, tasks, "exhaustive", n_jobs=1),
        "cosine": to.choose_order(learner, tasks, "cosine"),
        "audit": ranking.audits["a"],
        "ranking": ranking,
        "best": to.train_best(learner, tasks, merge=True, n_jobs=1),
        "joint": to.train_jointly(learner, tasks),
        "findings": findings,
        "verdict": verdict(findings),
    }
    widgets = {
        "grating_explorer": (grating_explorer(n_train=50), "value orientation frequency phase boundary"),
        "distance_explorer": (
            distance_explorer([[0, 1], [1, 0]]),
            "value measure goal first last task other kept",
        ),
        "order_playground": (order_playground(learner, tasks, plan=plan), "value runs plan tasks buttons"),
    }
    for label, value in objects.items():
        yield from ((f"{label}.{name}", getattr(value, name)) for name in dir(value) if name[0] != "_")
    for label, (widget, names) in widgets.items():
        yield from ((f"{label}.{name}", getattr(widget, name)) for name in names.split())
    yield "train_orders()", to.train_orders(learner, tasks, [None], n_jobs=1)
    yield "task_distances()", to.task_distances(learner, tasks, n_jobs=1)
    yield "best.compare()", objects["best"].compare(objects["joint"])
    yield "auto.predict()", plan.predict([plan.order])
    yield "findings.power()", findings.power()
    yield "findings.table_1()", findings.table_1()
    yield "audit.to_csv()", pd.read_csv(io.StringIO(ranking.audits["a"].to_csv()))
    yield "ranking.to_csv()", pd.read_csv(io.StringIO(ranking.to_csv()))


def tables():
    """For each table, its index's name and then its columns. For each series, its index's name and its own."""
    with TemporaryDirectory() as folder:
        found = dict(printed_keys(folder))
    for label, value in results():
        if isinstance(value, pd.DataFrame):
            # Columns that name tasks or learners come in an order that training decides.
            of_names = set(value.columns) <= {"G0", "G1", "G2", "a", "b"}
            found[label] = [value.index.name, *(sorted(value.columns) if of_names else value.columns)]
        elif isinstance(value, pd.Series):
            found[label] = [value.index.name, value.name]
        else:
            found[label] = []
    return found


if __name__ == "__main__":
    modules = ["taskorder", *(f"taskorder.{name}" for name in sys.argv[1:])]
    parts = {"signatures": signatures(modules), "flags": flags(), "tables": tables()}
    lines = [f'"modules": {json.dumps(modules)}']
    for name, part in parts.items():
        entries = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in part.items())
        lines.append(f'"{name}": {{\n{entries}\n}}')
    print("{\n" + ",\n".join(lines) + "\n}")
