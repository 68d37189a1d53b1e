"""Folding the starts and ends of runs."""

from forktune.core import events
from forktune.core.runs import RunRecord
from forktune.core.view import StudyView


def opened(view: StudyView, event: events.RunOpened) -> None:
    spent = (view.roots, view.steps_spent, view.cost_spent)
    view.runs[event.owner] = RunRecord(event.limits, event.patience, view.time, *spent)


def closed(view: StudyView, event: events.RunClosed) -> None:
    view.last_run = run = view.runs.pop(event.owner)
    run.ended_at, run.stopped_by, run.reason = view.time, event.stopped_by, event.reason
