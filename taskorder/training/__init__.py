"""One run."""

import lazy_loader

# Loaded on first use, since `taskorder.stage` is built from this folder and joint training from that.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
