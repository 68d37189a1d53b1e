"""Asynchronous successive halving, by pausing and promoting."""

from dataclasses import dataclass

from forktune.core.decisions import Command, Continue, Decision, Pause, Resume
from forktune.core.records import TrialView
from forktune.core.view import StudyView
from forktune.core.wording import at_step
from forktune.schedulers.rung import Rung
from forktune.schedulers.successive_halving import RungScheduler


@dataclass(frozen=True)
class PromotionAsha(RungScheduler):
    """Pauses a trial at a rung, until it is in the best 1/`reduction_factor` there.

    Of the n values at a rung, the best floor(n/`reduction_factor`) are promoted, and so are ties;
    NaN never is. A free worker resumes the best such trial from the highest rung that has one, and
    otherwise starts a new trial. Unlike `AshaPruner` it promotes nobody from a nearly empty rung,
    and can take back a harsh early verdict. A trial without a checkpoint is judged as by
    `AshaPruner`.

    Li et al., "A System for Massively Parallel Hyperparameter Tuning", 2020.

    >>> import forktune as ft
    >>> study = ft.Study("promote", storage=":memory:", scheduler=ft.PromotionAsha())
    >>> [study.ask().report(loss, 1, state="weights").stops for loss in (0.5, 0.4, 0.6)]
    [True, True, True]
    >>> study.ask().number
    1
    """

    stored_name = "PromotionAsha"
    revision = 1

    capabilities = RungScheduler.capabilities.replace(pauses=True, needs_resuming=False)

    def on_report(
        self, study: StudyView, trial: TrialView, step: int, values: tuple[float, ...]
    ) -> Decision:
        if not (crossed := self._crossed(study, trial, step)):
            return Continue()
        rung = self._bracket(study, trial.number)[crossed[-1]]
        if not rung.passes(trial.number):
            standing = rung.standing(trial.number)
            return Pause(f"{at_step(study.unit, step)}{standing}.", else_prune=True)
        if trial.resumable and (obstacle := self._obstacle(study, crossed[-1], rung)):
            return Pause(f"{at_step(study.unit, step)}{obstacle}.")
        return Continue()

    def resume_candidates(self, study: StudyView) -> list[Command]:
        for level, rung in sorted(self._bracket(study, 0).items(), reverse=True):
            best = rung.best_paused()
            if best is not None and not self._obstacle(study, level, rung):
                step = rung.points[best].step
                return [Resume(best, f"{at_step(study.unit, step)}{rung.standing(best)}.")]
        return []

    def needs_checkpoint(self, study: StudyView, trial: TrialView, step: int) -> bool:
        return self.judges(study, trial, step)

    def _obstacle(self, study: StudyView, level: int, rung: Rung) -> str | None:
        """Return the reason that promotions from this rung are held back, or None."""
        if len(rung) < self.reduction_factor:
            return (
                f"its rung holds {len(rung)} of the {self.reduction_factor} needed to promote one"
            )
        return None
