"""How far a run is towards each of its limits. The terminal's bar and the page both show this."""

from typing import NamedTuple

from forktune.core.records import TrialView
from forktune.core.runs import RunRecord
from forktune.core.scheduler import Scheduler, capabilities_of
from forktune.core.settings import Limits
from forktune.core.standings import reached
from forktune.core.states import TrialState
from forktune.core.view import StudyView

# The share of a limit that a run must have used, before its pace says anything.
_LEAST_FOR_A_PACE = 0.02


class Remaining(NamedTuple):
    seconds: float
    # The name of the limit that will be met first.
    limit: str


def shares_done(
    view: StudyView, limits: Limits, seconds: float, scheduler: Scheduler | None
) -> dict[str, float]:
    """Return, by the name of each limit, the share that is used. The run has taken `seconds`."""
    shares = {}
    if trials := limits.trials:
        going_on = [*view.in_flight(), *(view.trials[number] for number in view.ready)]
        if scheduler and capabilities_of(scheduler).synchronous:
            going_on += view.by_state[TrialState.PAUSED].values()
        left = max(trials - view.roots, 0) + sum(_share_left(view, trial) for trial in going_on)
        shares["trials"] = 1 - left / trials
    if limits.budget:
        shares["budget"] = view.steps_spent / limits.budget
    if limits.max_cost:
        shares["max_cost"] = view.cost_spent / limits.max_cost
    if limits.timeout:
        shares["timeout"] = seconds / limits.timeout
    return {name: min(max(share, 0.0), 1.0) for name, share in shares.items()}


def remaining(run: RunRecord, shares: dict[str, float], seconds: float) -> Remaining | None:
    """Return the time until its nearest limit, at its own pace so far."""
    limits = run.limits
    at_first = {
        "trials": run.trials_before / (limits.trials or 1),
        "budget": run.steps_before / (limits.budget or 1),
        "max_cost": run.cost_before / (limits.max_cost or 1),
    }
    times = [Remaining(max(limits.timeout - seconds, 0), "timeout")] if limits.timeout else []
    for name in shares.keys() & at_first.keys():
        done, left = shares[name] - at_first[name], 1 - shares[name]
        if done > _LEAST_FOR_A_PACE * left:
            times.append(Remaining(seconds * left / done, name))
    return min(times, default=None)


def _share_left(view: StudyView, trial: TrialView) -> float:
    horizon = view.horizon_of(trial)
    return max(1 - reached(view, trial) / horizon, 0) if horizon else 1.0
