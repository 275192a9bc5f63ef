"""Turn sensor time series into bouts of behaviour, with scores that hold on the next subject."""

import lazy_loader

# Each name in __init__.pyi is imported on first use, so that a command loads only what it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
