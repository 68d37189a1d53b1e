"""Ending a run whose search has stopped gaining."""

from forktune.core import standings
from forktune.core.records import TrialView
from forktune.core.view import StudyView
from forktune.core.wording import count
from forktune.diagnostics.advice.prospect import last_gain, prospect


class Patience:
    """It reads only the study, so a rerun after a crash ends where the first run would have."""

    def __init__(self, trials: int) -> None:
        self._trials = trials
        self._leaders: list[int] = []
        self._last_gain: TrialView | None = None

    def why_spent(self, view: StudyView) -> str | None:
        if (leaders := view.leaders) != self._leaders:
            self._leaders, self._last_gain = list(leaders), last_gain(view) if leaders else None
        if (gain := self._last_gain) is None:
            return None
        length = (view.horizon or standings.reached(view, gain)) if gain.curve else 1
        full_trial = max(length, 1) * view.settings.replicates
        waited = (view.steps_spent - gain.spent_at_ending) // full_trial
        if waited < self._trials:
            return None
        # A search may go that long without a gain by luck, so one with prospects waits once more.
        if waited < 2 * self._trials and (more := prospect(view)):
            share = self._trials * full_trial / view.steps_spent
            if more.expected_from(share) > more.noise:
                return None
        return (
            f"Since trial {gain.number}, the training of {count(waited, 'full trial')} has "
            "gained nothing beyond the noise."
        )
