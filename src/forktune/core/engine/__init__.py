"""The engine: a view and a request go in, events and a reply come out.

It has no I/O, no clock and no ambient randomness, so the same log and request always give the
same outcome.
"""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from forktune.core import requests
from forktune.core.engine import (
    by_hand,
    claims,
    endings,
    idle_forks,
    params,
    rehearsal,
    reports,
    retention,
    runs,
    setup,
    steering,
)
from forktune.core.engine.turn import Plugins, Turn
from forktune.core.events import Configured, Planned
from forktune.core.requests import Request

__all__ = ["Plugins", "Turn", "handle"]

_HANDLERS: dict[type, Callable[[Turn, Any], Any]] = {
    requests.Configure: setup.configure,
    requests.BeginRun: setup.begin_run,
    requests.OpenRun: runs.open_run,
    requests.CloseRun: runs.close_run,
    requests.Learn: setup.learn,
    requests.Enqueue: by_hand.enqueue,
    requests.ForkByHand: by_hand.fork,
    requests.Add: by_hand.add,
    requests.StopTrial: steering.stop_trial,
    requests.StopRuns: steering.stop_runs,
    requests.ResumeTrial: steering.resume,
    requests.Discard: steering.discard,
    requests.Restore: steering.restore,
    requests.SetConstraint: params.set_constraint,
    requests.Claim: claims.claim,
    requests.Suggest: params.suggest,
    requests.SetAttr: params.set_attr,
    requests.Report: reports.report,
    requests.Finish: endings.finish,
    requests.GiveUp: endings.give_up,
    requests.Fail: endings.fail,
    requests.Release: endings.release,
    requests.OfferStretch: rehearsal.offer_stretch,
    requests.EndSideRun: rehearsal.end_side_run,
    requests.NotLoaded: rehearsal.not_loaded,
    requests.Misfit: idle_forks.misfit,
    requests.Refund: endings.refund,
    requests.Sweep: retention.sweep,
    requests.MarkMissing: retention.mark_missing,
    requests.MarkFound: retention.mark_found,
}

_DECIDING = frozenset(
    {requests.Claim, requests.Report, requests.Finish, requests.GiveUp, requests.Fail}
)


def handle(turn: Turn, request: Request) -> Any:
    """Return the reply, and leave the events in `turn.events`, already folded into its view.

    If it raises, the events must not be stored; and if there are any, the view is spoilt.
    """
    if type(request) in _DECIDING or (type(request) is requests.Release and request.counts):
        _record_context(turn)
    if isinstance(request, requests.Postponable) and request.computed:
        turn.emit(request.computed)
    kind = requests.EndSideRun if rehearsal.ends_a_side_run(turn.view, request) else type(request)
    reply = _HANDLERS[kind](turn, request)
    turn.keep_scheduler_state()
    return reply


def _record_context(turn: Turn) -> None:
    """A decision can be replayed only if the log shows its revision, and the bound that it met."""
    view = turn.view
    if (settings := turn.plugins.up_to_date(view.settings)) is not view.settings:
        turn.emit(Configured(settings, keeps_state=True))
    if turn.limits.max_forks != view.plan.max_forks:
        turn.emit(Planned(replace(view.plan, max_forks=turn.limits.max_forks)))
