"""Running an objective once, the same way inline and on a worker."""

import gc
import traceback
from collections.abc import Callable
from typing import Any, TypeAlias

from forktune.core.errors import ForktuneError, ProgramError
from forktune.core.records import AttemptId
from forktune.core.requests import Assignment, Fail, Finish
from forktune.storage.checkpoints import CheckpointStore
from forktune.trial import Link, RunningAttempt, Trial, Unwind
from forktune.workers.signals import Terminated

Objective: TypeAlias = Callable[[Trial], Any]
# The request that ends the attempt, or the fault outside the objective that cut it short.
Ending: TypeAlias = Finish | Fail | ForktuneError

_MAX_ERROR_CHARACTERS = 20_000


class ExternalObjective:
    """An objective that only supervises another program, which has `grace` seconds to stop."""

    grace: float


def run_objective(
    objective: Objective, assignment: Assignment, link: Link, store: CheckpointStore
) -> Ending:
    """Run one attempt, free its memory, and return how it ended."""
    collections = _older_collections()
    ending = _call(objective, RunningAttempt(assignment, link, store, asked=False))
    # Models tend to hold cycles, and the next trial needs their memory. A full collection is slow,
    # and only needed if one of the collector's own runs has aged the objective's objects.
    gc.collect(1 if _older_collections() == collections else 2)
    return ending


def failure(attempt: AttemptId, error: BaseException | str) -> Fail:
    """Return the request that fails an attempt with `error`, traceback included."""
    if isinstance(error, str | ProgramError):
        return Fail(attempt, _storable(str(error)) or "It failed.")
    trace = traceback.TracebackException.from_exception(error)
    headline = f"{type(error).__name__}: {trace}" if str(trace) else type(error).__name__
    details = "".join(trace.format()).rstrip() if error.__traceback__ else ""
    return Fail(attempt, _storable(headline), _storable(details))


def _call(objective: Objective, attempt: RunningAttempt) -> Ending:
    try:
        return attempt.finish(objective(Trial(attempt)))
    except Unwind as unwind:
        if unwind.error is None:
            return Finish(attempt.id)
        return unwind.error.with_traceback(None)
    except (KeyboardInterrupt, Terminated):
        raise
    except (Exception, SystemExit) as error:
        from_objective = error.__traceback__ and error.__traceback__.tb_next
        return failure(attempt.id, error.with_traceback(from_objective))
    finally:
        attempt.saver.store.tidy()


def _older_collections() -> list[int]:
    return [generation["collections"] for generation in gc.get_stats()[1:]]


def _storable(text: str) -> str:
    if len(text) > _MAX_ERROR_CHARACTERS:
        half = _MAX_ERROR_CHARACTERS // 2
        text = f"{text[:half]}\n[…]\n{text[-half:]}"
    return text.encode(errors="backslashreplace").decode()
