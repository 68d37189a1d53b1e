"""Asynchronous successive halving, by pruning."""

from dataclasses import dataclass

from forktune.core.decisions import Continue, Decision, Prune
from forktune.core.records import TrialView
from forktune.core.view import StudyView
from forktune.core.wording import at_step
from forktune.schedulers.successive_halving import RungScheduler


@dataclass(frozen=True)
class AshaPruner(RungScheduler):
    """Prunes a trial that is not in the best 1/`reduction_factor` at a rung.

    Rungs are at the steps `min_resource` · `reduction_factor`^k. Of the n values at a rung, the
    reporter's included, the best max(1, floor(n/`reduction_factor`)) continue, and so do ties. So
    the first to arrive always continues, unless it is NaN, which never does.

    Li et al., "A System for Massively Parallel Hyperparameter Tuning", 2020.

    >>> import forktune as ft
    >>> study = ft.Study("asha", storage=":memory:", scheduler=ft.AshaPruner())
    >>> [study.ask().report(loss, 1).stops for loss in (0.5, 0.4, 0.6)]
    [False, False, True]
    >>> study.trials[2].reason
    'At step 1, 0.6 ranked 3rd of 3, and the best one continues (0.4 or better).'
    """

    stored_name = "AshaPruner"
    revision = 1

    def on_report(
        self, study: StudyView, trial: TrialView, step: int, values: tuple[float, ...]
    ) -> Decision:
        for level in self._crossed(study, trial, step):
            rung = self._bracket(study, trial.number)[level]
            if not rung.passes(trial.number):
                where = self._where(study, trial.number, step, level)
                return Prune(f"{at_step(study.unit, step)}{where}{rung.standing(trial.number)}.")
        return Continue()

    def _where(self, study: StudyView, trial: int, step: int, level: int) -> str:
        return "" if level == step else f"on rung {level}, "
