"""Live views for JupyterLab."""

from .distances import distance_explorer
from .gratings import grating_explorer
from .playground import order_playground

__all__ = ["distance_explorer", "grating_explorer", "order_playground"]
