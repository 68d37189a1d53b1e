"""Each trial's chance of ending best: from its curve, or where it has none from its rank."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from forktune.core.curve import Point
from forktune.core.ranking import as_loss
from forktune.core.records import TrialView
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import at_step, count, ordinal, show, show_values
from forktune.numerics.readings import readings, rungs_below
from forktune.schedulers.auto.budget import Allowance, reached
from forktune.schedulers.auto.constants import Constants
from forktune.schedulers.auto.field import Field, read
from forktune.schedulers.rung import ParetoRung, Rung


class Outlook(NamedTuple):
    """What would come of training a trial to the horizon."""

    # That it scores best of the trials so far, if all were trained; and that it needs more
    # training for that.
    chance: float
    chance_of_gain: float
    # The logarithm of the latter, were the search to go on with fifty more random trials.
    promise: float
    # The expected -log of the share of the trials that end ahead of it.
    merit: float


class Scope(NamedTuple):
    """Which trials compete."""

    # Only those that this could train in full.
    allowance: Allowance | None = None
    # Only those that may yet have a result, which takes constraints that come at the end.
    awaits_constraints: bool = False


class Forecast(ABC):
    """An index of the root trials: the rungs that they reached, and their outlooks."""

    def __init__(self, study: StudyView, constants: Constants, scope: Scope) -> None:
        horizon = study.horizon or 1
        self.levels = (*rungs_below(horizon, constants.most_rungs), horizon)
        # Of the trials that compete: the index of the last rung that each has reached.
        self.rungs: dict[int, int] = {}
        self.arrived: list[set[int]] = [set() for _ in self.levels]
        self.paused: set[int] = set()
        self.results: set[int] = set()  # Those that are complete and feasible.
        self.too_dear: set[int] = set()
        self.curves: set[int] = set()  # Those that reported before the horizon.
        # What the search itself has trained. Neither a crash nor the baseline adds to it.
        self.steps = 0
        self._searched: dict[int, int] = {}
        self._known: dict[int | None, Outlook] = {}
        self._scope, self._margin = scope, constants.margin

    @staticmethod
    def of(study: StudyView, constants: Constants, scope: Scope) -> "Forecast":
        kind = ByCurve if study.settings.ordered and len(study.directions) == 1 else ByRank
        key = (kind, study.horizon, study.scores_by_peak, constants, scope)
        return study.index(key, lambda: kind(study, constants, scope))

    def update(self, study: StudyView, trial: TrialView) -> None:
        if trial.parent is not None or not trial.curve:
            return
        number, limit, is_own = trial.number, self._scope.allowance, trial.source != "added"
        searched = (trial.finishing_from or 0) if trial.protected else reached(study, trial)
        self.steps += searched * is_own - self._searched.get(number, 0)
        self._searched[number] = searched * is_own
        is_complete = trial.state is TrialState.COMPLETE and trial.counts and is_own
        is_dear = bool(limit and not limit.affords(trial, self.levels[-1], self._margin))
        is_out = self._scope.awaits_constraints and trial.state is TrialState.PRUNED
        rungs = self._place(study, trial, competes=trial.counts and not (is_dear or is_out))
        self.rungs.pop(number, None)
        if rungs:
            self.rungs[number] = rungs - 1
        is_paused = trial.state is TrialState.PAUSED and trial.counts
        memberships = [
            (self.results, is_complete and trial.feasible),
            (self.too_dear, is_dear),
            (self.curves, len(trial.curve) > 1 or reached(study, trial) < self.levels[-1]),
            (self.paused, is_paused and reached(study, trial) >= self.levels[0]),
        ]
        for level, arrived in zip(self.levels, self.arrived, strict=True):
            memberships.append((arrived, trial.counts and reached(study, trial) >= level))
        for members, belongs in memberships:
            (members.add if belongs else members.discard)(number)

    def outlooks(self, trials: Sequence[int | None]) -> list[Outlook]:
        """Return those of trials that compete. None stands for one that is yet to be drawn."""
        if missing := [trial for trial in trials if trial not in self._known]:
            self._known.update(zip(missing, self._foresee(missing), strict=True))
        return [self._known[trial] for trial in trials]

    def is_level(self, trial: int) -> bool:
        """Whether nothing has yet told it from the best, as when all are still at chance."""
        return False

    @abstractmethod
    def standing(self, study: StudyView, trial: int) -> str:
        """Return the sentences that begin a reason."""

    @abstractmethod
    def _place(self, study: StudyView, trial: TrialView, *, competes: bool) -> int:
        """Put the trial among its rivals, or take it out. Return how many rungs it stands on."""

    @abstractmethod
    def _foresee(self, trials: list[int | None]) -> list[Outlook]: ...


class ByCurve(Forecast):
    """A small network reads each curve beside the others. Diverged and infeasible ones are out."""

    def __init__(self, study: StudyView, constants: Constants, scope: Scope) -> None:
        super().__init__(study, constants, scope)
        # Until its constraints are known a best report is no result, so it counts only at the end.
        self._holds_best = study.scores_by_peak and scope.awaits_constraints
        self._field = Field(self.levels, scores_last=self._holds_best or not study.scores_by_peak)

    def is_level(self, trial: int) -> bool:
        return self._field.shares_the_lead(trial)

    def standing(self, study: StudyView, trial: int) -> str:
        [outlook], last = self.outlooks([trial]), self._field.readings[trial][-1]
        place, size = self._field.place_of(trial)
        is_past = outlook.chance > 2 * outlook.chance_of_gain and study.scores_by_peak
        is_past &= self._field.leaders(1) == [trial]
        aim = "improving on its lead" if is_past else "ending best"
        value = show((study.trials[trial].curve.at(last.step) or ())[0])
        return (
            f"{at_step(study.unit, last.step)}{_in_words(outlook.chance_of_gain)} chance of {aim}. "
            f"Its {value} ranked {ordinal(place + 1)} of {size} there."
        )

    def _place(self, study: StudyView, trial: TrialView, *, competes: bool) -> int:
        losses = [as_loss(values[0], study.directions[0]) for values in trial.curve.values]
        losses = list(accumulate(losses, min)) if self._holds_best else losses
        found = read(trial.curve.steps, losses, self.levels) if competes and trial.feasible else []
        if found != self._field.readings.get(trial.number, []):
            self._field.put(trial.number, found)
            self._known.clear()
        return len(found)

    def _foresee(self, trials: list[int | None]) -> list[Outlook]:
        from forktune.schedulers.auto.network import outputs

        return [
            Outlook(
                math.exp(_log_chance(best)), math.exp(_log_chance(gain)), _log_chance(on), merit
            )
            for best, gain, on, merit in outputs(list(map(self._field.inputs, trials)))
        ]


class ByRank(Forecast):
    """For a mean over instances, or several objectives: the chance falls as a power of the rank.

    It falls the faster, the less is to come. That is a rule of thumb, so reasons give only
    the rank.
    """

    def __init__(self, study: StudyView, constants: Constants, scope: Scope) -> None:
        super().__init__(study, constants, scope)
        kind = ParetoRung if len(study.directions) > 1 else Rung
        self._ranks = [kind(study.directions, 0, 1) for _ in self.levels]

    def standing(self, study: StudyView, trial: int) -> str:
        rung = self._ranks[self.rungs[trial]]
        step, values = rung.points[trial]
        subject = f"{at_step(study.unit, step)}{show_values(values)}"
        if not study.settings.ordered:
            subject = f"After {count(step, 'instance')}, its mean of {show_values(values)}"
        how = " by Pareto front" if len(values) > 1 else ""
        if (tied := rung.tied_with(trial) - 1) > 0:
            how += f", tied with {count(tied, 'other')}"
        return f"{subject} ranked {ordinal(rung.ahead_of(trial) + 1)} of {len(rung)}{how}."

    def _place(self, study: StudyView, trial: TrialView, *, competes: bool) -> int:
        found = readings(study, trial, self.levels) if competes else {}
        points = [
            Point(step, tuple(map(as_loss, (each.loss for each in row), study.directions)))
            for step, row in found.values()
        ]
        if any(math.isnan(value) for point in points for value in point.values):
            points = []
        for rung, point in zip(self._ranks, points, strict=False):
            rung.put(trial.number, point, paused=False)
        for rung in self._ranks[len(points) :]:
            if trial.number in rung.points:
                rung.discard(trial.number)
        self._known.clear()
        return len(points)

    def _foresee(self, trials: list[int | None]) -> list[Outlook]:
        return list(map(self._by_place, trials))

    def _by_place(self, trial: int | None) -> Outlook:
        size = len(self.rungs)
        if trial is None:
            return Outlook(chance := 1 / (size + 1), chance, math.log(chance), 0)
        rung = self._ranks[self.rungs[trial]]
        place = rung.ahead_of(trial) + (rung.tied_with(trial) + 1) / 2
        to_come = 1 - self.levels[self.rungs[trial]] / (self.levels[-1] + 1)
        chance = max(place ** (-2 / to_come), sys.float_info.min) / 2
        return Outlook(chance, chance, math.log(chance), math.log(size / place))


def _log_chance(logit: float) -> float:
    return min(logit, 0) - math.log1p(math.exp(-abs(logit)))


def _in_words(chance: float) -> str:
    """Return such words as "about a 2%", with no more digits than the forecast is good for."""
    percent = 100 * chance
    if not 0.5 <= percent < 92.5:
        return "under a 1%" if percent < 1 else "over a 90%"
    rounded = max(round(percent), 1) if percent < 10 else 5 * round(percent / 5)
    return f"about {'an' if str(rounded).startswith('8') else 'a'} {rounded}%"
