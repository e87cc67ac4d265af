"""How much the order of tasks matters in continual learning, and which order to use."""

from importlib import import_module as _import

import lazy_loader as _lazy_loader

from ._public import MODULES as _MODULES

# The names in __init__.pyi load on first use, so that metrics, paths and `--help` don't wait for torch.
_load, __dir__, _names = _lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name not in _MODULES]


def __getattr__(name: str) -> object:
    return _import("importlib.metadata").version(__name__) if name == "__version__" else _load(name)
