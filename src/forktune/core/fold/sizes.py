"""Folding what gives a trial a size, or a horizon of its own."""

from forktune.core import events
from forktune.core.cooldown import cooling_from
from forktune.core.records import TrialView
from forktune.core.sizes import HORIZON, Size
from forktune.core.view import StudyView


def sized(view: StudyView, event: events.Sized) -> None:
    trial = view.trials[event.trial]
    give_size(trial, event.size)
    trial.size_reason, trial.proposed = event.reason, dict(event.proposed)
    view.touch(trial)


def give_size(trial: TrialView, size: Size | None) -> None:
    trial.size = dict(size or {})
    if HORIZON in trial.size:
        _pin(trial, int(trial.size[HORIZON]))


def pin_cooling_trials(view: StudyView) -> None:
    """The horizon is about to change. A trial that has begun to cool ends where it meant to."""
    if (share := view.settings.cooldown) and view.horizon:
        start = cooling_from(view.horizon, share)
        for trial in view.trials:
            furthest = max(each.last_step or each.start_step for each in trial.replicas)
            if not trial.own_horizon and furthest > start:
                _pin(trial, view.horizon)


def _pin(trial: TrialView, horizon: int) -> None:
    for replica in trial.replicas:
        replica.own_horizon = horizon
