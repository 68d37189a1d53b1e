"""The trials that advice rests on, and the facts about them that several checks share."""

import math
from functools import cached_property

import numpy as np

from forktune.analysis.advice.additive import AdditiveFit
from forktune.analysis.facts import latest_space, names_in
from forktune.core import standings
from forktune.core.checks import Scalar
from forktune.core.ranking import as_loss
from forktune.core.records import TrialView
from forktune.core.space import Numeric, Space
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.numerics.arrays import Array, evenly, mid_ranks

_MOST_FITTED, _MOST_PARAMETERS, _MOST_CHOICES = 600, 24, 12
_FEWEST_FITTED = 20
_UNDER_WAY = (TrialState.WAITING, TrialState.RUNNING)


class Evidence:
    def __init__(self, view: StudyView) -> None:
        self.view = view

    @cached_property
    def ranked(self) -> list[TrialView]:
        """The trials that have stopped with a finite score, the best first. Forks are left out."""
        return [
            trial
            for trial in standings.ordered(self.view)
            if trial.parent is None and trial.feasible and trial.state not in _UNDER_WAY
            if math.isfinite(self.loss(trial))
        ]

    @cached_property
    def stopped(self) -> list[TrialView]:
        """The trials that have run and stopped, well or not, and that the user has kept."""
        return [
            trial
            for trial in self.view.trials
            if (trial.state.finished or trial.state is TrialState.PAUSED)
            and not (trial.discarded or trial.refunded)
        ]

    def has_failed(self, trial: TrialView) -> bool:
        scores = self.view.score(trial) or ()
        return trial.state is TrialState.FAILED or any(map(math.isnan, scores))

    @cached_property
    def spaces(self) -> dict[str, Space]:
        trials = [trial for trial in self.view.trials if not trial.discarded]
        found = {name: latest_space(trials, name) for name in names_in(t.spaces for t in trials)}
        return {name: space for name, space in found.items() if space}

    def loss(self, trial: TrialView) -> float:
        return as_loss((self.view.score(trial) or (math.nan,))[0], self.view.directions[0])

    def value(self, loss: float) -> float:
        return as_loss(float(loss), self.view.directions[0])

    def curve(self, trial: TrialView) -> tuple[Array, Array]:
        """Return the steps and losses of its finite reports."""
        sign = as_loss(1.0, self.view.directions[0])
        losses = sign * np.array([values[0] for values in trial.curve.values])
        usable = np.isfinite(losses) & self.view.settings.ordered
        return np.array(trial.curve.steps)[usable], losses[usable]

    def noise(self, trial: TrialView) -> float:
        """Return the deviation of its later reports about their trend, or 0 if they are few."""
        _, losses = self.curve(trial)
        bends = np.diff(losses[len(losses) // 3 :], 2)
        return float(np.sqrt(np.mean(bends**2) / 6)) if len(bends) >= 2 else 0.0

    def places(self, trials: list[TrialView], name: str) -> Array:
        """Return each one's place in [0, 1], or the index of its choice, or NaN if it has none."""
        space = self.spaces[name]
        return np.array(
            [_place(space, t.params[name]) if name in t.params else np.nan for t in trials]
        )

    @cached_property
    def fit(self) -> AdditiveFit | None:
        return self.fit_to(self.ranked)

    def fit_to(self, ranked: list[TrialView]) -> AdditiveFit | None:
        """Return the better model of the trials' losses or of their ranks, if there are enough."""
        trials = [ranked[index] for index in evenly(np.arange(len(ranked)), _MOST_FITTED)]
        sizes = {name: _choices_in(space) for name, space in self.spaces.items()}
        columns = {
            name: (self.places(trials, name), size)
            for name, size in list(sizes.items())[:_MOST_PARAMETERS]
            if size <= _MOST_CHOICES
        }
        if not columns or len(trials) < max(_FEWEST_FITTED, 6 * len(columns)):
            return None
        losses = np.array(list(map(self.loss, trials)))
        targets = [np.linspace(0, 1, len(trials))]
        if all(trial.state is TrialState.COMPLETE for trial in trials):
            above = losses / 2 - losses.min() / 2
            usual = np.median(above) or above.max() or 1.0
            above = np.minimum(above / usual, 1e6)
            targets = [mid_ranks(losses), above, np.sqrt(above), np.log(above + 0.3)]
        elif first := _at_one_step(self, trials):
            targets.append(first[0])
        fits = [AdditiveFit(columns, target) for target in targets if np.ptp(target) > 0]
        return max(fits, key=lambda fit: fit.explained, default=None)


def _at_one_step(evidence: Evidence, trials: list[TrialView]) -> list[Array]:
    """Return their losses at the last step that all reached, if it ranks them as they ended."""
    step = min(trial.last_step or 0 for trial in trials)
    points = [trial.curve.first_from(step) for trial in trials]
    losses = np.array([evidence.value(point.values[0]) if point else np.nan for point in points])
    if not np.isfinite(losses).all() or rank_correlation(losses, np.arange(len(losses))) < 0.9:
        return []
    return [losses]


def rank_correlation(one: Array, other: Array) -> float:
    first, second = (mid_ranks(each) - 0.5 for each in (one, other))
    scale = np.sqrt((first @ first) * (second @ second))
    return float(first @ second / scale) if scale else math.nan


def _choices_in(space: Space) -> int:
    return 0 if isinstance(space, Numeric) else len(space.options)


def _place(space: Space, value: Scalar) -> float:
    if not isinstance(space, Numeric):
        return space.options.index(value) if value in space.options else math.nan
    is_inside = isinstance(value, int | float) and space.low <= value <= space.high
    return space.to_unit(value) if is_inside else math.nan  # type: ignore[arg-type]
