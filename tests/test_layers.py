"""A folder imports only from itself and the folders below it, and the light calls never load torch."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import taskorder

LAYERS = ["cli", "widgets", "paper", "planning", "auditing", "distances", "runs", "training", "data", "base"]
# The modules at the top of the package, by the layer that each belongs to.
AT_THE_TOP = {
    "paper": "curvature_paths findings order_matters reproduction true_distance verdict",
    "planning": "greedy",
    "auditing": "rankings",
    "distances": "curvature distances",
    "runs": "orders",
    "training": "stage",
    "data": "gratings",
    "base": "metrics paths plots stats",
}
LAYER_OF = {layer: layer for layer in LAYERS} | {
    m: layer for layer, each in AT_THE_TOP.items() for m in each.split()
}
PACKAGE = Path(taskorder.__file__).parent
CHAPTERS = [path.relative_to(PACKAGE).with_suffix("") for path in PACKAGE.rglob("[a-z]*.py")]


def package_imports(chapter):
    """The first part, after `taskorder.`, of each import of our own code."""
    for node in ast.walk(ast.parse((PACKAGE / f"{chapter}.py").read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = ".".join(["taskorder", *chapter.parent.parts])
            module = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{module}.{alias.name}" for alias in node.names]
        else:
            continue
        yield from (
            name.removeprefix("taskorder.").split(".")[0] for name in names if name.startswith("taskorder")
        )


@pytest.mark.parametrize("layer", LAYERS[1:])  # the command line, which is on top, may use anything
def test_no_layer_imports_a_higher_one(layer):
    chapters = [chapter for chapter in CHAPTERS if LAYER_OF[chapter.parts[0]] == layer]
    imports = [(str(chapter), used) for chapter in chapters for used in package_imports(chapter)]
    assert imports
    assert [pair for pair in imports if LAYER_OF.get(pair[1]) not in LAYERS[LAYERS.index(layer) :]] == []


def test_help_metrics_and_paths_need_no_torch():
    base = ", ".join(f"taskorder.base.{path.stem}" for path in (PACKAGE / "base").glob("[a-z]*.py"))
    script = f"""
import contextlib, sys, {base}
import taskorder as to
from taskorder.cli.main import main
from taskorder.metrics import forgetting
from taskorder.paths import path_length
with contextlib.suppress(SystemExit):
    main(["--help"])
assert forgetting([[1, 0], [0, 1]]) == to.best_path([[0, 1], [1, 0]]).length == 1
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_every_top_level_name_loads():
    assert [getattr(taskorder, name).__name__ for name in taskorder.__all__] == taskorder.__all__


def test_the_package_runs_as_a_module_and_installs_no_import_hook():
    shown = subprocess.run(
        [sys.executable, "-m", "taskorder", "--help"], check=True, capture_output=True, text=True
    )
    assert "audit" in shown.stdout
    assert [hook for hook in sys.meta_path if type(hook).__module__.startswith("taskorder")] == []


def test_the_commands_that_read_a_table_need_no_torch(tmp_path):
    (tmp_path / "table.csv").write_text(",b,a\nb,0.9,0.5\na,0.6,0.8\n")
    (tmp_path / "runs.csv").write_text("order,seed,forgetting\nab,0,.3\nab,1,.4\nba,0,.1\nba,1,.15\n")
    (tmp_path / "logs.pyd").write_text(
        str({f"accuracy_{cell}": 50 for cell in ("1_task1", "1_task2", "2_task2")})
    )
    script = """
import sys
from taskorder.cli.main import main
for words in ["metrics table.csv", "path table.csv", "audit runs.csv", "audit logs.pyd --from-log"]:
    assert main(words.split()) == 0
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True)


def test_every_public_name_is_timed_or_has_a_reason(monkeypatch):
    from benchmarks import calls

    assert calls.left_out() == set()
    monkeypatch.setattr(taskorder, "__all__", [*taskorder.__all__, "new_call"])
    assert calls.left_out() == {"new_call"}
