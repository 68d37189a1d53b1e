"""The scheduler that needs no settings."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

from forktune.core import checks
from forktune.core.decisions import Command, Continue, Decision, Spawn
from forktune.core.errors import InvalidArgumentError, SchedulerError
from forktune.core.records import TrialView
from forktune.core.sampler import Sampler
from forktune.core.settings import Limits, Settings
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import Caution
from forktune.numerics.readings import rungs_below
from forktune.schedulers.auto.constants import Constants
from forktune.schedulers.auto.experiments import fork_points, forkable
from forktune.schedulers.auto.forks import ForkPlan
from forktune.schedulers.auto.policy import Policy
from forktune.schedulers.auto.sampler import AutoSampler
from forktune.schedulers.base import BuiltInScheduler


@dataclass(frozen=True)
class Auto(BuiltInScheduler):
    """Prunes, pauses and samples, given only the study's horizon. With `fork=True` it also forks.

    At rungs at a half, a quarter, ... of the horizon, a forecast gives each trial its chance of
    ending best. A trial goes on if that chance, over a new trial's, is worth the price of its next
    rung. The rest pause, or are pruned if they are far behind or have no checkpoint. Deep training
    waits while the run's limit is young, and the end of the limit goes on finishing the best. With
    several objectives trials rank by Pareto front. An objective that never reports needs no
    horizon. With `unit="instance"`, rungs count instances and rank their mean.

    With `fork=True`, it spends part of the run's `budget` or `max_cost` on changing the leaders'
    parameters during their training, and keeps a change only if it scores better. It changes an
    integer or a choice only if that has `frozen=False`.

    >>> import forktune as ft
    >>> def train(trial):
    ...     floor = (trial.suggest_float("x", 0, 10) - 3) ** 2
    ...     weights = trial.load_state(init=lambda: "weights")
    ...     for step in trial.steps():
    ...         trial.report(floor + 1 / step, step, state=weights)
    >>> study = ft.Study("auto", storage=":memory:", horizon=32, scheduler=ft.Auto())
    >>> _ = study.run(train, budget=10 * 32, progress=False)
    >>> round(study.best.params["x"]), len(study.trials) > 30
    (3, True)
    """

    stored_name = "Auto"
    revision = 6
    constants: ClassVar[Constants] = AutoSampler.constants

    fork: bool = field(default=False, kw_only=True, metadata={"omit_default": True})

    capabilities = BuiltInScheduler.capabilities.replace(pauses=True, needs_resuming=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(fork=checks.flag("fork", self.fork))
        if self.fork:
            self._set(capabilities=type(self).capabilities.replace(forks=True))

    def check(self, settings: Settings) -> None:
        super().check(settings)
        if self.fork:
            self._require_rising_steps(settings)
        for level in rungs_below(settings.horizon or 1, self.constants.most_rungs):
            self._require_meetings_at(settings, level, "rung")

    def cautions(self, settings: Settings) -> list[str]:
        if self.fork and len(fork_points(settings.horizon or 1)) < 2:
            text = "Auto(fork=True) can never fork here: that takes a horizon of at least 4."
            return [Caution("never-acts", text)]
        return []

    def check_limits(self, limits: Limits) -> None:
        if self.fork and limits.budget is None and limits.max_cost is None:
            raise InvalidArgumentError(
                "Auto(fork=True) plans by the run's limit. Pass budget=, in steps, or max_cost=."
            )

    def cautions_after(self, study: StudyView, trial: TrialView) -> list[str]:
        if not self.fork:
            return []
        is_searched_in_full = trial.state is TrialState.COMPLETE and trial.source == "sampled"
        if is_searched_in_full and trial.curve and not trial.resumable:
            text = "Auto(fork=True) cannot fork without checkpoints, and a trial saved none."
            return [Caution("cold-fork", text)]
        if is_searched_in_full and not any(forkable(study, each) for each in study.trials):
            text = "Auto(fork=True) has no parameter to change. It changes an integer or a choice "
            return [Caution("never-acts", text + "only if that is suggested with frozen=False.")]
        return []

    def default_score(self) -> Literal["best"]:
        return "best"

    def default_sampler(self) -> Sampler:
        return AutoSampler()

    def on_report(
        self, study: StudyView, trial: TrialView, step: int, values: tuple[float, ...]
    ) -> Decision:
        level, forks = self._crossed(study, trial, step), self._forks(study)
        if trial.parent is not None:
            return forks.on_report(trial, step, values) if forks else Continue()
        decision = self._policy(study, forks).judge(trial, step) if level else Continue()
        if forks and not decision.stops and 2 * step >= (study.horizon or 1):
            return forks.finish_by_ramp(trial, step) or decision
        return decision

    def resume_candidates(self, study: StudyView) -> list[Command]:
        if (forks := self._forks(study)) and (fork := forks.next_fork()):
            return [Spawn(fork)]
        return self._policy(study, forks).commands()

    def wants_new_trial(self, study: StudyView) -> bool:
        return self._policy(study, None).wants_new_trial()

    def judges(self, study: StudyView, trial: TrialView, step: int) -> bool:
        return self._crossed(study, trial, step) is not None

    def needs_checkpoint(self, study: StudyView, trial: TrialView, step: int) -> bool:
        forks = self._forks(study)
        return bool(forks and forks.crosses_a_point(trial, step)) or self.judges(study, trial, step)

    def may_donate(self, study: StudyView, trial: TrialView, step: int) -> bool:
        return bool((forks := self._forks(study)) and forks.may_donate(trial, step))

    def next_decision_step(self, study: StudyView, trial: TrialView, after: int) -> int | None:
        levels = rungs_below(study.horizon or 1, self.constants.most_rungs)
        levels += fork_points(study.horizon or 1) if self.fork else ()
        return min((level for level in levels if level > after), default=None)

    def _forks(self, study: StudyView) -> ForkPlan | None:
        may_fork = self.fork and study.can_resume
        return ForkPlan(study, self.objective_index) if may_fork else None

    def _policy(self, study: StudyView, forks: ForkPlan | None) -> Policy:
        return Policy(study, self.constants, forks)

    def _crossed(self, study: StudyView, trial: TrialView, step: int) -> int | None:
        """Return the highest rung that the report at `step` is the first to reach."""
        if study.horizon is None:
            raise SchedulerError(
                f"Auto needs a horizon to judge reports: the {study.unit} at which a trial is "
                "fully trained. Pass horizon= to forktune.Study."
            )
        before = trial.step_before(step)
        if not study.settings.ordered:  # The report may not have been added yet.
            step = len(trial.curve) + (trial.curve.at(step) is None)
            before = step - 1
        levels = rungs_below(study.horizon, self.constants.most_rungs)
        return max((at for at in levels if before < at <= step), default=None)
