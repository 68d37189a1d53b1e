"""`StudyView`: the state of a study after some events, with the indexes that decisions read."""

import math
from bisect import bisect_right, insort
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from random import Random
from typing import Any, NamedTuple, Protocol, TypeVar, cast

from forktune.core import checks
from forktune.core.aggregate import mean
from forktune.core.events import Checkpoint, Computed, Frozen, Source
from forktune.core.ranking import Direction, Ranking
from forktune.core.records import Attempt, AttemptId, Replica, Scored, TrialView
from forktune.core.rehearsal import Rehearsal
from forktune.core.runs import RunRecord
from forktune.core.seeds import derive_rng
from forktune.core.settings import NO_LIMITS, CodeVersion, Limits, SchedulerState, Settings
from forktune.core.states import TrialState


class Holder(NamedTuple):
    """Whose a managed checkpoint is."""

    trial: int
    replicate: int
    step: int
    # The length of the log when it was made.
    made_at: int
    checkpoint: Checkpoint


class FormerResult(NamedTuple):
    trial: int
    scored: Scored
    checkpoints: tuple[Checkpoint, ...]


class SlowWorkNeeded(BaseException):
    """Leaves a scheduler, past its `except Exception`, to do `work` outside the study's lock."""

    def __init__(self, key: str, work: Callable[[], Any]) -> None:
        super().__init__(key)
        self.key, self.work = key, work


class Index(Protocol):
    """A structure that a scheduler derives from the trials, and the view keeps current."""

    def update(self, study: "StudyView", trial: TrialView) -> None:
        """Reflect the trial as it is now, whatever was known of it before."""


IndexT = TypeVar("IndexT", bound=Index)


@dataclass(eq=False, repr=False)
class StudyView:
    """The fold of a study's log. Schedulers and samplers read it; only `fold.apply` writes it."""

    settings: Settings = field(init=False)
    # How many events are folded in. At 0 the study does not exist yet.
    position: int = 0
    # When the events being folded were stored. Whoever has a clock sets it; attempts note it.
    time: float | None = None
    plan: Limits = NO_LIMITS
    scheduler_state: SchedulerState | None = None
    trials: list[TrialView] = field(default_factory=list)
    by_state: dict[TrialState, dict[int, TrialView]] = field(
        default_factory=lambda: {state: {} for state in TrialState}
    )
    steps_spent: int = 0
    cost_spent: float = 0.0
    seconds_spent: float = 0.0
    # Whether any report has given `cost=`. Seconds outside reports are then no cost.
    has_stated_costs: bool = False
    # The version of the objective that last ran. Its `differs_from` compares it with a trial's.
    code: CodeVersion | None = None
    last_computed: Computed | None = None
    # The engine sets it while a request can still be put off without undoing anything.
    may_postpone: bool = False
    # Sampled and enqueued trials that have started: what `trials` bounds.
    roots: int = 0
    forks: int = 0
    # Those of them that the user asked for, which `max_forks` does not bound.
    user_forks: int = 0
    cold_forks: int = 0
    forks_refused: int = 0
    # The length of the log when a population last stood still, for its samplers to read.
    boundary_position: int = 0
    # Trials that need a worker, in three queues that are served in this order.
    released: OrderedDict[int, None] = field(default_factory=OrderedDict)
    ready: OrderedDict[int, None] = field(default_factory=OrderedDict)
    enqueued: OrderedDict[int, None] = field(default_factory=OrderedDict)
    open_attempts: dict[AttemptId, Attempt] = field(default_factory=dict)
    # What each request's token made, so that a retry makes nothing more.
    claims: dict[str, AttemptId] = field(default_factory=dict)
    enqueues: dict[str, int] = field(default_factory=dict)
    # The trials that users' calls made, by a digest of the call.
    calls: dict[str, list[int]] = field(default_factory=dict)
    stop_requests: int = 0
    # By owner, the runs that have not closed, killed ones included; and the last that has.
    runs: dict[str, RunRecord] = field(default_factory=dict)
    last_run: RunRecord | None = None
    discarded: int = 0
    sources: list[Source] = field(default_factory=list)
    # The first sampled trial, and the one that took the spaces' defaults.
    first_sampled: int | None = None
    baseline: int | None = None
    # For each parameter, how many trials there were when it was first asked for.
    param_since: dict[str, int] = field(default_factory=dict)
    # For each constraint, the fingerprints of the objectives that have set it.
    constraint_names: dict[str, set[str | None]] = field(default_factory=dict)
    constraints_after_each_report: set[str] = field(default_factory=set)
    # How many more complete trials returned a value that they never reported than did not.
    unreported_returns: int = 0
    # The checkpoints of results that trials gave up when the user had them train on.
    former_results: list[FormerResult] = field(default_factory=list)
    rehearsal: Rehearsal = field(default_factory=Rehearsal)
    # The parameters that forks were found unable to change, each with the reason.
    frozen: dict[str, str] = field(default_factory=dict)
    freezes: list[Frozen] = field(default_factory=list)
    # The trial and replicate that recorded each checkpoint of the user's own.
    recorded: dict[str, tuple[int, int]] = field(default_factory=dict)
    managed: dict[str, Holder] = field(default_factory=dict)
    # Managed checkpoints that could not be read, and may come back.
    missing: dict[str, Holder] = field(default_factory=dict)
    # Each with the trials that have changed since it was last read.
    _indexes: dict[Hashable, tuple[Index, set[int]]] = field(default_factory=dict)
    _levels: list[int] = field(default_factory=list)
    _rankings: dict[int, dict[int, Ranking]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def original_name(self) -> str:
        """The name that the study was made with. Unlike `name`, a decision may depend on it."""
        return self.settings.original_name or self.settings.name

    @property
    def directions(self) -> tuple[Direction, ...]:
        return self.settings.directions

    @property
    def unit(self) -> str:
        return self.settings.unit

    @property
    def horizon(self) -> int | None:
        return self.settings.horizon

    @property
    def has_constraints(self) -> bool:
        return bool(self.constraint_names)

    @property
    def scores_by_peak(self) -> bool:
        """Whether a best report is a result. It is not where objectives return something else."""
        return self.settings.score == "best" and self.unreported_returns <= 0

    @property
    def leaders(self) -> list[int]:
        """The best trials that have a result: one, or with several objectives the Pareto front."""
        from forktune.core.standings import leaders  # It is an index on this view.

        return leaders(self)

    def violation(self, trial: TrialView) -> float:
        """By how much its result breaks the constraints. Infinite if that could not be known."""
        from forktune.core.standings import violation

        return violation(self, trial)

    @property
    def can_resume(self) -> bool:
        """False once the rehearsal has shown that a resumed trial trains differently."""
        return not (self.rehearsal.has_failed and self.settings.rehearse)

    def rng(self, trial: int, *purpose: int | str) -> Random:
        """A generator that depends only on the study's seed, the trial and the purpose."""
        return derive_rng(self.settings.seed, trial, *purpose)

    def computed(self, key: str, work: Callable[[], Any]) -> Any:
        """Return `work()`, a JSON value, which runs outside the study's lock where it can.

        It can in `before_report` and before a barrier's first decision. The hook is then left, and
        called again with the result on record under `key`, until another takes its place. `work`
        must be deterministic, and hold its own copy of what it needs: it may not read the view.
        """
        if self.last_computed and self.last_computed.key == key:
            return checks.plain("The result", self.last_computed.value)
        if self.may_postpone:
            raise SlowWorkNeeded(key, work)
        return checks.plain("The result", work())

    def horizon_of(self, record: TrialView | Replica) -> int | None:
        """Return the step at which a trial ends: its own, or else the study's."""
        return record.own_horizon or self.settings.horizon

    def is_final(self, record: TrialView | Replica, step: int) -> bool:
        """Whether a report at `step` leaves the trial, or the replicate, nothing to train."""
        if (horizon := self.horizon_of(record)) is None:
            return False
        if self.settings.ordered:
            return step >= horizon
        return len(record.curve) + (record.curve.at(step) is None) >= horizon

    def scored(self, trial: TrialView) -> Scored:
        """Return what the trial ended with, or else what its reports give so far."""
        if trial.ending and trial.state.finished:
            return trial.ending
        if trial.peak and self.scores_by_peak:
            return trial.scored_at(trial.peak.step)
        if trial.earlier and trial.keeps_earlier_result:
            return trial.earlier.scored
        if trial.last_step is not None and self.settings.ordered:
            return trial.scored_at(trial.last_step)
        steps = tuple(replica.last_step or replica.start_step for replica in trial.replicas)
        own = tuple(map(self.reported_score, trial.replicas))
        return Scored(None, self.reported_score(trial), steps, own)

    def score(self, trial: TrialView) -> tuple[float, ...] | None:
        """Return what the trial ended with, or else what its reports give."""
        return self.scored(trial).values

    def scored_step(self, trial: TrialView) -> int | None:
        """Return the step that the trial's score belongs to. Instances have none."""
        return self.scored(trial).step

    def reported_score(self, record: TrialView | Replica) -> tuple[float, ...] | None:
        """The last report, or over instances their mean."""
        if record.last_step is None:
            return None
        if self.settings.ordered:
            return record.curve.at(record.last_step)
        return tuple(mean(column) for column in zip(*record.curve.values, strict=True))

    def in_flight(self) -> Iterator[TrialView]:
        """The trials that are running, or were cut short and will run again."""
        running = self.by_state[TrialState.RUNNING]
        yield from running.values()
        yield from (self.trials[number] for number in self.released if number not in running)

    def is_side_run(self, attempt_id: AttemptId) -> bool:
        return attempt_id.replicate == self.settings.replicates

    def attempt(self, attempt_id: AttemptId) -> Attempt:
        if self.is_side_run(attempt_id):
            return self.rehearsal.attempts[attempt_id.number]
        return (
            self.trials[attempt_id.trial].replicas[attempt_id.replicate].attempts[attempt_id.number]
        )

    def knows(self, attempt_id: AttemptId) -> bool:
        number, replicate, attempt = attempt_id
        if self.is_side_run(attempt_id):
            return attempt < len(self.rehearsal.attempts)
        replicas = self.trials[number].replicas if number < len(self.trials) else []
        return replicate < len(replicas) and attempt < len(replicas[replicate].attempts)

    def ranking(self, level: int, objective_index: int = 0) -> Ranking:
        """Every trial that trained up to step `level`, on its first report at or past it.

        Trials that do not count are left out, as are children that started at or past `level`.
        The ranking is built when first asked for, and kept up to date from then on.
        """
        if level not in self._rankings:
            insort(self._levels, level)
            self._rankings[level] = {}
        rankings = self._rankings[level]
        if objective_index not in rankings:
            ranking = Ranking(self.directions[objective_index])
            for trial in self.trials:
                _place(ranking, trial, level, objective_index)
            rankings[objective_index] = ranking
        return rankings[objective_index]

    def index(self, key: Hashable, make: Callable[[], IndexT]) -> IndexT:
        """The index stored under `key`, updated for just the trials that have changed."""
        if (found := self._indexes.get(key)) is None:
            found = self._indexes[key] = (make(), set(range(len(self.trials))))
        index, changed = found
        if changed:
            for number in sorted(changed):
                index.update(self, self.trials[number])
            changed.clear()
        return cast(IndexT, index)

    def drop_index(self, key: Hashable) -> None:
        self._indexes.pop(key, None)

    def drop_rankings(self) -> None:
        """Forget all that was derived from the order of values."""
        self._indexes, self._levels, self._rankings = {}, [], {}

    def touch(self, trial: TrialView) -> None:
        for _, changed in self._indexes.values():
            changed.add(trial.number)

    def rerank(self, trial: TrialView, after: float = -1, through: float = math.inf) -> None:
        """Bring the trial's place up to date at the levels in (`after`, `through`]."""
        levels = self._levels
        for level in levels[bisect_right(levels, after) : bisect_right(levels, through)]:
            for objective_index, ranking in self._rankings[level].items():
                _place(ranking, trial, level, objective_index)


def _place(ranking: Ranking, trial: TrialView, level: int, objective_index: int) -> None:
    if point := trial.ranked_at(level):
        ranking.put(trial.number, point.step, point.values[objective_index])
    else:
        ranking.discard(trial.number)
