"""Noticing that a study which minimizes by default was probably meant to maximize."""

import math
from statistics import median

from forktune.core.records import TrialView
from forktune.core.states import TrialState
from forktune.core.view import StudyView

# A curve of two reports counts as half. A scheduler may stop nearly all that soon, if they rise.
_FEWEST_CURVES = 5
_NEARLY_ALL = 0.85
_TIMES_THE_NOISE = 3


class _Trends:
    def __init__(self) -> None:
        self.judged: set[int] = set()
        self.rising: set[int] = set()

    def update(self, study: StudyView, trial: TrialView) -> None:
        self.judged.discard(trial.number)
        self.rising.discard(trial.number)
        if trial.state is TrialState.RUNNING or trial.start_step or not trial.counts:
            return
        if len(trial.curve) >= 2:
            self.judged.add(trial.number)
            if _clearly_rises([value for (value,) in trial.curve.values]):
                self.rising.add(trial.number)


def rising_trials(view: StudyView) -> set[int]:
    """Return the trials whose curves clearly rise, if nearly all do and no direction was given."""
    if not (view.settings.direction_is_default and view.settings.ordered):
        return set()
    trends = view.index(_Trends, _Trends)
    return trends.rising if len(trends.rising) >= _NEARLY_ALL * len(trends.judged) else set()


def doubt_about_direction(view: StudyView) -> str | None:
    rising = rising_trials(view)
    if sum(1 if len(view.trials[n].curve) > 2 else 0.5 for n in rising) < _FEWEST_CURVES:
        return None
    return (
        f"The scores of {len(rising)} trials rise as they train, but a study minimizes unless told "
        'otherwise. Pass direction="maximize" if higher is better, or else direction="minimize". '
        "The study then goes on with the trials that it has."
    )


def _clearly_rises(values: list[float]) -> bool:
    """Whether it ends well above its start, and never was much below it."""
    if not all(map(math.isfinite, values)):
        return False
    bends = zip(values, values[1:], values[2:], strict=False)
    noise = median([abs(a - 2 * b + c) for a, b, c in bends] or [0]) / 2
    first, late = values[0], values[len(values) // 2 :]
    is_above = min(late) > first and median(late) - first > _TIMES_THE_NOISE * noise
    return is_above and first - min(values) <= noise
