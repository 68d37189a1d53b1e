"""Issues warnings at the user's own line, however deep in forktune they arise."""

import inspect
import sys
import traceback
import warnings

from forktune.core.errors import ForktuneWarning

# The standard library's frames, such as contextlib's, lie between forktune's own.
_NOT_THE_USERS = {"forktune", *sys.stdlib_module_names}


def warn(message: str) -> None:
    frames = traceback.walk_stack(inspect.currentframe())
    packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames)
    depths = (depth for depth, name in enumerate(packages, 1) if name not in _NOT_THE_USERS)
    warnings.warn(message, ForktuneWarning, stacklevel=next(depths, 2))
