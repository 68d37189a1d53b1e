"""Freeze-thaw: pause many trials, extrapolate their curves, and resume the promising few."""

import zlib
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from forktune.core import checks
from forktune.core.capabilities import ScriptedSchedulerCapability
from forktune.core.decisions import Command, Continue, Decision, Pause, Resume
from forktune.core.errors import SchedulerError
from forktune.core.ranking import Ranking, as_loss
from forktune.core.records import TrialView
from forktune.core.result import FrozenTrial
from forktune.core.settings import SchedulerState, Settings
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import at_step, ordinal, show
from forktune.numerics import atune
from forktune.numerics.ladder import checked_factor, is_promotable, quota
from forktune.schedulers.base import BuiltInScheduler
from forktune.schedulers.pow3 import fit_pow3

_KIND, _VERSION = atune.FREEZE_THAW_BLOB_KIND, atune.FREEZE_THAW_BLOB_VERSION
# A curve is fitted again at every report, so a longer one is thinned evenly.
_MOST_POINTS = 200


@dataclass(frozen=True)
class FreezeThaw(BuiltInScheduler):
    """Pauses the trials whose curves promise least, and resumes them if the field falls behind.

    From `min_points` reports on, a trial's promise is the asymptote of `fit_pow3`, bettered by
    `kappa` times its `sigma`; or its last value, if the fit is not trusted. The field is every such
    trial that counts. Of n, the best max(1, floor(n/`freeze_factor`)) train on, and so do
    ties; NaN never does. A free worker first resumes the best paused trial among them. A trial
    without a checkpoint runs on.

    A fit reads at most 200 reports, evenly spaced.
    Its state stores each trial's fit with the trial, so that reopening need not fit them again.

    After Swersky et al., "Freeze-Thaw Bayesian Optimization", 2014, with a power law in place of
    their Gaussian process.

    >>> import forktune as ft
    >>> study = ft.Study("thaw", storage=":memory:", scheduler=ft.FreezeThaw())
    >>> def stops(curve):
    ...     trial = study.ask()
    ...     return [trial.report(curve(step), step, state=0).stops for step in (1, 2, 3, 4)][-1]
    >>> stops(lambda t: 0.1 + 2 / t), stops(lambda t: 0.3 + 0.1 / t)  # The slow starter wins.
    (False, True)
    """

    stored_name = "FreezeThaw"
    revision = 2

    _: KW_ONLY
    freeze_factor: int = atune.DEFAULT_FREEZE_FACTOR
    kappa: float = atune.DEFAULT_KAPPA
    min_points: int = atune.DEFAULT_MIN_POINTS

    capabilities = BuiltInScheduler.capabilities.replace(
        pauses=True, scripted=ScriptedSchedulerCapability.STATEFUL
    )
    _state = SchedulerState(_KIND, _VERSION, None)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(
            freeze_factor=checked_factor("freeze_factor", self.freeze_factor),
            kappa=checks.finite("kappa", self.kappa, minimum=0),
            min_points=checks.whole("min_points", self.min_points, minimum=3),
        )

    def check(self, settings: Settings) -> None:
        super().check(settings)
        self._require_rising_steps(settings)

    def cautions(self, settings: Settings) -> list[str]:
        cause = f"it waits for min_points={self.min_points} reports"
        return self._caution_if_too_late(settings, self.min_points, cause)

    def can_replay(self, revision: int, settings: Settings) -> bool:
        # Revision 1 fitted every report.
        return settings.horizon is not None and settings.horizon < _MOST_POINTS

    def judges(self, study: StudyView, trial: TrialView, step: int) -> bool:
        return len(trial.curve) >= self.min_points

    def on_report(
        self, study: StudyView, trial: TrialView, step: int, values: tuple[float, ...]
    ) -> Decision:
        if not self.judges(study, trial, step):
            return Continue()
        field = self._store_forecast(study, trial.number)
        return (
            Continue() if field.passes(trial.number) else Pause(field.standing(study, trial.number))
        )

    def on_trial_end(self, study: StudyView, trial: FrozenTrial) -> list[Command]:
        self._store_forecast(study, trial.number)
        return []

    def resume_candidates(self, study: StudyView) -> list[Command]:
        field = self._forecasts(study)
        if field.paused and field.passes(best := field.paused[0].trial):
            return [Resume(best, field.standing(study, best))]
        return []

    def needs_checkpoint(self, study: StudyView, trial: TrialView, step: int) -> bool:
        return len(trial.curve) + 1 >= self.min_points

    def state(self) -> SchedulerState:
        return self._state

    def restore_state(self, state: SchedulerState) -> None:
        if state.kind != _KIND:
            raise SchedulerError(
                f"The stored scheduler state is of kind {state.kind!r}, but FreezeThaw reads "
                f"{_KIND!r}. Run the study with the scheduler that stored it."
            )
        if state.version > _VERSION:
            raise SchedulerError(
                f"The stored FreezeThaw state has version {state.version}, but this forktune "
                f"reads version {_VERSION}. Upgrade forktune."
            )
        self._set(_state=state)

    def _forecasts(self, study: StudyView) -> "_Forecasts":
        return study.index(self, lambda: _Forecasts(self))

    def _store_forecast(self, study: StudyView, trial: int) -> "_Forecasts":
        field = self._forecasts(study)
        if forecast := field.forecasts.get(trial):
            self._set(_state=SchedulerState(_KIND, _VERSION, forecast._asdict(), trial))
        return field


class _Forecast(NamedTuple):
    """The loss that a curve is heading for. `checksum` identifies the points fitted."""

    checksum: int
    loss: float
    sigma: float
    trusted: bool


class _Forecasts:
    """An index of the trials that count, ranked by their optimistic forecasts."""

    def __init__(self, scheduler: FreezeThaw) -> None:
        self._scheduler = scheduler
        self.forecasts: dict[int, _Forecast] = {}
        self.ranking = Ranking("minimize")
        self.paused = Ranking("minimize")

    def update(self, study: StudyView, trial: TrialView) -> None:
        self.paused.discard(trial.number)
        if not trial.counts:
            self.ranking.discard(trial.number)
        elif len(trial.curve) >= self._scheduler.min_points:
            self.forecasts[trial.number] = self._forecast(study, trial)
            place = (trial.number, trial.curve.steps[-1], self._optimistic_loss(trial.number))
            self.ranking.put(*place)
            if trial.state is TrialState.PAUSED:
                self.paused.put(*place)

    def passes(self, trial: int) -> bool:
        return is_promotable(
            self._optimistic_loss(trial), self.ranking, self._scheduler.freeze_factor
        )

    def standing(self, study: StudyView, trial: int) -> str:
        direction, size = study.directions[self._scheduler.objective_index], len(self.ranking)
        kept = quota(size, self._scheduler.freeze_factor)
        promise, bar = self._optimistic_loss(trial), self.ranking[kept - 1].value
        place = ordinal(self.ranking.ahead_of(trial) + 1)
        what = "optimistic asymptote" if self.forecasts[trial].trusted else "last value"
        return (
            f"{at_step(study.unit, study.trials[trial].curve.steps[-1])}its {what} of "
            f"{show(as_loss(promise, direction))} ranked {place} of {size}, and the best {kept} "
            f"may train (a forecast of {show(as_loss(bar, direction))} or better)."
        )

    def _optimistic_loss(self, trial: int) -> float:
        forecast = self.forecasts[trial]
        return forecast.loss - self._scheduler.kappa * forecast.sigma

    def _forecast(self, study: StudyView, trial: TrialView) -> _Forecast:
        index, curve = self._scheduler.objective_index, trial.curve
        size = min(len(curve), _MOST_POINTS)
        places = [place * (len(curve) - 1) // (size - 1) for place in range(size)]
        losses = [
            as_loss(trial.as_ranked(curve.values[place])[index], study.directions[index])
            for place in places
        ]
        steps = (curve.steps[place] for place in places)
        points = [(step, loss) for step, loss in zip(steps, losses, strict=True) if step]
        checksum = zlib.crc32(repr(points).encode())
        for known in (self.forecasts.get(trial.number), _stored_forecast(trial.memo)):
            if known and known.checksum == checksum:
                return known
        if (fit := fit_pow3(points)) and fit.trusted:
            return _Forecast(checksum, fit.c, fit.sigma, trusted=True)
        return _Forecast(checksum, losses[-1], 0.0, trusted=False)


def _stored_forecast(memo: SchedulerState | None) -> _Forecast | None:
    if memo and (memo.kind, memo.version) == (_KIND, _VERSION):
        return _Forecast(**memo.data)
    return None
