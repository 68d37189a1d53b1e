"""What can be asked of the engine, and what it replies. Every request is safe to send twice."""

from typing import Any, Literal, TypeAlias

from msgspec import Struct

from forktune.core.checks import Scalar
from forktune.core.decisions import RestartMode
from forktune.core.events import Checkpoint, Computed, Failure, Inventory, Source
from forktune.core.records import AttemptId
from forktune.core.settings import CodeVersion, Limits, Settings
from forktune.core.sizes import Size
from forktune.core.space import Space
from forktune.core.states import TrialState


class Configure(Struct, frozen=True):
    """Create the study as `settings`, or hold the stored one to the fields named in `given`."""

    settings: Settings
    given: frozenset[str]
    # Whether the storage has no default place for checkpoints, so that one may be named later.
    needs_place: bool = False


class BeginRun(Struct, frozen=True):
    """Note the code that a run is about to use."""

    code: CodeVersion


class OpenRun(Struct, frozen=True):
    owner: str
    limits: Limits
    patience: int | None


class CloseRun(Struct, frozen=True):
    owner: str
    stopped_by: str
    reason: str


class Learn(Struct, frozen=True):
    """Store the sources that the study has not learnt from yet."""

    sources: tuple[Source, ...]


class Enqueue(Struct, frozen=True):
    """Replies with the trial's number.

    A `repeat` of k means that the caller has made the same call k times before. If more than k
    such trials exist and count, the reply is the next of them. None always makes a new one.
    """

    params: dict[str, Scalar]
    token: str
    repeat: int | None = None
    size: Size | None = None


class ForkByHand(Struct, frozen=True):
    """Replies with the child's number. `repeat` is as in `Enqueue`."""

    parent: int
    params: dict[str, Scalar]
    step: int | None
    token: str
    repeat: int | None = None


class Result(Struct, frozen=True):
    """A trial from elsewhere. With no `state`, its reports say whether it is complete."""

    params: dict[str, Scalar]
    values: tuple[float, ...] | None
    reports: dict[int, tuple[float, ...]]
    state: TrialState | None = None
    constraints: dict[str, float] = {}
    size: Size | None = None


class Add(Struct, frozen=True):
    """Replies with the numbers of the results. `repeats` has one for each, as in `Enqueue`."""

    results: tuple[Result, ...]
    token: str
    repeats: tuple[int | None, ...]


class StopTrial(Struct, frozen=True):
    trial: int


class StopRuns(Struct, frozen=True):
    pass


class ResumeTrial(Struct, frozen=True):
    trial: int


class Discard(Struct, frozen=True):
    """Replies with the trials that stopped counting."""

    trials: tuple[int, ...]
    reason: str | None = None


class Restore(Struct, frozen=True):
    """Replies with the trials that count again."""

    trials: tuple[int, ...]


class Claim(Struct, frozen=True):
    """Replies with an `Assignment`, `Wait` or `Done`. A `peek` gets `Wait` in place of work."""

    token: str
    owner: str | None = None
    peek: bool = False
    worker: str | None = None
    computed: Computed | None = None
    # Whether the sender calls the objective itself, and so can be given a side run.
    rehearses: bool = False


class Draw(Struct, frozen=True):
    """A sampler's proposal, and the length of the log that it read."""

    value: Scalar
    read_at: int
    guide: str | None = None


class Suggest(Struct, frozen=True):
    attempt: AttemptId
    name: str
    space: Space
    draw: Draw | None = None
    # The error, if the default that was given does not fit and is left out of `space`.
    default_fault: str | None = None


class SetAttr(Struct, frozen=True):
    attempt: AttemptId
    name: str
    value: Any


class SetConstraint(Struct, frozen=True):
    attempt: AttemptId
    name: str
    value: float
    report: Literal["last", "next"] = "next"


class Report(Struct, frozen=True):
    """Replies with a decision; or with `SaveFirst`, if the sender `can_save` and has to."""

    attempt: AttemptId
    step: int
    values: tuple[float, ...]
    metrics: dict[str, float] | None = None
    checkpoint: Checkpoint | None = None
    can_save: bool = False
    seconds: float | None = None
    cost: float | None = None
    startup: float | None = None
    computed: Computed | None = None
    digest: str | None = None
    # Whether the sender can still save this state if training ends here.
    saves_at_end: bool = False
    # A small state, which the driver stores with the report.
    state: bytes | None = None
    learning_rate: float | None = None


class Finish(Struct, frozen=True):
    attempt: AttemptId
    values: tuple[float, ...] | None = None
    checkpoint: Checkpoint | None = None
    # Since its last report, here and in the other endings.
    seconds: float | None = None
    # Whether it is known to have trained since its last report.
    trained_on: bool = False


class GiveUp(Struct, frozen=True):
    """The objective prunes its own trial."""

    attempt: AttemptId
    reason: str
    seconds: float | None = None


class Fail(Struct, frozen=True):
    attempt: AttemptId
    reason: str
    details: str = ""
    seconds: float | None = None
    failure: Failure | None = None
    # How often its replicate may be tried again, in all.
    retries: int = 0


class Release(Struct, frozen=True):
    """Take an attempt from its owner. It `counts` if the trial may be to blame."""

    attempt: AttemptId
    reason: str
    counts: bool


class OfferStretch(Struct, frozen=True):
    """The report that is about to follow a checkpoint. Replies with the next `stretch_from`."""

    attempt: AttemptId
    until: int
    values: tuple[float, ...]
    inventory: Inventory | None = None


class EndSideRun(Struct, frozen=True):
    attempt: AttemptId
    values: tuple[float, ...]
    inventory: Inventory | None
    seconds: float
    cost: float | None


class NotLoaded(Struct, frozen=True):
    """The objective is about to report, and has not loaded its checkpoint."""

    attempt: AttemptId


class Misfit(Struct, frozen=True):
    """A child's model cannot take its donor's weights, since its fork changed `names`."""

    attempt: AttemptId
    names: tuple[str, ...]
    cause: str


class Refund(Struct, frozen=True):
    trials: tuple[int, ...]


class Sweep(Struct, frozen=True):
    """Replies with the managed checkpoints that are no longer needed, for the sender to delete."""

    # Spare ones are kept only in case: for a future fork, or for a change of mind.
    keep_spare: bool = True
    keep_paused: bool = True


class MarkMissing(Struct, frozen=True):
    """Stop using managed checkpoints that cannot be read."""

    refs: tuple[str, ...]


class MarkFound(Struct, frozen=True):
    """Use checkpoints again that were marked as missing."""

    refs: tuple[str, ...]


Request: TypeAlias = (
    Configure
    | BeginRun
    | OpenRun
    | CloseRun
    | Learn
    | Enqueue
    | ForkByHand
    | Add
    | StopTrial
    | StopRuns
    | ResumeTrial
    | Discard
    | Restore
    | Claim
    | Suggest
    | SetAttr
    | SetConstraint
    | Report
    | Finish
    | GiveUp
    | Fail
    | Release
    | OfferStretch
    | EndSideRun
    | NotLoaded
    | Misfit
    | Refund
    | Sweep
    | MarkMissing
    | MarkFound
)


class Assignment(Struct, frozen=True, kw_only=True):
    """All that a worker needs to know to run an attempt."""

    attempt: AttemptId
    number: int
    params: dict[str, Scalar]
    # Enqueued parameters that the objective has yet to ask for.
    undeclared: frozenset[str]
    start_step: int
    checkpoint: Checkpoint | None
    parent_checkpoint: Checkpoint | None
    restart_mode: RestartMode | None
    seed: int
    horizon: int | None
    directions: tuple[str, ...]
    # The study's name, and what tells it from any other of that name.
    study: str = ""
    study_uid: str = ""
    # The step from which the rehearsal wants stretches offered, and where a side run stops.
    stretch_from: int | None = None
    side_run_until: int | None = None
    # In a side run, the replicate that it repeats. Its own id names none.
    side_run_replicate: int | None = None
    # Whether reports carry a digest of the state that they save.
    digests: bool = False
    size: Size = {}
    cooldown: float | None = None

    @property
    def replicate(self) -> int:
        repeated = self.side_run_replicate
        return self.attempt.replicate if repeated is None else repeated

    @property
    def objectives(self) -> int:
        return len(self.directions)


class Wait(Struct, frozen=True):
    """No work now, but running trials may bring some. To a peek, it may say that there is."""

    has_work: bool = False


class Done(Struct, frozen=True):
    limit: Literal["trials", "budget", "halt"]


class SaveFirst(Struct, frozen=True):
    """Nothing was recorded: save the state and send the report again with its checkpoint."""

    # Whether it is wanted only in case this report stays the result.
    provisional: bool = False


# Those that may be put off while a scheduler's slow work is done outside the lock.
Postponable: TypeAlias = Claim | Report
