"""How each event changes the view."""

from collections.abc import Callable
from typing import Any

from forktune.core import events
from forktune.core.events import Event
from forktune.core.fold import (
    attempts,
    checkpoints,
    rehearsal,
    reports,
    runs,
    scores,
    sizes,
    steering,
    study,
    trials,
)
from forktune.core.view import StudyView


def apply(view: StudyView, event: Event) -> None:
    _HANDLERS[type(event)](view, event)
    view.position += 1


_HANDLERS: dict[type, Callable[[StudyView, Any], None]] = {
    events.Configured: study.configured,
    events.Planned: study.planned,
    events.RunBegan: study.run_began,
    events.RunOpened: runs.opened,
    events.RunClosed: runs.closed,
    events.Created: trials.created,
    events.Sized: sizes.sized,
    events.Enqueued: trials.enqueued,
    events.Forked: trials.forked,
    events.Started: attempts.started,
    events.ParamSet: trials.param_set,
    events.AttrSet: trials.attr_set,
    events.Reported: reports.reported,
    events.Aggregated: reports.aggregated,
    events.Returned: attempts.returned,
    events.Saved: checkpoints.saved,
    events.Spent: reports.spent,
    events.Decided: attempts.decided,
    events.Reprieved: attempts.reprieved,
    events.Commanded: study.commanded,
    events.Paused: attempts.paused,
    events.Woken: attempts.woken,
    events.Released: attempts.released,
    events.Ended: attempts.ended,
    events.Refunded: trials.refunded,
    events.CheckpointsDeleted: checkpoints.checkpoints_deleted,
    events.CheckpointsMissing: checkpoints.checkpoints_missing,
    events.CheckpointsFound: checkpoints.checkpoints_found,
    events.Computed: study.computed,
    events.StateKept: study.state_kept,
    events.Added: trials.added,
    events.ConstraintSet: scores.constraint_set,
    events.Resumed: steering.resumed,
    events.TrialDiscarded: steering.discarded,
    events.TrialRestored: steering.restored,
    events.StopRequested: steering.stop_requested,
    events.Learnt: study.learnt,
    events.StretchChosen: rehearsal.stretch_chosen,
    events.SideRunBegan: rehearsal.side_run_began,
    events.SideRunEnded: rehearsal.side_run_ended,
    events.Rehearsed: rehearsal.rehearsed,
    events.Frozen: rehearsal.frozen,
    events.Overwritten: checkpoints.overwritten,
}
