"""The one route by which a warning leaves forktune."""

import inspect
import os
import sys
import traceback
import warnings

from forktune.core import checks
from forktune.core.errors import ForktuneWarning, InvalidArgumentError
from forktune.diagnostics.codes import ALL_CODES, SAID_ONCE, Code

# In the environment, so that it holds in workers and programs too.
_SILENCED = "FORKTUNE_SILENCE"
# The standard library's frames, such as contextlib's, lie between forktune's own.
_NOT_THE_USERS = {"forktune", *sys.stdlib_module_names}


def silence(*codes: str) -> None:
    """Stop showing the warnings and findings with these codes, here and in child processes."""
    for code in codes:
        if code not in ALL_CODES:
            raise InvalidArgumentError(checks.unknown("code", code, sorted(ALL_CODES)))
    os.environ[_SILENCED] = ",".join(sorted(silenced() | {*codes}))


def silenced() -> set[str]:
    return {*os.environ.get(_SILENCED, "").replace(",", " ").split()}


def warn(code: Code, message: str) -> None:
    """Issue it at the user's own line, however deep in forktune it arises."""
    if code in silenced():
        return
    frames = traceback.walk_stack(inspect.currentframe())
    packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames)
    depths = (depth for depth, name in enumerate(packages, 1) if name not in _NOT_THE_USERS)
    warning = ForktuneWarning(f"{message} [{code}]")
    warning.code = code
    warnings.warn(warning, stacklevel=next(depths, 2))


class WarnOnce:
    """As `warn`, but without repeating itself."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def __call__(self, code: Code, message: str) -> None:
        if (key := code if code in SAID_ONCE else message) not in self._said:
            self._said.add(key)
            warn(code, message)
