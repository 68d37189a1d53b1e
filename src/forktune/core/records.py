"""What the fold knows of one trial. Only the fold writes here; everyone else reads."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from forktune.core.checks import Scalar
from forktune.core.curve import Curve, Point
from forktune.core.decisions import CONTINUE, AnyDecision
from forktune.core.events import Checkpoint, Failure, Forked
from forktune.core.settings import CodeVersion, SchedulerState
from forktune.core.sizes import Size
from forktune.core.space import Space
from forktune.core.states import TrialState


class AttemptId(NamedTuple):
    """Names one stay of a trial on a worker. It fences off the writes of earlier owners."""

    trial: int
    replicate: int
    number: int


class Scored(NamedTuple):
    """A trial's score, and the report that it is of."""

    # None with no report, or when steps are instances.
    step: int | None
    values: tuple[float, ...] | None
    # Each replicate's own step, and its share in the score.
    own_steps: tuple[int, ...]
    own_values: tuple[tuple[float, ...] | None, ...]
    # Whether the score is of later weights than that report's.
    trained_on: bool = False


class EarlierResult(NamedTuple):
    """How far a trial had trained, and to what, before a raised horizon reopened it."""

    step: int
    horizon: int | None
    scored: Scored


@dataclass(slots=True)
class Attempt:
    id: AttemptId
    owner: str | None
    start_step: int
    checkpoint: Checkpoint | None
    horizon: int | None = None
    last_step: int | None = None
    trained: int = 0
    # The ids reported, when steps are instances.
    instances: set[int] | None = None
    # The answer to its last report, or to the next if the trial was stopped from outside.
    decision: AnyDecision = CONTINUE
    open: bool = True
    lost: bool = False
    # The worker slot that ran it. None for asked work.
    worker: str | None = None
    # Seconds since the epoch, by the clock of the driver that recorded each. For displays only:
    # a decision that read them could not be replayed.
    started_at: float | None = None
    reported_at: float | None = None
    ended_at: float | None = None
    # As its worker measured them, `startup` included. None if nobody did, as in format 1.
    seconds: float | None = None
    # Of those, the time that it took to begin training: building a model, loading a checkpoint.
    startup: float = 0.0

    @property
    def position(self) -> int:
        return self.start_step if self.last_step is None else self.last_step

    def steps_to(self, step: int) -> int:
        """How much training a report at `step` stands for."""
        return step - self.position if self.instances is None else 1

    def charge_for(self, step: int) -> int:
        """What that adds to the budget: the attempt's first step was paid when it started."""
        return max(self.trained + self.steps_to(step), 1) - max(self.trained, 1)


@dataclass(slots=True)
class Replica:
    """A trial on one seed."""

    curve: Curve = field(default_factory=Curve)
    metrics: dict[int, dict[str, float]] = field(default_factory=dict)
    # The learning rate of the last update before each report, where it is known.
    rates: dict[int, float] = field(default_factory=dict)
    attempts: list[Attempt] = field(default_factory=list)
    last_step: int | None = None
    # Its trial's, which outranks the study's.
    own_horizon: int | None = None
    # By step, in the order that they were made.
    checkpoints: dict[int, Checkpoint] = field(default_factory=dict)
    step_of_ref: dict[str, int] = field(default_factory=dict)
    # Steps whose checkpoint was deleted or overwritten.
    gone: set[int] = field(default_factory=set)
    # For each step whose checkpoint was made after more training, the values of that later model.
    later_models: dict[int, tuple[float, ...]] = field(default_factory=dict)
    # By step, a digest of what was saved. It outlives the checkpoint.
    digests: dict[int, str] = field(default_factory=dict)
    # The donor's checkpoint, while it exists.
    inherited: Checkpoint | None = None
    losses: int = 0
    retries: int = 0
    start_step: int = 0
    # In a fan: whether it waits for the others, and what it scored if it is done.
    held: bool = False
    result: tuple[float, ...] | None = None
    # For each of its steps at which the fan met, the step that the fan was ranked at.
    meetings: dict[int, int] = field(default_factory=dict)
    trained_on: bool = False
    # The latest value of each constraint, and those that its next report will have.
    constraints: dict[str, float] = field(default_factory=dict)
    carried: dict[str, float] = field(default_factory=dict)
    # None if they were not set by report, and so hold for all.
    constraints_by_step: dict[int, dict[str, float]] | None = None
    # Those that have been set after a report, rather than before it, and that report's step.
    trailing: dict[str, int] = field(default_factory=dict)

    def constraints_at(self, step: int) -> dict[str, float]:
        if self.constraints_by_step is None or not self.curve:
            return self.constraints
        return self.constraints_by_step.get(step, {})

    @property
    def constraints_of_its_end(self) -> dict[str, float]:
        """The latest of each, but for those that were measured for a report, before it."""
        by_report = (self.constraints_by_step or {}).get(self.last_step or 0, {})
        of_reports = by_report.keys() - self.trailing.keys()
        return {name: value for name, value in self.constraints.items() if name not in of_reports}

    @property
    def running(self) -> bool:
        return bool(self.attempts) and self.attempts[-1].open

    @property
    def latest_checkpoint(self) -> Checkpoint | None:
        return next(reversed(self.checkpoints.values()), None)

    def resume_step(self, horizon: int | None) -> int | None:
        """The step of its own checkpoint to carry on from.

        One before the horizon is preferred, since code after a training loop, such as
        `return accuracy`, tends to need the loop to have run.
        """
        latest_first = reversed(self.checkpoints)
        before_horizon = (step for step in latest_first if horizon is None or step < horizon)
        return next(before_horizon, next(reversed(self.checkpoints), None))


@dataclass(slots=True)
class TrialView:
    """A trial as a scheduler or sampler sees it. It is live: read it, and do not keep it."""

    number: int
    replicas: list[Replica]
    # What schedulers judge: one value for each objective at each step.
    curve: Curve
    state: TrialState = TrialState.WAITING
    params: dict[str, Scalar] = field(default_factory=dict)
    spaces: dict[str, Space] = field(default_factory=dict)
    attrs: dict[str, Any] = field(default_factory=dict)
    attr_bytes: int = 0
    # What the sampler reserved for it.
    ticket: int | None = None
    origin: Forked | None = None
    children: list[int] = field(default_factory=list)
    start_step: int = 0
    # Where each of its donor's replicates had begun when it was forked. A donor may begin again.
    donor_starts: tuple[int, ...] = ()
    last_step: int | None = None
    # Its horizon when it last started.
    horizon: int | None = None
    size: Size = field(default_factory=dict)
    # Why the sampler chose that size, and the values that it meant to try there.
    size_reason: str | None = None
    proposed: dict[str, Scalar] = field(default_factory=dict)
    # In a fan: the furthest step of its last meeting, and the level of the next if one waits.
    synced_through: int = 0
    held_for: int | None = None
    # The replicates' own steps, for each meeting at which they differed.
    uneven_steps: dict[int, tuple[int, ...]] = field(default_factory=dict)
    # What it last ended with.
    ending: Scored | None = None
    # How many steps the study had trained by then.
    spent_at_ending: int = 0
    reason: str | None = None
    failure: Failure | None = None
    # Whether its own objective pruned it.
    rejected: bool = False
    # The step from which it trains on unjudged: to leave the study one complete trial, or
    # because the user said so.
    finishing_from: int | None = None
    refunded: bool = False
    # Why the user threw it out, by the trial that they named: itself, or an ancestor.
    discards: dict[int, str | None] = field(default_factory=dict)
    # The state that a discard took it out of, which a restore brings back.
    discarded_in: TrialState | None = None
    # When steps are instances, their ids in the order that they were first reported.
    arrivals: dict[int, None] = field(default_factory=dict)
    # The reason of a prune that is being held back.
    delayed_verdict: str | None = None
    # The scheduler's last state that named this trial.
    memo: SchedulerState | None = None
    # Over all of its attempts: the sum of its reports' costs, and the part that went on starting.
    cost: float = 0.0
    startup_cost: float = 0.0
    # The same in measured seconds.
    seconds: float = 0.0
    startup_seconds: float = 0.0
    # The code that it last started under.
    code: CodeVersion | None = None
    # For each parameter that it first asked for after it had trained, the step that it was at.
    late_params: dict[str, int] = field(default_factory=dict)
    source: Literal["sampled", "enqueued", "forked", "added"] = "sampled"
    # Whether the user wants it trained to the horizon, so that no scheduler may stop it.
    protected: bool = False
    stopped_by_user: bool = False
    # What the sampler drew it near, such as the defaults or an earlier study.
    guide: str | None = None
    # Its best report, in a study that scores by that; and the best before its furthest report,
    # whose constraints may be yet to come.
    peak: Point | None = None
    settled_peak: Point | None = None
    earlier: EarlierResult | None = None
    # Whether `earlier` is its result: it has not trained past that, or has fallen back on it.
    keeps_earlier_result: bool = False
    # The latest, or once it has ended those of its result; and the sum of those above zero.
    constraints: dict[str, float] = field(default_factory=dict)
    violation: float = 0.0

    @property
    def final_values(self) -> tuple[float, ...] | None:
        return self.ending.values if self.ending else None

    def earlier_covering(self, step: int | None) -> EarlierResult | None:
        """The result that it keeps from a lower horizon, unless `step` was trained after that."""
        is_covered = self.keeps_earlier_result and self.earlier and (step or 0) <= self.earlier.step
        return self.earlier if is_covered else None

    @property
    def has_defaults(self) -> bool:
        """Whether it ran with every default that its parameters have."""
        given = {name: space.default for name, space in self.spaces.items() if space.has_default}
        return bool(given) and given.items() <= self.params.items()

    @property
    def discarded(self) -> bool:
        """Whether the user has thrown it out, or one of its ancestors."""
        return bool(self.discards)

    @property
    def feasible(self) -> bool:
        """Whether no constraint that it has set is above zero."""
        return not self.violation

    @property
    def parent(self) -> int | None:
        return self.origin.parent if self.origin else None

    @property
    def note(self) -> Any:
        """The `note` of the fork that made it, or None."""
        return self.origin.note if self.origin else None

    @property
    def counts(self) -> bool:
        """Whether it may be ranked, copied or learnt from: it neither failed nor was discarded."""
        return self.state is not TrialState.FAILED and not self.discards

    @property
    def starts(self) -> int:
        """How often it has been given a worker, over all of its replicates."""
        return sum(len(replica.attempts) for replica in self.replicas)

    @property
    def own_horizon(self) -> int | None:
        """That of its size, or the one that it began to cool for. It outranks the study's."""
        return self.replicas[0].own_horizon

    @property
    def is_fan(self) -> bool:
        return len(self.replicas) > 1

    @property
    def next_replicate(self) -> int | None:
        """The first that needs a worker."""
        for index, replica in enumerate(self.replicas):
            if not (replica.running or replica.held or replica.result):
                return index
        return None

    @property
    def reports(self) -> dict[int, Any]:
        """By step: a number, or with several objectives a tuple. Makes a copy of `curve`."""
        return self.curve.by_step()

    @property
    def resumable(self) -> bool:
        """Whether it has a checkpoint of its own."""
        return all(replica.checkpoints for replica in self.replicas)

    def ranked_at(self, step: int) -> Point | None:
        """Return the report that it ranks on at `step`: its first at or past that.

        None if it does not count, or did not train up to there itself. The values of an infeasible
        trial are NaN, which ranks behind everything.
        """
        if not self.counts or step <= self.start_step:
            return None
        point = self.curve.first_from(step)
        return (
            point and Point(point.step, self.as_ranked(point.values)) if self.violation else point
        )

    def as_ranked(self, values: tuple[float, ...]) -> tuple[float, ...]:
        """Return `values`, or NaN for each if the trial is infeasible."""
        return (math.nan,) * len(values) if self.violation else values

    def step_before(self, step: int) -> int:
        """Its last reported step below `step`, or else where it started."""
        index = bisect_left(self.curve.steps, step)
        return self.curve.steps[index - 1] if index else self.start_step

    def steps_at(self, step: int) -> tuple[int, ...]:
        """Each replicate's own step, for a step of `curve`."""
        return self.uneven_steps.get(step) or (step,) * len(self.replicas)

    def scored_at(self, step: int) -> Scored:
        """Return the report at a step of `curve`, as a score."""
        steps = self.steps_at(step)
        own = (replica.curve.at(at) for replica, at in zip(self.replicas, steps, strict=True))
        return Scored(step, self.curve.at(step), steps, tuple(own))

    def constraints_at(self, own_steps: tuple[int, ...]) -> dict[str, float]:
        own = zip(self.replicas, own_steps, strict=True)
        return worst_of(replica.constraints_at(step) for replica, step in own)

    def checkpoints_at(self, step: int) -> tuple[Checkpoint, ...]:
        """One for each replicate, or none."""
        own = list(zip(self.replicas, self.steps_at(step), strict=True))
        if all(own_step in replica.checkpoints for replica, own_step in own):
            return tuple(replica.checkpoints[own_step] for replica, own_step in own)
        return ()

    def has_checkpoint(self, step: int) -> bool:
        return bool(self.checkpoints_at(step))

    def checkpoint_is_gone(self, step: int) -> bool:
        """Whether it had a checkpoint at `step`, and no longer has."""
        own = zip(self.replicas, self.steps_at(step), strict=True)
        return any(own_step in replica.gone for replica, own_step in own)


def worst_of(constraints: Iterable[Mapping[str, float]]) -> dict[str, float]:
    worst: dict[str, float] = {}
    for named in constraints:
        worst |= {name: max(value, worst.get(name, value)) for name, value in named.items()}
    return worst


def violation_of(constraints: Mapping[str, float]) -> float:
    """Return by how much they are broken in all, which is 0 if all are met."""
    return sum((max(value, 0.0) for value in constraints.values()), 0.0)
