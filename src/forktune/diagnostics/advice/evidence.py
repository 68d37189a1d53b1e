"""The trials that advice rests on, and the facts about them that several checks share."""

import math
from functools import cached_property

import numpy as np

from forktune.core import standings
from forktune.core.checks import Scalar
from forktune.core.errors import NoResultError
from forktune.core.ranking import as_loss
from forktune.core.records import TrialView
from forktune.core.space import Numeric, Space
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.diagnostics.advice.prospect import loss_of
from forktune.numerics.arrays import Array, mid_ranks
from forktune.results import importance
from forktune.results.facts import latest_space, names_in
from forktune.results.failures import failures
from forktune.results.importance import RankModel

# With more, a fit would hold up the end of a run.
_MOST_PARAMETERS = 24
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
    def complete(self) -> list[TrialView]:
        """Those of them that trained to their end."""
        return [trial for trial in self.ranked if trial.state is TrialState.COMPLETE]

    @cached_property
    def stopped(self) -> list[TrialView]:
        """The trials that have run and stopped, well or not, and that the user has kept."""
        return [
            trial
            for trial in self.view.trials
            if (trial.state.finished or trial.state is TrialState.PAUSED)
            and not (trial.discarded or trial.refunded)
        ]

    @cached_property
    def failed(self) -> list[list[TrialView]]:
        """The report's groups of failed trials, less those that the user has thrown out."""
        stopped = {trial.number for trial in self.stopped}
        return [g for g in failures(self.view) if any(trial.number in stopped for trial in g)]

    @cached_property
    def diverged(self) -> list[TrialView]:
        """The trials that ended on NaN, whatever an earlier report scored."""

        def ends(trial: TrialView) -> tuple[float, ...]:
            return (*(self.view.score(trial) or ()), *(self.view.reported_score(trial) or ()))

        return [t for t in self.stopped if t.counts and any(map(math.isnan, ends(t)))]

    @cached_property
    def lost(self) -> list[list[TrialView]]:
        """The trials that gave no usable result, by cause. A model of results does not see them."""
        infeasible = [trial for trial in self.stopped if not trial.feasible]
        rejected = [trial for trial in self.stopped if trial.rejected]
        return list(filter(None, [*self.failed, self.diverged, infeasible, rejected]))

    @cached_property
    def spaces(self) -> dict[str, Space]:
        trials = [trial for trial in self.view.trials if not trial.discarded]
        found = {name: latest_space(trials, name) for name in names_in(t.spaces for t in trials)}
        return {name: space for name, space in found.items() if space}

    def loss(self, trial: TrialView) -> float:
        return loss_of(self.view, trial)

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
    def model(self) -> RankModel | None:
        """The model behind `Study.importance`. Most of its trials may have stopped early."""
        return self.model_of(self.view.trials)

    @cached_property
    def late_model(self) -> RankModel | None:
        """The same, of the complete trials alone. What learns fastest often ends worse."""
        return self.model_of(self.complete)

    def model_of(self, trials: list[TrialView]) -> RankModel | None:
        if len(self.spaces) > _MOST_PARAMETERS:
            return None
        try:
            in_order = sorted(trials, key=lambda trial: trial.number)
            return RankModel(self.view, importance.evidence(self.view, in_order))
        except NoResultError:
            return None


def rank_correlation(one: Array, other: Array) -> float:
    first, second = (mid_ranks(each) - 0.5 for each in (one, other))
    scale = np.sqrt((first @ first) * (second @ second))
    return float(first @ second / scale) if scale else math.nan


def _place(space: Space, value: Scalar) -> float:
    if not isinstance(space, Numeric):
        return space.options.index(value) if value in space.options else math.nan
    is_inside = isinstance(value, int | float) and space.low <= value <= space.high
    return space.to_unit(value) if is_inside else math.nan  # type: ignore[arg-type]
