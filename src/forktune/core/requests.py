"""What can be asked of the engine, and what it replies. Every request is safe to send twice."""

from typing import Any, Literal, TypeAlias

from msgspec import Struct

from forktune.core.checks import Scalar
from forktune.core.decisions import RestartMode
from forktune.core.events import Checkpoint, Computed
from forktune.core.records import AttemptId
from forktune.core.settings import CodeVersion, Settings
from forktune.core.space import Space


class Configure(Struct, frozen=True):
    """Create the study as `settings`, or hold the stored one to the fields named in `given`."""

    settings: Settings
    given: frozenset[str]
    # Whether the storage has no default place for checkpoints, so that one may be named later.
    needs_place: bool = False


class BeginRun(Struct, frozen=True):
    """Note the code that a run is about to use, and warn if the objective has changed."""

    code: CodeVersion


class Enqueue(Struct, frozen=True):
    params: dict[str, Scalar]
    token: str


class Claim(Struct, frozen=True):
    """Replies with an `Assignment`, `Wait` or `Done`. A `peek` gets `Wait` in place of work."""

    token: str
    owner: str | None = None
    peek: bool = False
    worker: str | None = None
    computed: Computed | None = None


class Draw(Struct, frozen=True):
    """A sampler's proposal, and the length of the log that it read."""

    value: Scalar
    read_at: int


class Suggest(Struct, frozen=True):
    attempt: AttemptId
    name: str
    space: Space
    draw: Draw | None = None


class SetAttr(Struct, frozen=True):
    attempt: AttemptId
    name: str
    value: Any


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


class Finish(Struct, frozen=True):
    attempt: AttemptId
    values: tuple[float, ...] | None = None
    checkpoint: Checkpoint | None = None
    # Since its last report, here and in the other endings.
    seconds: float | None = None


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


class Release(Struct, frozen=True):
    """Take an attempt from its owner. It `counts` if the trial may be to blame."""

    attempt: AttemptId
    reason: str
    counts: bool


class Refund(Struct, frozen=True):
    trials: tuple[int, ...]


class Sweep(Struct, frozen=True):
    """Replies with the managed checkpoints that are no longer needed, for the sender to delete."""

    keep_donors: bool = True


class MarkMissing(Struct, frozen=True):
    """Stop using managed checkpoints that cannot be read."""

    refs: tuple[str, ...]


class MarkFound(Struct, frozen=True):
    """Use checkpoints again that were marked as missing."""

    refs: tuple[str, ...]


Request: TypeAlias = (
    Configure
    | BeginRun
    | Enqueue
    | Claim
    | Suggest
    | SetAttr
    | Report
    | Finish
    | GiveUp
    | Fail
    | Release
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

    @property
    def objectives(self) -> int:
        return len(self.directions)


class Wait(Struct, frozen=True):
    """No work now, but running trials may bring some."""


class Done(Struct, frozen=True):
    limit: Literal["trials", "budget", "halt"]


class SaveFirst(Struct, frozen=True):
    """Nothing was recorded: save the state and send the report again with its checkpoint."""
