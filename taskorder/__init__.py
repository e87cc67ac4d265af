"""How much the order of tasks matters in continual learning, and which order to use."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

if _TYPE_CHECKING:
    from .auditing import audit as audit, audit_runs as audit_runs
    from .continual import EWC as EWC, Replay as Replay
    from .data import split_tasks as split_tasks
    from .distances import task_distances as task_distances
    from .gratings import grating_task as grating_task, grating_tasks as grating_tasks
    from .greedy import next_task as next_task
    from .learner import Learner as Learner
    from .loading import load_tasks as load_tasks
    from .metrics import (
        average_accuracy as average_accuracy,
        backward_transfer as backward_transfer,
        forgetting as forgetting,
        forward_transfer as forward_transfer,
    )
    from .models import relu_net as relu_net, resnet18 as resnet18
    from .orders import train_orders as train_orders
    from .paths import Route as Route, best_path as best_path
    from .plan import Plan as Plan
    from .planning import choose_order as choose_order
    from .reports import Audit as Audit
    from .tasks import Task as Task
    from .training import Run as Run, train as train

# Names load on first use, so that metrics, paths and `--help` don't wait for torch.
_EXPORTS = {
    "auditing": ["audit", "audit_runs"],
    "continual": ["EWC", "Replay"],
    "data": ["split_tasks"],
    "distances": ["task_distances"],
    "gratings": ["grating_task", "grating_tasks"],
    "greedy": ["next_task"],
    "learner": ["Learner"],
    "loading": ["load_tasks"],
    "metrics": ["average_accuracy", "backward_transfer", "forgetting", "forward_transfer"],
    "models": ["relu_net", "resnet18"],
    "orders": ["train_orders"],
    "paths": ["Route", "best_path"],
    "plan": ["Plan"],
    "planning": ["choose_order"],
    "reports": ["Audit"],
    "tasks": ["Task"],
    "training": ["Run", "train"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> object:
    if name == "__version__":
        return _import_module("importlib.metadata").version(__name__)
    if name == "widgets":
        return _import_module(".widgets", __name__)
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'taskorder' has no attribute {name!r}")
    return getattr(_import_module(f".{_MODULE_OF[name]}", __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
