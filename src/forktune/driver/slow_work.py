"""Samplers' draws and schedulers' fits, which must hold no lock and delay no other worker."""

import threading
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from msgspec.structs import replace

from forktune.core import checks
from forktune.core.engine import Plugins
from forktune.core.engine.params import with_draw
from forktune.core.errors import SchedulerError
from forktune.core.events import Computed
from forktune.core.requests import Claim, Report, Suggest
from forktune.core.view import SlowWorkNeeded, StudyView
from forktune.driver.cached_view import CachedView
from forktune.storage.log import Log

T = TypeVar("T")


class Postponed(Exception):
    """A request needs slow work first. Nothing was recorded.

    `prepare()` does the work, on any thread, and returns the request to send in its place.
    """

    def __init__(self, prepare: Callable[[], Any]) -> None:
        super().__init__("the request needs slow work first")
        self.prepare = prepare


class UseLog(Protocol):
    def __call__(self, action: Callable[[], T], /) -> T: ...


class Drawer:
    """Runs the sampler, for one request at a time."""

    def __init__(self, log: Log, plugins: Plugins) -> None:
        self._plugins = plugins
        self._own = CachedView(log)
        self._lock = threading.Lock()

    def draw(self, request: Suggest, use_log: UseLog, view: StudyView | None = None) -> Suggest:
        """Return the request with its draw. With no `view`, it folds one that nobody else needs."""
        with self._lock:
            if view is None:
                use_log(self._own.catch_up)
                view = self._own.view
            return with_draw(
                view, self._plugins, request, lambda at: use_log(lambda: self._own.as_of(at))
            )


def with_result(request: Claim | Report, needed: SlowWorkNeeded) -> Claim | Report:
    """Do a scheduler's slow work, and return the request with its result."""
    try:
        value = checks.plain("The result", needed.work())
    except Exception as error:
        raise SchedulerError(
            f"The scheduler failed to compute {needed.key!r}: {type(error).__name__}: {error}"
        ) from error
    return replace(request, computed=Computed(needed.key, value))
