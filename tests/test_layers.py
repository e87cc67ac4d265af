"""Imports run one way, from the first layer here to the last."""

import ast
import subprocess
import sys
from pathlib import Path

import taskorder

LAYERS = [
    "_cli _commands _demo _site widgets _live _grating_explorer _graph_view _distance_explorer _playground",
    "reproduction verdict order_matters true_distance curvature_paths findings _paper_figures _contrasts"
    " _task_sets _protocols planning plan _search _race _survey _outcome _forecast auditing reports rankings",
    "distances curvature greedy _rehearsal _workload _measures _single_task _hessian _second_order",
    "orders _prefix_tree _workers _store _checkpoints _keys _fingerprint _origins",
    "training learner _trainer _validation _fused _fast_resnet _modules _batches"
    " _state _autograd stage continual",
    "tasks gratings data models _sources _examples _isolation loading _image_folders",
    "metrics paths stats plots _solver _exact_path _constraints _tables _display _arguments"
    " _table_files _exports _variance",
]
DEPTH = {module: depth for depth, layer in enumerate(LAYERS) for module in layer.split()}
MODULES = {path.stem: path for path in Path(taskorder.__file__).parent.glob("*.py")}


def package_imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith("taskorder")):
            module = (node.module or "").removeprefix("taskorder").lstrip(".")
            yield from [module] if module else [alias.name for alias in node.names]


def test_no_module_imports_a_higher_layer():
    assert set(MODULES) - {"__init__", "_modidx"} == set(DEPTH)
    imports = [(name, used) for name in DEPTH for used in package_imports(MODULES[name])]
    assert ("training", "_trainer") in imports
    assert [(name, used) for name, used in imports if DEPTH[used] < DEPTH[name]] == []


def test_the_last_layer_needs_no_torch():
    modules = ", ".join(f"taskorder.{name}" for name in ["_cli", *LAYERS[-1].split()])
    subprocess.run(
        [sys.executable, "-c", f"import sys, {modules}; assert 'torch' not in sys.modules"], check=True
    )


def test_every_top_level_name_loads():
    assert [getattr(taskorder, name).__name__ for name in taskorder.__all__] == taskorder.__all__
