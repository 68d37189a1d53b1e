"""Population-based training."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import StrEnum
from random import Random
from typing import NamedTuple

from forktune.core import checks
from forktune.core.checks import Scalar
from forktune.core.decisions import Continue, Decision, Fork, Fresh, Pause, Restart, RestartMode
from forktune.core.ranking import Ranking, Standing
from forktune.core.records import TrialView
from forktune.core.scheduler import PopulationDecision, PopulationReport
from forktune.core.settings import Settings
from forktune.core.space import Numeric, Space
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import Caution, at_step, count, ordinal, show
from forktune.numerics.atune import DEFAULT_BOTTOM_FRACTION, DEFAULT_TOP_FRACTION
from forktune.schedulers.base import BuiltInScheduler
from forktune.schedulers.perturb import Perturb

# A report that leaps over more boundaries than this is kept as a donor for the last ones only.
_BOUNDARIES_KEPT = 16


class TieBreak(StrEnum):
    """How a reporter ranks against members with the same value."""

    STRICT = "strict"
    OLDEST = "oldest"


class Exploit(NamedTuple):
    """A fork that has its donor, and needs its parameters."""

    boundary: int
    donor: Standing
    # The parameters of the children decided before it at the same barrier.
    siblings: Sequence[dict[str, Scalar]]


@dataclass(frozen=True)
class Pbt(BuiltInScheduler):
    """Replaces weak members of a population with mutated copies of strong ones.

    Every `interval` steps is a boundary. Of the n trials that have reported there, failed and
    discarded ones aside, a reporter in the worst floor(`bottom_fraction`·n) forks a random
    one of the best floor(`top_fraction`·n). The child takes the donor's checkpoint at that
    boundary, and its parameters changed by `perturb`, except the `frozen` ones.
    With the defaults nothing forks until five trials have reached a boundary.

    `tie_break="strict"` counts only strictly better members against the reporter; "oldest" orders
    equal values by trial number. NaN is worst and never a donor. `replace=False` lets the
    reporter train on beside the child. `restart` makes each fork a `Restart`. With `sync=True`
    every member pauses at each boundary, and all are ranked together; one without a checkpoint
    runs on unjudged.

    Jaderberg et al., "Population Based Training of Neural Networks", 2017.

    >>> import forktune as ft
    >>> def climb(trial):
    ...     rate = trial.suggest_float("rate", 0.1, 1.0)
    ...     height = trial.load_state(init=float)
    ...     for step in trial.steps():
    ...         height += rate
    ...         trial.report(height, step, state=height)
    >>> pbt = ft.Pbt(interval=2, sync=True)
    >>> study = ft.Study("hill", storage=":memory:", direction="maximize", horizon=6, scheduler=pbt)
    >>> study.run(climb, trials=5, progress=False).forks
    2
    """

    stored_name = "Pbt"
    revision = 1

    interval: int
    _: KW_ONLY
    bottom_fraction: float = DEFAULT_BOTTOM_FRACTION
    top_fraction: float = DEFAULT_TOP_FRACTION
    perturb: Perturb = field(default_factory=Perturb)
    frozen: Sequence[str] = ()
    tie_break: str = TieBreak.STRICT
    restart: RestartMode | None = None
    replace: bool = True
    sync: bool = False

    capabilities = BuiltInScheduler.capabilities.replace(forks=True, needs_trials=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.perturb, Perturb):
            raise checks.refuse("perturb", "a forktune.Perturb", self.perturb)
        if not isinstance(self.restart, RestartMode | None):
            raise checks.refuse("restart", "None, Fresh() or ShrinkPerturb()", self.restart)
        names = [self.frozen] if isinstance(self.frozen, str) else self.frozen
        if not isinstance(names, Iterable):
            raise checks.refuse("frozen", "a list of parameter names", names)
        self._set(
            interval=checks.whole("interval", self.interval, minimum=1),
            bottom_fraction=_fraction("bottom_fraction", self.bottom_fraction),
            top_fraction=_fraction("top_fraction", self.top_fraction),
            frozen=tuple(sorted({checks.label("Each name in frozen", name) for name in names})),
            tie_break=TieBreak(checks.one_of("tie_break", self.tie_break, ["strict", "oldest"])),
            replace=checks.flag("replace", self.replace),
            sync=checks.flag("sync", self.sync),
        )
        if self.sync:
            self._set(capabilities=type(self).capabilities.replace(pauses=True, synchronous=True))

    def check(self, settings: Settings) -> None:
        super().check(settings)
        self._require_rising_steps(settings)
        self._require_meetings_at(settings, self.interval, "boundary")

    def cautions(self, settings: Settings) -> list[str]:
        cause = f"its first boundary is at interval={self.interval}"
        return self._caution_if_too_late(settings, self.interval, cause)

    def cautions_after(self, study: StudyView, trial: TrialView) -> list[str]:
        size, fraction = study.plan.trials, min(self.bottom_fraction, self.top_fraction)
        # A fraction of zero is the documented way to turn forking off.
        if (
            size is None
            or size == 1
            or not fraction
            or _quantile(fraction, max(size, len(study.trials)))
        ):
            return []
        if sum(len(study.by_state[state]) for state in TrialState if state.finished) < size:
            return []
        return [
            Caution(
                "never-acts",
                f"{type(self).__name__} could never fork: a fraction of {fraction:g} of "
                f"{count(size, 'trial')} is less than one. Run at least "
                f"{math.ceil(1 / fraction - 1e-9)} trials, or raise bottom_fraction and "
                "top_fraction.",
            )
        ]

    def on_report(
        self, study: StudyView, trial: TrialView, step: int, values: tuple[float, ...]
    ) -> Decision:
        if not (crossed := self._crossed(study, trial, step)):
            return Continue()
        if self.sync:
            return Pause(f"{at_step(study.unit, step)}it waits for the rest of the population.")
        return self._exploit(study, trial, step, crossed[-1])

    def on_population_report(
        self, study: StudyView, reports: Sequence[PopulationReport]
    ) -> list[PopulationDecision]:
        """Decide the members furthest behind. The others wait for them to catch up."""
        boundary = min(report.step // self.interval for report in reports) * self.interval
        decisions: list[PopulationDecision] = []
        siblings: list[dict[str, Scalar]] = []
        for report in reports:
            if report.step < boundary + self.interval:
                decision = self._exploit(study, report.trial, report.step, boundary, siblings)
                decisions.append(PopulationDecision(report.trial.number, decision))
                if isinstance(decision, Fork | Restart):
                    siblings.append(study.trials[decision.parent].params | decision.mutation)
        return decisions

    def judges(self, study: StudyView, trial: TrialView, step: int) -> bool:
        return bool(self._crossed(study, trial, step))

    def next_decision_step(self, study: StudyView, trial: TrialView, after: int) -> int:
        return (after // self.interval + 1) * self.interval

    def needs_checkpoint(self, study: StudyView, trial: TrialView, step: int) -> bool:
        return (self.sync or self._copies_weights) and bool(self._crossed(study, trial, step))

    def may_donate(self, study: StudyView, trial: TrialView, step: int) -> bool:
        crossed = self._crossed(study, trial, step) if self._copies_weights else ()
        return any(
            self._may_lead(study, trial, boundary) for boundary in crossed[-_BOUNDARIES_KEPT:]
        )

    def fork_points(self, horizon: int) -> int:
        return (horizon - 1) // self.interval

    @property
    def _copies_weights(self) -> bool:
        return not isinstance(self.restart, Fresh)

    def _crossed(self, study: StudyView, trial: TrialView, step: int) -> range:
        """Return the boundaries that the report at `step` is the first to reach, unless final."""
        if study.is_final(trial, step):
            return range(0)
        first = (trial.step_before(step) // self.interval + 1) * self.interval
        return range(first, step + 1, self.interval)

    def _exploit(
        self,
        study: StudyView,
        trial: TrialView,
        step: int,
        boundary: int,
        siblings: Sequence[dict[str, Scalar]] = (),
    ) -> Decision:
        ranking = study.ranking(boundary, self.objective_index)
        if (place := ranking.place_of(trial.number)) is None:
            return Continue()
        value, size = ranking[place].value, len(ranking)
        ahead = place if self.tie_break == TieBreak.OLDEST else ranking.better_than(value)
        bottom, top = _quantile(self.bottom_fraction, size), _quantile(self.top_fraction, size)
        if ahead < size - bottom:
            return Continue()
        rng = study.rng(trial.number, "pbt", step)
        if (donor := self._donor(study, ranking, min(top, ahead), rng)) is None:
            return Continue()
        mutation, changes = self._explore(study, Exploit(boundary, donor, siblings), rng)
        reason = (
            f"{at_step(study.unit, step)}trial {trial.number}'s {show(value)} ranked "
            f"{ordinal(ahead + 1)} of {size}, in the worst {bottom}. The donor is trial "
            f"{donor.trial} ({show(donor.value)}), from the best {top}; {changes}."
        )
        if self.restart is None:
            return Fork(donor.trial, mutation, reason, donor.step, self.replace)
        return Restart(donor.trial, mutation, reason, self.restart, donor.step, self.replace)

    def _donor(self, study: StudyView, ranking: Ranking, top: int, rng: Random) -> Standing | None:
        def usable(standing: Standing) -> bool:
            donor = study.trials[standing.trial]
            spent = donor.checkpoint_is_gone(standing.step) or study.is_final(donor, standing.step)
            if math.isnan(standing.value) or donor.source == "added":
                return False
            return not (spent and self._copies_weights)

        if not top:
            return None
        if usable(drawn := ranking[int(rng.random() * top)]):
            return drawn
        rest = [ranking[place] for place in range(top) if usable(ranking[place])]
        return rest[int(rng.random() * len(rest))] if rest else None

    def _mutable(self, study: StudyView, donor: TrialView) -> dict[str, Space]:
        return {
            name: space
            for name, space in sorted(donor.spaces.items())
            if space.mutable and name not in self.frozen and name not in study.frozen
        }

    def _explore(
        self, study: StudyView, exploit: Exploit, rng: Random
    ) -> tuple[dict[str, Scalar], str]:
        """Return the mutation, and the same in words."""
        donor = study.trials[exploit.donor.trial]
        mutation, changes = self._perturbed(donor, self._mutable(study, donor), rng)
        return mutation, ", ".join(changes) or "no parameter can change"

    def _perturbed(
        self, donor: TrialView, spaces: dict[str, Space], rng: Random
    ) -> tuple[dict[str, Scalar], list[str]]:
        mutation: dict[str, Scalar] = {}
        changes = []
        for name, space in spaces.items():
            old = donor.params[name]
            if isinstance(space, Numeric):
                assert isinstance(old, int | float)
                mutation[name], operation = self.perturb.apply(old, space, rng)
            else:
                mutation[name], operation = self.perturb.apply_to_choice(old, space, rng)
            changes.append(f"{name} {show(old)} -> {show(mutation[name])} ({operation})")
        return mutation, changes

    def _may_lead(self, study: StudyView, trial: TrialView, boundary: int) -> bool:
        """Whether the trial can be in the top set once the whole population has reported."""
        ranking = study.ranking(boundary, self.objective_index)
        place = ranking.place_of(trial.number)
        if place is None or math.isnan(ranking[place].value):
            return False
        if (size := self._planned_size(study)) is None:
            return True
        top = _quantile(self.top_fraction, max(size, len(ranking)))
        if place < top or self.sync:
            return place < top
        # A member ahead of it that is still training may yet fail, and leave the ranking.
        places = (ranking.place_of(other.number) for other in study.in_flight())
        return place - sum(other is not None and other < place for other in places) < top

    def _planned_size(self, study: StudyView) -> int | None:
        """Return the most trials that can report at one boundary, or None if unbounded."""
        if study.plan.trials is None:
            return None
        roots = max(study.plan.trials, study.roots)
        if self.replace:
            return roots + study.cold_forks
        return None if study.plan.max_forks is None else roots + study.plan.max_forks


def _fraction(name: str, value: float) -> float:
    return min(max(checks.finite(name, value), 0.0), 1.0)


def _quantile(fraction: float, size: int) -> int:
    # The margin keeps 0.29 of 100 at 29, where floating point gives 28.999….
    return math.floor(fraction * size + 1e-9)
