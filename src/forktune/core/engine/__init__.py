"""The engine: a view and a request go in, events and a reply come out.

It has no I/O, no clock and no ambient randomness, so the same log and request always give the
same outcome.
"""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from forktune.core import requests
from forktune.core.engine import claims, endings, params, reports, retention, setup
from forktune.core.engine.turn import Plugins, Turn
from forktune.core.events import Planned
from forktune.core.requests import Request

__all__ = ["Plugins", "Turn", "handle"]

_HANDLERS: dict[type, Callable[[Turn, Any], Any]] = {
    requests.Configure: setup.configure,
    requests.Enqueue: params.enqueue,
    requests.Claim: claims.claim,
    requests.Suggest: params.suggest,
    requests.SetAttr: params.set_attr,
    requests.Report: reports.report,
    requests.Finish: endings.finish,
    requests.GiveUp: endings.give_up,
    requests.Fail: endings.fail,
    requests.Release: endings.release,
    requests.Refund: endings.refund,
    requests.Sweep: retention.sweep,
    requests.Forget: retention.forget,
}


def handle(turn: Turn, request: Request) -> Any:
    """Return the reply, and leave the events in `turn.events`, already folded into its view.

    If it raises, the events must not be stored; and if there are any, the view is spoilt.
    """
    # The log must show the bound that a fork met, or the decision could not be replayed.
    if turn.limits.max_forks != turn.view.plan.max_forks and _may_fork(request):
        turn.emit(Planned(replace(turn.view.plan, max_forks=turn.limits.max_forks)))
    reply = _HANDLERS[type(request)](turn, request)
    turn.keep_scheduler_state()
    return reply


def _may_fork(request: Request) -> bool:
    if isinstance(request, requests.Release):
        return request.counts
    ending = requests.Finish | requests.GiveUp | requests.Fail
    return isinstance(request, requests.Claim | requests.Report | ending)
