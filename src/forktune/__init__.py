"""Hyperparameter tuning with trials that can be pruned, paused, resumed and forked."""

import lazy_loader

__version__ = "0.3.0"

# The names are in __init__.pyi. Each loads at first use, which keeps the import quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
