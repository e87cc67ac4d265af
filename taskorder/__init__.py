"""How much the order of tasks matters in continual learning, and which order to use."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from . import _public

if _TYPE_CHECKING:
    from .auditing.audits import audit
    from .auditing.logs import read_log
    from .auditing.reports import Audit
    from .auditing.run_tables import audit_runs
    from .base.metrics import average_accuracy, backward_transfer, forgetting, forward_transfer
    from .base.paths import Route, best_path
    from .data.blurring import blur_tasks
    from .data.gratings import grating_task, grating_tasks
    from .data.loading import load_tasks
    from .data.splitting import split_tasks
    from .data.tasks import Task
    from .distances.tables import task_distances
    from .planning.best import Best
    from .planning.best_model import train_best
    from .planning.choosing import choose_order
    from .planning.greedy import next_task
    from .planning.plan import Plan
    from .runs.external import External
    from .runs.orders import train_orders
    from .runs.stored_runs import read_store
    from .training.continual import EWC, Replay
    from .training.embedding import embed
    from .training.joint import train_jointly
    from .training.learner import Learner
    from .training.models import relu_net, resnet18
    from .training.problem import Metric, Problem
    from .training.run import Run, train
    from .training.saving import load_model

__all__ = [
    "Audit", "Best", "EWC", "External", "Learner", "Metric", "Plan", "Problem", "Replay", "Route", "Run",
    "Task", "audit", "audit_runs", "average_accuracy", "backward_transfer", "best_path", "blur_tasks",
    "choose_order", "forgetting", "forward_transfer", "grating_task", "grating_tasks", "load_model", "load_tasks",
    "embed", "next_task", "read_log", "read_store", "relu_net", "resnet18", "split_tasks", "task_distances", "train",
    "train_best", "train_jointly", "train_orders",
]


def __getattr__(name: str) -> object:
    # Names load on first use, so that metrics, paths and `--help` don't wait for torch.
    if name == "__version__":
        return _import_module("importlib.metadata").version(__name__)
    if name in _public.MODULES:
        return _import_module(f".{name}", __name__)
    if name not in __all__:
        raise AttributeError(f"module 'taskorder' has no attribute {name!r}")
    return getattr(_import_module(f".{_public.PUBLIC_MODULE[name]}", __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
