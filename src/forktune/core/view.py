"""`StudyView`: the state of a study after some events, with the indexes that decisions read."""

import math
from bisect import bisect_right, insort
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from random import Random
from typing import Any, NamedTuple, Protocol, TypeVar, cast

from forktune.core import checks
from forktune.core.aggregate import mean
from forktune.core.events import Checkpoint, Computed, Source
from forktune.core.ranking import Direction, Ranking
from forktune.core.records import Attempt, AttemptId, Replica, TrialView
from forktune.core.seeds import derive_rng
from forktune.core.settings import NO_LIMITS, CodeVersion, SchedulerState, Settings
from forktune.core.states import TrialState


class Holder(NamedTuple):
    """Whose a managed checkpoint is."""

    trial: int
    replicate: int
    step: int
    # The length of the log when it was made.
    made_at: int
    checkpoint: Checkpoint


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


class StudyView:
    """The fold of a study's log. Schedulers and samplers read it; only `fold.apply` writes it."""

    settings: Settings

    def __init__(self) -> None:
        # How many events are folded in. At 0 the study does not exist yet.
        self.position = 0
        # When the events being folded were stored. Whoever has a clock sets it; attempts note it.
        self.time: float | None = None
        self.plan = NO_LIMITS
        self.scheduler_state: SchedulerState | None = None
        self.trials: list[TrialView] = []
        self.by_state: dict[TrialState, dict[int, TrialView]] = {state: {} for state in TrialState}
        self.steps_spent = 0
        self.cost_spent = 0.0
        self.seconds_spent = 0.0
        # Whether any report has given `cost=`. Seconds outside reports are then no cost.
        self.has_stated_costs = False
        self.code: CodeVersion | None = None
        self.last_computed: Computed | None = None
        # The engine sets it while a request can still be put off without undoing anything.
        self.may_postpone = False
        # Sampled and enqueued trials that have started: what `trials` bounds.
        self.roots = 0
        self.forks = 0
        # Those of them that the user asked for, which `max_forks` does not bound.
        self.user_forks = 0
        self.cold_forks = 0
        self.forks_refused = 0
        # The length of the log when a population last stood still, for its samplers to read.
        self.boundary_position = 0
        # Trials that need a worker, in three queues that are served in this order.
        self.released: OrderedDict[int, None] = OrderedDict()
        self.ready: OrderedDict[int, None] = OrderedDict()
        self.enqueued: OrderedDict[int, None] = OrderedDict()
        self.open_attempts: dict[AttemptId, Attempt] = {}
        # What each request's token made, so that a retry makes nothing more.
        self.claims: dict[str, AttemptId] = {}
        self.enqueues: dict[str, int] = {}
        # The trials that users' calls made, by a digest of the call.
        self.calls: dict[str, list[int]] = {}
        self.stop_requests = 0
        self.discarded = 0
        self.sources: list[Source] = []
        # The first sampled trial, and the one that took the spaces' defaults.
        self.first_sampled: int | None = None
        self.baseline: int | None = None
        # For each parameter, how many trials there were when it was first asked for.
        self.param_since: dict[str, int] = {}
        self.has_constraints = False
        self.managed: dict[str, Holder] = {}
        # Managed checkpoints that could not be read, and may come back.
        self.missing: dict[str, Holder] = {}
        # The best trials that have a result: one, or with several objectives the Pareto front.
        self.leaders: list[int] = []
        # What `standings` keeps up, so that finding the best rescans nothing.
        self.best_ended: list[int] = []
        self.best_pruned: list[int] = []
        self.longest_horizon = 0
        self.furthest_complete = -1.0
        # Each with the trials that have changed since it was last read.
        self._indexes: dict[Hashable, tuple[Index, set[int]]] = {}
        self._levels: list[int] = []
        self._rankings: dict[int, dict[int, Ranking]] = {}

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

    def is_final(self, record: TrialView | Replica, step: int) -> bool:
        """Whether a report at `step` leaves the trial, or the replicate, nothing to train."""
        if (horizon := self.settings.horizon) is None:
            return False
        if self.settings.ordered:
            return step >= horizon
        return len(record.curve) + (record.curve.at(step) is None) >= horizon

    def score(self, trial: TrialView) -> tuple[float, ...] | None:
        """Return what the trial ended with, or else what its reports give."""
        if trial.state.finished:
            return trial.final_values
        if trial.peak:
            return trial.peak.values
        if trial.earlier and trial.stands_on_earlier:
            return trial.earlier.values
        return self.reported_score(trial)

    def scored_step(self, trial: TrialView) -> int | None:
        """Return the step that the trial's score belongs to. Instances have none."""
        if trial.peak:
            return trial.peak.step
        if trial.earlier and trial.stands_on_earlier:
            return trial.earlier.step
        return trial.last_step if self.settings.ordered else None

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

    def attempt(self, attempt_id: AttemptId) -> Attempt:
        return (
            self.trials[attempt_id.trial].replicas[attempt_id.replicate].attempts[attempt_id.number]
        )

    def knows(self, attempt_id: AttemptId) -> bool:
        number, replicate, attempt = attempt_id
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
