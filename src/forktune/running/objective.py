"""Running an objective once, the same way inline and on a worker."""

import gc
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

from msgspec.structs import replace

from forktune.checkpoints.store import CheckpointStore
from forktune.core.errors import ForktuneError, ProgramError
from forktune.core.events import Failure
from forktune.core.records import AttemptId
from forktune.core.requests import Assignment, Fail, Finish
from forktune.running import gpu_leftovers
from forktune.running.launchers import marking_children
from forktune.running.scopes import leaving_no_run_open
from forktune.running.signals import DriverLeft, Terminated
from forktune.trial import Link, RunningAttempt, Trial, Unwind
from forktune.trial.rehearsal import link_for

Objective: TypeAlias = Callable[[Trial], Any]
# The request that ends the attempt, or the fault outside the objective that cut it short.
Ending: TypeAlias = Finish | Fail | ForktuneError

# The trial whose objective each thread is running.
RUNNING: dict[int, Trial] = {}

_MAX_ERROR_CHARACTERS = 20_000
_NO_TERMINAL = (
    "The debugger quit, which ends the run as Ctrl-C does. A debugger needs a terminal, and a "
    "worker process has none: run with one worker and executor='inline'."
)


class ExternalObjective:
    """An objective that only supervises another program, which has `grace` seconds to stop."""

    grace: float
    folder: Path
    # Whether its scores are found in what it prints anyway.
    is_unchanged = False

    def check_sharing(self, workers: int, replicates: int) -> None:
        """Raise if that many cannot run at once."""

    def definition(self) -> list[object]:
        """Return what its scores depend on, for its fingerprint."""
        raise NotImplementedError


def run_objective(
    objective: Objective, assignment: Assignment, link: Link, store: CheckpointStore
) -> Ending:
    """Run one attempt, free its memory, and return how it ended."""
    collections, link = _older_collections(), link_for(assignment, link)
    ending = _call(objective, RunningAttempt(assignment, link, store, asked=False))
    gpu_leftovers.reset_crowded_compiler()
    # Models tend to hold cycles, and the next trial needs their memory. A full collection is slow,
    # and only needed if one of the collector's own runs has aged the objective's objects.
    gc.collect(1 if _older_collections() == collections else 2)
    gpu_leftovers.release_cached_memory()
    return ending


def failure(attempt: AttemptId, error: BaseException | str) -> Fail:
    """Return the request that fails an attempt with `error`, traceback included."""
    if isinstance(error, str | ProgramError):
        return Fail(attempt, _storable(str(error)) or "It failed.")
    trace = traceback.TracebackException.from_exception(error)
    headline = f"{type(error).__name__}: {trace}" if str(trace) else type(error).__name__
    details = "".join(trace.format()).rstrip() if error.__traceback__ else ""
    data = Failure(_storable(str(trace)), type(error).__name__)
    if frame := next(reversed(trace.stack), None):
        file, code = _storable(frame.filename), _storable(frame.line or "")
        data = replace(data, file=file, line=frame.lineno or 0, function=frame.name, code=code)
    return Fail(attempt, _storable(headline), _storable(details), failure=data)


def _call(objective: Objective, attempt: RunningAttempt) -> Ending:
    thread = threading.get_ident()
    outer, RUNNING[thread] = RUNNING.get(thread), Trial(attempt)
    try:
        with leaving_no_run_open(), marking_children():
            return attempt.finish(objective(RUNNING[thread]))
    except BaseException as error:
        if signal := _signal_within(error):
            if not isinstance(signal, Unwind):
                raise signal from None
            return signal.error.with_traceback(None) if signal.error else Finish(attempt.id)
        if _quits_a_debugger(error):
            if not (sys.stdin and sys.stdin.isatty()):
                attempt.link.warn("debugger", _NO_TERMINAL)
            raise KeyboardInterrupt from None
        from_objective = error.__traceback__ and error.__traceback__.tb_next
        return attempt.timed(failure(attempt.id, error.with_traceback(from_objective)))
    finally:
        RUNNING.pop(thread)
        RUNNING.update({thread: outer} if outer else {})
        attempt.progress.close()
        attempt.saver.store.tidy()


def _signal_within(error: BaseException) -> BaseException | None:
    """Return what is no fault of the objective's, though a task group may have wrapped it."""
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(_signal_within, error.exceptions)), None)
    is_signal = isinstance(error, Unwind | KeyboardInterrupt | Terminated | DriverLeft)
    return error if is_signal else None


def _quits_a_debugger(error: BaseException) -> bool:
    """Newer versions of Python exit from the debugger, where older ones raise `BdbQuit`."""
    frames = traceback.walk_tb(error.__traceback__)
    return type(error).__name__ == "BdbQuit" or (
        isinstance(error, SystemExit)
        and any(f.f_globals.get("__name__") == "pdb" for f, _ in frames)
    )


def _older_collections() -> list[int]:
    return [generation["collections"] for generation in gc.get_stats()[1:]]


def _storable(text: str) -> str:
    if len(text) > _MAX_ERROR_CHARACTERS:
        half = _MAX_ERROR_CHARACTERS // 2
        text = f"{text[:half]}\n[…]\n{text[-half:]}"
    return text.encode(errors="backslashreplace").decode()
