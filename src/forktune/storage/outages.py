"""Faults of a storage that may pass, and waiting for them to."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

from forktune.core import checks
from forktune.core.errors import StorageError
from forktune.diagnostics.warning import warn

T = TypeVar("T")

PATIENCE_VARIABLE = "FORKTUNE_PATIENCE"
_DEFAULT_PATIENCE = 60.0
_SECONDS_BEFORE_WARNING = 10.0
_LONGEST_PAUSE = 0.5


class Outage(StorageError):
    """A lost connection or a full disk. The same request may succeed later."""


class Wait:
    """One request's wait for the storage, counted from its first failure."""

    def __init__(self, patience: float | None = None) -> None:
        self._patience = _configured_patience() if patience is None else patience
        self._began = time.monotonic()
        self._warned = False

    def pause(self, outage: Outage) -> None:
        """Return when it is time to try again, or raise once patience has run out."""
        waited = time.monotonic() - self._began
        if waited >= self._patience:
            raise StorageError(
                f"{outage} forktune kept trying for {self._patience:g} s ({PATIENCE_VARIABLE} "
                "sets that). Fix it and run again; no trial is lost."
            ) from None
        if waited >= _SECONDS_BEFORE_WARNING and not self._warned:
            self._warned = True
            message = f"{outage} Trying again, for up to {self._patience:g} s."
            warn("storage-waiting", message)
        time.sleep(min(waited / 2, _LONGEST_PAUSE))


def patiently(action: Callable[[], T], patience: float | None = None) -> T:
    wait = None
    while True:
        try:
            return action()
        except Outage as outage:
            wait = wait or Wait(patience)
            wait.pause(outage)


def _configured_patience() -> float:
    given = os.environ.get(PATIENCE_VARIABLE) or _DEFAULT_PATIENCE
    try:
        return checks.finite(PATIENCE_VARIABLE, float(given), minimum=0)
    except ValueError:
        raise StorageError(
            f"The storage failed, and {PATIENCE_VARIABLE}={given!r} is not a number of seconds."
        ) from None
