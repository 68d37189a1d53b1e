"""Asynchronous Hyperband."""

from dataclasses import dataclass

from forktune.core.errors import InvalidArgumentError
from forktune.core.settings import Settings
from forktune.core.view import StudyView
from forktune.numerics.brackets import bracket_ladders, bracket_of
from forktune.numerics.ladder import RungLadder
from forktune.schedulers.asha import AshaPruner


@dataclass(frozen=True)
class HyperbandPruner(AshaPruner):
    """ASHA in several brackets, which hedges against pruning too early. It needs a horizon.

    There is one bracket for each rung up to the horizon, and bracket b begins at rung b. A trial
    is compared only within its bracket, which `bracket_of` picks from its number. Ties, NaN and
    small rungs are as in `AshaPruner`.

    Li et al., "Hyperband: A Novel Bandit-Based Approach to Hyperparameter Optimization", 2018.

    >>> import forktune as ft
    >>> study = ft.Study("hb", storage=":memory:", horizon=9, scheduler=ft.HyperbandPruner())
    >>> stopped = [study.ask().report(loss, 1).stops for loss in range(12)]
    >>> {bracket_of("hb", number, 3) for number, stops in enumerate(stopped) if stops}
    {0}
    """

    stored_name = "HyperbandPruner"
    revision = 1

    def check(self, settings: Settings) -> None:
        super().check(settings)
        if settings.horizon is None or settings.horizon < self.min_resource:
            raise InvalidArgumentError(
                f"{type(self).__name__} needs a horizon of at least min_resource="
                f"{self.min_resource}, to count its brackets, but the study's is "
                f"{settings.horizon}. Pass horizon=."
            )

    def _ladder_of(self, study: StudyView, trial: int) -> RungLadder:
        ladders = bracket_ladders(self.min_resource, self.reduction_factor, study.horizon)
        return ladders[bracket_of(study.original_name, trial, len(ladders), self.reduction_factor)]

    def _where(self, study: StudyView, trial: int, step: int, level: int) -> str:
        first = self._ladder_of(study, trial).min_resource
        return f"in the bracket that begins at {first}, {super()._where(study, trial, step, level)}"
