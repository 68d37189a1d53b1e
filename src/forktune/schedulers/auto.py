"""The scheduler that needs no settings."""

import math
from collections import defaultdict
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

from forktune.core.checks import Scalar
from forktune.core.decisions import Command, Continue, Decision, Pause, Prune, Resume
from forktune.core.errors import SchedulerError
from forktune.core.records import TrialView
from forktune.core.sampler import Sampler
from forktune.core.settings import Settings
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import at_step, count, ordinal, show, show_values
from forktune.numerics.outlook import outlooks, rungs_below
from forktune.samplers import AutoSampler, GridSampler
from forktune.schedulers.base import BuiltInScheduler
from forktune.schedulers.rung import ParetoRung, Rung

_LEAST_SHARE = Fraction(1, 3)
# A trial this far outside the share that continues, behind at least this many, will not get back.
_HOPELESS_MARGIN, _HOPELESS_BEHIND = Fraction(1, 6), 10


@dataclass(frozen=True)
class Auto(BuiltInScheduler):
    """Prunes, pauses and samples, given only the study's horizon. It never forks.

    It is successive halving with promotion, on rungs at a half, a quarter, ... of the horizon.
    The best third of a rung goes on, ranked by a score that allows for noise and for trend. The
    rest pause, or are pruned if they are far behind or have no checkpoint. With several
    objectives they rank by Pareto front. An objective that never reports needs no horizon.

    >>> import forktune as ft
    >>> def train(trial):
    ...     floor = (trial.suggest_float("x", 0, 10) - 3) ** 2
    ...     for step in trial.steps():
    ...         trial.report(floor + 1 / step, step, state="weights")
    >>> study = ft.Study("auto", storage=":memory:", horizon=32, scheduler=ft.Auto())
    >>> _ = study.run(train, budget=10 * 32, progress=False)
    >>> round(study.best.params["x"]), len(study.trials) > 50
    (3, True)
    """

    stored_name = "Auto"
    revision = 1

    capabilities = BuiltInScheduler.capabilities.replace(pauses=True)

    def check(self, settings: Settings) -> None:
        super().check(settings)
        self._require_rising_steps(settings)
        for level in rungs_below(settings.horizon or 1):
            self._require_meetings_at(settings, level, "rung")

    def default_sampler(self) -> Sampler:
        return AutoSampler()

    def on_report(
        self, study: StudyView, trial: TrialView, step: int, values: tuple[float, ...]
    ) -> Decision:
        if (level := self._crossed(study, trial, step)) is None:
            return Continue()
        rung, number = self._rungs(study)[level], trial.number
        if any(map(math.isnan, rung.points[number].values)):
            return Prune(f"{at_step(study.unit, step)}its value is NaN, which never continues.")
        if self._passes(study, rung, number):
            wait = self._opening(study) if trial.resumable else None
            return Pause(f"{wait} {self._standing(study, rung, number)}") if wait else Continue()
        may_return = trial.resumable and not self._is_hopeless(study, rung, number)
        return (Pause if may_return else Prune)(self._standing(study, rung, number))

    def resume_candidates(self, study: StudyView) -> list[Command]:
        for _, rung in sorted(self._rungs(study).items(), reverse=True):
            best = rung.first_paused()
            if best is not None and self._passes(study, rung, best) and not self._opening(study):
                return [Resume(best, self._standing(study, rung, best))]
        return []

    def judges(self, study: StudyView, trial: TrialView, step: int) -> bool:
        return self._crossed(study, trial, step) is not None

    def needs_checkpoint(self, study: StudyView, trial: TrialView, step: int) -> bool:
        return self.judges(study, trial, step)

    def next_decision_step(self, study: StudyView, trial: TrialView, after: int) -> int | None:
        return next((level for level in rungs_below(study.horizon or 1) if level > after), None)

    def _crossed(self, study: StudyView, trial: TrialView, step: int) -> int | None:
        """The highest rung that the report at `step` is the first to reach."""
        if study.horizon is None:
            raise SchedulerError(
                f"Auto needs a horizon to judge reports: the {study.unit} at which a trial is "
                "fully trained. Pass horizon= to forktune.Study."
            )
        before = trial.step_before(step)
        return max((at for at in rungs_below(study.horizon) if before < at <= step), default=None)

    def _rungs(self, study: StudyView) -> dict[int, Rung]:
        return study.index((self, study.horizon), lambda: _Rungs(self, study)).by_level

    def _passes(self, study: StudyView, rung: Rung, trial: int) -> bool:
        """Tied trials take their middle place, so a crowd passes as one only if it leads."""
        ahead = rung.ahead_of(trial)
        place = ahead + (rung.tied_with(trial) + 1) / 2
        return not ahead or place <= math.ceil(len(rung) * self._share(study))

    def _is_hopeless(self, study: StudyView, rung: Rung, trial: int) -> bool:
        bar = len(rung) * (self._share(study) + _HOPELESS_MARGIN)
        return rung.ahead_of(trial) >= max(math.ceil(bar), _HOPELESS_BEHIND)

    def _share(self, study: StudyView) -> Fraction:
        """Of few trials more go on, or the choice among them would be made in the first steps."""
        if (trials := _most_trials(study)) is None:
            return _LEAST_SHARE
        rungs = len(rungs_below(study.horizon or 1))
        return max(_LEAST_SHARE, Fraction(round(100 * trials ** (-1 / rungs)), 100))

    def _opening(self, study: StudyView) -> str | None:
        """Why not even the best goes on yet: the first to arrive would be trained in full."""
        steps = study.horizon or 1
        if study.steps_spent >= steps or study.roots == study.plan.trials:
            return None
        if (grid := _grid(study)) and GridSampler(grid).ran_out(study):
            return None
        return f"No trial goes on until {count(steps, study.unit)} are spent on starting trials."

    def _standing(self, study: StudyView, rung: Rung, trial: int) -> str:
        """For example: At step 4, 0.61 (scored 0.58) ranked 7th of 9, and the best 3 continue."""
        step, scores = rung.points[trial]
        values = show_values(study.trials[trial].curve.at(step) or ())
        scored = "" if values == show_values(scores) else f" (scored {show_values(scores)})"
        place = f"{ordinal(rung.ahead_of(trial) + 1)} of {len(rung)}"
        if (tied := rung.tied_with(trial) - 1) > 0:
            place += f", tied with {count(tied, 'other')}"
        size = math.ceil(len(rung) * self._share(study))
        who = "the best one continues" if size == 1 else f"the best {size} continue"
        last = show(rung.ranking[size - 1].value)
        bar = "by Pareto front" if len(scores) > 1 else f"({last} or better)"
        return f"{at_step(study.unit, step)}{values}{scored} ranked {place}, and {who} {bar}."


class _Rungs:
    """An index of the view: each trial that has not failed, on every rung that it has reached."""

    def __init__(self, auto: Auto, study: StudyView) -> None:
        kind = ParetoRung if len(study.directions) > 1 else Rung
        new_rung = partial(kind, study.directions, auto.objective_index, _LEAST_SHARE.denominator)
        self.by_level: dict[int, Rung] = defaultdict(new_rung)

    def update(self, study: StudyView, trial: TrialView) -> None:
        points = outlooks(trial, study.horizon or 1, study.directions)
        for level, point in points.items():
            if trial.state is TrialState.FAILED:
                self.by_level[level].discard(trial.number)
            elif level != study.horizon:
                paused = trial.state is TrialState.PAUSED and level == max(points)
                self.by_level[level].put(trial.number, point, paused=paused)


def _most_trials(study: StudyView) -> int | None:
    cells = math.prod(map(len, grid.values())) if (grid := _grid(study)) else None
    return min(filter(None, (study.plan.trials, cells)), default=None)


def _grid(study: StudyView) -> dict[str, list[Scalar]] | None:
    sampler = study.settings.sampler
    return sampler.arguments["grid"] if sampler.name == GridSampler.stored_name else None
