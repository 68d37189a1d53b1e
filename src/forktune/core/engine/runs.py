"""Putting a run's limits and its ending on record."""

from forktune.core.engine.turn import Turn
from forktune.core.events import RunClosed, RunOpened
from forktune.core.requests import CloseRun, OpenRun


def open_run(turn: Turn, request: OpenRun) -> None:
    turn.consult(lambda scheduler: None)  # A run that it refuses must leave no trace.
    if request.owner not in turn.view.runs:
        turn.emit(RunOpened(request.owner, request.limits, request.patience))


def close_run(turn: Turn, request: CloseRun) -> None:
    if request.owner in turn.view.runs:
        turn.emit(RunClosed(request.owner, request.stopped_by, request.reason))
