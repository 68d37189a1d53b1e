"""The scheduler that needs no settings."""

import math
from dataclasses import dataclass, field
from functools import partial

from forktune.core import checks
from forktune.core.checks import Scalar
from forktune.core.decisions import Command, Continue, Decision, Pause, Prune, Resume, Spawn, Stop
from forktune.core.errors import InvalidArgumentError, SchedulerError
from forktune.core.ranking import as_loss
from forktune.core.records import TrialView
from forktune.core.sampler import Sampler
from forktune.core.settings import Limits, Settings
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import at_step, count, show
from forktune.numerics.allowance import Allowance, dearest_affordable, in_cost
from forktune.numerics.early_doubt import EarlyDoubt
from forktune.numerics.outlook import reached, rungs_below
from forktune.samplers import AutoSampler, GridSampler
from forktune.schedulers.auto_experiments import fork_points
from forktune.schedulers.auto_forks import ForkPlan
from forktune.schedulers.auto_rungs import SPARE_TURNED, AutoRung, AutoRungs, Cut
from forktune.schedulers.base import BuiltInScheduler

_SHARE, _FIRST_SHARE, _SHARE_OF_INSTANCES = 1 / 3, 0.2, 1 / 3
# What full doubt of early ranks adds: to the first rung's share, and as a second lane above it.
_WIDENING, _SECOND_LANE = 0.25, 0.2
# A rung lets through this many times the share that was ahead of today's leaders, up to a limit.
# The leaders were found through the same cuts, so the best may well start further back.
_ROOM_FOR_LAG, _WIDEST = 3, 0.9
# Starting trials takes this share of a horizon's steps, or of a limit on cost if that is sooner.
_OPENING_HORIZONS, _OPENING_SHARE_OF_COST = 0.6, 0.1
# If no trial is complete by then, curves that have turned for the worse go on after all.
_HORIZONS_BEFORE_ANY_WILL_DO = 4
# What finishing a leader is taken to cost, over its estimate.
_MARGIN = 1.3
# The share of a limit that another trial may spend before the scheduler is asked again.
_SLACK = 0.1


@dataclass(frozen=True)
class Auto(BuiltInScheduler):
    """Prunes, pauses and samples, given only the study's horizon. With `fork=True` it also forks.

    It is successive halving with promotion, on rungs at a half, a quarter, ... of the horizon.
    About the best third of a rung goes on, ranked by a score that allows for noise and for trend.
    The rest pause, or are pruned if they are far behind or have no checkpoint. A curve that has
    turned for the worse stops. The more the study shows that early ranks mislead, the more slow
    starters go on. With several objectives trials rank by Pareto front. An objective that never
    reports needs no horizon. With `unit="instance"`, rungs count instances and rank their mean.

    With `fork=True`, it spends part of the run's `budget` or `max_cost` on changing the leaders'
    parameters during their training, and keeps a change only if it is better at the horizon.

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
    revision = 3

    fork: bool = field(default=False, kw_only=True, metadata={"omit_default": True})

    capabilities = BuiltInScheduler.capabilities.replace(pauses=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(fork=checks.flag("fork", self.fork))
        if self.fork:
            self._set(capabilities=type(self).capabilities.replace(forks=True))

    def check(self, settings: Settings) -> None:
        super().check(settings)
        if self.fork:
            self._require_rising_steps(settings)
        for level in rungs_below(settings.horizon or 1):
            self._require_meetings_at(settings, level, "rung")

    def cautions(self, settings: Settings) -> list[str]:
        if self.fork and len(fork_points(settings.horizon or 1)) < 2:
            return ["Auto(fork=True) can never fork here: that takes a horizon of at least 4."]
        return []

    def check_limits(self, limits: Limits) -> None:
        if self.fork and limits.budget is None and limits.max_cost is None:
            raise InvalidArgumentError(
                "Auto(fork=True) plans by the run's limit. Pass budget=, in steps, or max_cost=."
            )

    def cautions_after(self, study: StudyView, trial: TrialView) -> list[str]:
        if not self.fork:
            return []
        if (
            trial.state is TrialState.COMPLETE
            and trial.source == "sampled"
            and trial.curve
            and not trial.resumable
        ):
            return ["Auto(fork=True) cannot fork without checkpoints. Pass state= to trial.report."]
        return [
            f"Forks with other values of {name!r} trained exactly as their parent did. Either "
            "its effect is too small to show, or the objective ignores it after loading. Apply it "
            "to the loaded state, or if it only matters at the start, pass frozen=True."
            for name in self._forks(study).ignored_parameters(trial)
        ]

    def default_sampler(self) -> Sampler:
        return AutoSampler()

    def on_report(
        self, study: StudyView, trial: TrialView, step: int, values: tuple[float, ...]
    ) -> Decision:
        level = self._crossed(study, trial, step)
        if trial.parent is not None:
            return self._forks(study).on_report(trial, step, values) if self.fork else Continue()
        decision = Continue() if level is None else self._at_rung(study, trial, step, level)
        if self.fork and not decision.stops and 2 * step >= (study.horizon or 1):
            return self._forks(study).finish_by_ramp(trial, step) or decision
        return decision

    def _at_rung(self, study: StudyView, trial: TrialView, step: int, level: int) -> Decision:
        values = trial.curve.at(step) or ()
        when, number, rungs = at_step(study.unit, step), trial.number, self._rungs(study)
        if not all(map(math.isfinite, values)) and trial.source == "enqueued":
            return Prune(f"{when}it has diverged.")
        if any(map(math.isnan, trial.as_ranked(values))):
            return Prune(f"{when}its value is NaN, which never continues.")
        if trial.source == "enqueued":
            return Continue()
        if number in rungs.too_dear:
            return Prune(f"{when}it costs too much to reach the horizon within the run's limit.")
        if number not in (rung := rungs.by_level[level]).outlooks:
            return Continue()  # It was discarded since this report was sent.
        return self._judge(study, trial, level, rung)

    def resume_candidates(self, study: StudyView) -> list[Command]:
        commands: list[Command] = []
        if self.fork and (fork := self._forks(study).next_fork()):
            return [Spawn(fork)]
        if (leader := self._leader_to_finish(study)) and leader.state is TrialState.PAUSED:
            return [Resume(leader.number, "The limit is near, so the leader finishes first.")]
        resume = None
        for level, rung in sorted(self._rungs(study).by_level.items(), reverse=True):
            if not rung.paused:
                continue
            cut, waiting = self._cut(study, level), rung.paused_in_order()
            for number in self._not_worth_keeping(study, rung, cut, waiting):
                waiting.remove(number)
                commands.append(Stop(number, self._reason(study, rung, number, cut)))
            if resume is None and (best := self._next_up(study, rung, cut, waiting)) is not None:
                resume = Resume(best, self._reason(study, rung, best, cut, going_on=True))
        if resume is None or self._opening(study):
            return commands
        trial = study.trials[resume.trial]
        if self.fork and (fork := self._forks(study).finish_by_ramp(trial, trial.last_step or 0)):
            replaced = f"Replaced by trial {len(study.trials)}. {fork.reason} {resume.reason}"
            return [*commands, Stop(trial.number, replaced), Spawn(fork)]
        return [*commands, resume]

    def judges(self, study: StudyView, trial: TrialView, step: int) -> bool:
        return self._crossed(study, trial, step) is not None

    def needs_checkpoint(self, study: StudyView, trial: TrialView, step: int) -> bool:
        at_fork_point = self.fork and self._forks(study).crosses_a_point(trial, step)
        return at_fork_point or self.judges(study, trial, step)

    def may_donate(self, study: StudyView, trial: TrialView, step: int) -> bool:
        return self.fork and self._forks(study).may_donate(trial, step)

    def next_decision_step(self, study: StudyView, trial: TrialView, after: int) -> int | None:
        horizon = study.horizon or 1
        levels = (*rungs_below(horizon), *(fork_points(horizon) if self.fork else ()))
        return min((level for level in levels if level > after), default=None)

    def _forks(self, study: StudyView) -> ForkPlan:
        return ForkPlan(study, self.objective_index)

    def _judge(self, study: StudyView, trial: TrialView, level: int, rung: AutoRung) -> Decision:
        number, cut = trial.number, self._cut(study, level)
        if self._leader_to_finish(study) is trial or _is_cheap_to_go_on(study, trial, level):
            return Continue()
        if self._passes(study, rung, number, cut):
            if _can_pause(study, trial) and (wait := self._hold(study, trial)):
                return Pause(f"{wait} {rung.standing(study, number, cut)}")
            return Continue()
        spent = self._has_turned(study, rung, number) and self._rungs(study).complete
        may_return = _can_pause(study, trial) and rung.may_yet_pass(number, cut) and not spent
        return (Pause if may_return else Prune)(self._reason(study, rung, number, cut))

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
        return max((at for at in rungs_below(study.horizon) if before < at <= step), default=None)

    def _rungs(self, study: StudyView) -> AutoRungs:
        """Return the rungs of the trials that are affordable, or of all if none is."""
        allowance = in_cost(study)
        affordable = allowance and self._affordable(study, allowance)
        return affordable or self._indexed(study, None)

    def _affordable(self, study: StudyView, allowance: Allowance) -> AutoRungs | None:
        rungs = self._indexed(study, allowance._replace(left=0))
        return rungs if any(map(len, rungs.by_level.values())) else None

    def _indexed(self, study: StudyView, allowance: Allowance | None) -> AutoRungs:
        make = partial(AutoRungs, study, self.objective_index, allowance)
        return study.index((self, study.horizon, allowance), make)

    def _cut(self, study: StudyView, level: int) -> Cut:
        levels, trials = rungs_below(study.horizon or 1), _most_trials(study)
        # Of few trials more go on, or the choice among them would be made in the first steps.
        least = round(trials ** (-1 / len(levels)), 2) if trials else 0
        if not study.settings.ordered:  # A mean has no slow starters, only noise.
            return Cut(max(_SHARE_OF_INSTANCES, least), splits_ties=True)
        signs = EarlyDoubt.of(study)
        doubt = signs.level(study)
        least = max(least, min(_ROOM_FOR_LAG * signs.lag(level), _WIDEST))
        if level == levels[0]:
            return Cut(max(_FIRST_SHARE + _WIDENING * doubt, least))
        return Cut(max(_SHARE, least), _SECOND_LANE * doubt)

    def _passes(self, study: StudyView, rung: AutoRung, trial: int, cut: Cut) -> bool:
        is_in = rung.passes_by_score(trial, cut) or rung.passes_by_forecast(trial, cut)
        return is_in and not self._has_turned(study, rung, trial)

    def _has_turned(self, study: StudyView, rung: AutoRung, trial: int) -> bool:
        rungs = self._rungs(study)
        is_choosy = rungs.complete or rungs.steps < _HORIZONS_BEFORE_ANY_WILL_DO * _run_of(study)
        return rung.outlooks[trial].turned and bool(is_choosy)

    def _next_up(
        self, study: StudyView, rung: AutoRung, cut: Cut, waiting: list[int]
    ) -> int | None:
        fit = [
            number
            for number in waiting
            if not self._has_turned(study, rung, number)
            and _can_finish(study, study.trials[number])
        ]
        by_score = (number for number in fit if rung.passes_by_score(number, cut))
        by_forecast = (number for number in fit if rung.passes_by_forecast(number, cut))
        return next(by_score, next(by_forecast, None))

    def _not_worth_keeping(
        self, study: StudyView, rung: AutoRung, cut: Cut, waiting: list[int]
    ) -> list[int]:
        """Return the paused trials that will not be resumed, so that their checkpoints can go."""
        turned = [number for number in waiting if self._has_turned(study, rung, number)]
        spare = 0 if self._rungs(study).complete else SPARE_TURNED
        return [n for n in waiting if n in turned[spare:] or not rung.may_yet_pass(n, cut)]

    def _reason(
        self, study: StudyView, rung: AutoRung, trial: int, cut: Cut, *, going_on: bool = False
    ) -> str:
        standing = rung.standing(study, trial, cut)
        if going_on or not self._has_turned(study, rung, trial):
            return standing
        best = show(as_loss(rung.outlooks[trial].best, study.directions[0]))
        return f"Its curve has turned for the worse, from a best of {best}. {standing}"

    def _hold(self, study: StudyView, trial: TrialView) -> str | None:
        """Return the reason that a trial which passes must wait, or None."""
        if not _can_finish(study, trial) and self._leader_to_finish(study):
            return "Too little of the limit is left for it to finish."
        return self._opening(study)

    def _opening(self, study: StudyView) -> str | None:
        """Return the reason that promotions are still held back, or None.

        Without this, the first trial to arrive would be trained in full, for want of rivals.
        """
        steps, allowance = math.ceil(_OPENING_HORIZONS * _run_of(study)), in_cost(study)
        plan = study.plan
        if study.roots == plan.trials:
            return None
        # A first instance ranks trials well, so with no other limit all have theirs first.
        if not (study.settings.ordered or plan.budget or allowance) and plan.trials:
            steps = plan.trials * study.settings.replicates
        if self._rungs(study).steps >= steps:
            return None
        if allowance:
            # While none is affordable, it is worth looking for longer.
            share = _OPENING_SHARE_OF_COST * (1 if self._affordable(study, allowance) else 3)
            if allowance.left <= (1 - share) * allowance.total:
                return None
        if (grid := _grid(study)) and GridSampler(grid).ran_out(study):
            return None
        return f"No trial goes on until {count(steps, study.unit)} are spent on starting trials."

    def _leader_to_finish(self, study: StudyView) -> TrialView | None:
        """Return the unfinished leader, if the limit leaves only just enough to finish it."""
        if (allowance := in_cost(study)) is None and not self.fork:
            return None
        for _, rung in sorted(self._rungs(study).by_level.items(), reverse=True):
            if not len(rung):
                continue
            leader = study.trials[rung.by_score.ranking[0].trial]
            if leader.state is TrialState.COMPLETE or leader.children:
                return None
            if leader.state.finished or rung.is_nan(leader.number):
                continue
            if self.fork and self._forks(study).needs_a_complete_trial(leader):
                return leader
            if allowance is None:
                return None
            rest, left = _cost_to_finish(study, allowance, leader), allowance.left_for_one
            if rest <= left:
                slack = _SLACK * allowance.total / allowance.sharers
                return leader if left <= _MARGIN * rest + slack else None
        return None


def _can_pause(study: StudyView, trial: TrialView) -> bool:
    """Whether it could go on later. Among instances, only one that takes them in turn could."""
    in_turn = study.settings.ordered or trial.last_step == trial.curve.steps[-1] == len(trial.curve)
    return trial.resumable and in_turn


def _run_of(study: StudyView) -> int:
    """Return the steps of one full trial."""
    return (study.horizon or 1) * study.settings.replicates


def _cost_to_finish(study: StudyView, allowance: Allowance, trial: TrialView) -> float:
    return allowance.to_train(trial, (study.horizon or 1) - reached(study, trial))


def _can_finish(study: StudyView, trial: TrialView) -> bool:
    """Whether a limit on cost leaves enough for it. If it never did for any trial, all may try."""
    if (allowance := in_cost(study)) is None:
        return True
    whole = allowance.to_train(trial, study.horizon or 1)
    left = allowance.left_for_one
    return _cost_to_finish(study, allowance, trial) <= left or whole > dearest_affordable(allowance)


def _is_cheap_to_go_on(study: StudyView, trial: TrialView, level: int) -> bool:
    """Whether training to the next rung costs far less than a start, so a stop saves little."""
    if (allowance := in_cost(study)) is None or 8 * level > (study.horizon or 1):
        return False
    return 2 * level * allowance.per_step(trial) < allowance.per_start(trial)


def _most_trials(study: StudyView) -> int | None:
    cells = math.prod(map(len, grid.values())) if (grid := _grid(study)) else None
    return min(filter(None, (study.plan.trials, cells)), default=None)


def _grid(study: StudyView) -> dict[str, list[Scalar]] | None:
    sampler = study.settings.sampler
    return sampler.arguments["grid"] if sampler.name == GridSampler.stored_name else None
