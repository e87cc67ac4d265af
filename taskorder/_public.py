"""Internal. The public modules and their names, and where the code for each lives. It is written by hand.

These paths were released, so they never change. Imports go through them, and store keys name our code by them.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Public module: {the module that holds the code: the names}.
MODULES = {
    "auditing": {
        "auditing.audits": "audit",
        "auditing.run_tables": "audit_runs",
        "auditing.logs": "read_log",
    },
    "continual": {"training.continual": "Replay EWC"},
    "curvature": {"distances.curvature": "directional_curvature"},
    "curvature_paths": {"paper.curvature_paths": "curvature_paths curvature_sensitivity"},
    "data": {"data.splitting": "split_tasks _Selection", "data.blurring": "blur_tasks"},
    "distances": {"distances.tables": "distance_tables task_distances"},
    "findings": {"paper.findings": "Findings", "paper.questions": "Answer"},
    "gratings": {"data.gratings": "grating GratingTask grating_task grating_tasks"},
    "greedy": {"planning.greedy": "task_losses next_task"},
    "learner": {"training.learner": "Learner", "training.problem": "Problem Metric"},
    "loading": {"data.loading": "load_tasks _Relabelled"},
    "metrics": {"base.metrics": "average_accuracy forgetting backward_transfer forward_transfer"},
    "models": {"training.models": "relu_net resnet18"},
    "order_matters": {"paper.order_matters": "triples permutations"},
    "orders": {
        "runs.orders": "train_orders",
        "runs.stored_runs": "read_store",
        "runs.external": "External",
        "runs.local_workers": "stop_workers",
    },
    "paths": {"base.paths": "distance_graph path_length Route best_path"},
    "plan": {"planning.plan": "Plan"},
    "planning": {
        "planning.choosing": "choose_order",
        "planning.best_model": "train_best",
        "planning.best": "Best",
    },
    "plots": {"base.plots": "plot_accuracy plot_orders plot_distances", "base.graph": "plot_graph"},
    "rankings": {"auditing.rankings": "Ranking"},
    "reports": {"auditing.reports": "Audit"},
    "reproduction": {"paper.reproduction": "reproduce"},
    "stage": {"training.stage": "Stage"},
    "stats": {"base.stats": "Comparison compare required_runs"},
    "tasks": {"data.tasks": "Task"},
    "training": {
        "training.run": "Run train",
        "training.saving": "load_model",
        "training.embedding": "embed",
        "training.joint": "Joint train_jointly",
    },
    "true_distance": {"paper.true_distance": "true_distance"},
    "verdict": {"paper.verdict": "Verdict verdict"},
    "widgets": {
        "widgets.gratings": "grating_explorer",
        "widgets.distances": "distance_explorer",
        "widgets.playground": "order_playground",
    },
    # Names with an underscore are private, but stand in store keys, users' pickles or installed scripts.
    "_cli": {"cli.main": "main"},
    "_examples": {"data.examples": "Examples"},
    "_image_folders": {"data.pixels": "ImageFiles"},
    "_measures": {"distances.measures": "_row"},
    "_state": {"training.state": "State"},
}
PUBLIC_MODULE = {name: path for path, homes in MODULES.items() for name in " ".join(homes.values()).split()}


def served(module: str) -> tuple[list[str], Any, Any]:
    "The `__all__`, `__getattr__` and `__dir__` of a public module, whose names load on first use."
    listed = MODULES[module.removeprefix("taskorder.")]
    homes = {name: home for home, names in listed.items() for name in names.split()}

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return getattr(import_module(f"taskorder.{homes[name]}"), name)

    public = [name for name in homes if not name.startswith("_")]
    return public, load, public.copy


class _Importer:
    "Imports the public modules that are not folders."

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        package, _dot, path = name.partition(".")
        return ModuleSpec(name, self) if package == "taskorder" and path in MODULES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(zip(["__all__", "__getattr__", "__dir__"], served(module.__name__), strict=True))


sys.meta_path.append(_Importer())  # last, so that folders are found on disk
