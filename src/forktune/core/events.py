"""The log's events. Their tags and fields are the stored format: see docs/storage.md.

A new field needs a default. A tag or field that is retired goes to `upgrades`, and is never reused.
"""

from typing import Any, Literal, TypeAlias

from msgspec import field

from forktune.core.checks import Scalar
from forktune.core.decisions import AnyCommand, AnyDecision, RestartMode
from forktune.core.settings import CodeVersion, Limits, SchedulerState, Settings
from forktune.core.sizes import Size
from forktune.core.space import Space
from forktune.core.states import TrialState
from forktune.core.stored import Stored

# Lost: it counts against the trial. Interrupted: not the trial's fault. Halted: a limit was met.
# Held: a replicate waits for the rest of its fan. Raised: it failed, and is tried again.
ReleaseCause: TypeAlias = Literal["lost", "interrupted", "halted", "held", "raised"]
# How a resumed run compared with an unbroken one. Reordered: it drew other random numbers.
Outcome: TypeAlias = Literal["exact", "noisy", "reordered", "unfaithful", "unknown"]


class Checkpoint(Stored, frozen=True, omit_defaults=True):
    """The user's own reference, or if `managed` a folder of forktune's, or a path inside one."""

    ref: str
    managed: bool = False
    # The name, size and CRC-32 of its largest files, by which damage shows.
    files: tuple[tuple[str, int, int], ...] = ()


class Inventory(Stored, frozen=True, omit_defaults=True):
    """Digests of an objective's variables, by kind and name. None stands for one that has none."""

    schedules: dict[str, int | None] = field(default_factory=dict)
    optimizers: dict[str, int | None] = field(default_factory=dict)
    weights: dict[str, int | None] = field(default_factory=dict)
    numbers: dict[str, int | None] = field(default_factory=dict)
    # Where the top of the loop was not seen: the steps or the rate of optimizers and schedules.
    counts: dict[str, float] = field(default_factory=dict)
    # What may set the data's order, or round differently.
    chance: dict[str, int | None] = field(default_factory=dict)


class Failure(Stored, frozen=True, omit_defaults=True):
    """Why a trial failed. An exception also has its type, and the place that raised it."""

    message: str
    type: str = ""
    file: str = ""
    line: int = 0
    function: str = ""
    code: str = ""
    # What forktune takes to be the cause.
    hint: str = ""


class Source(Stored, frozen=True):
    """A summary of an earlier study: some trials' parameters, and how they ranked in it."""

    name: str
    uid: str
    params: tuple[dict[str, Scalar], ...]
    # For each, the share of the study's trials that did better. The best comes first.
    ranks: tuple[float, ...]


class _Event(Stored, frozen=True, kw_only=True, omit_defaults=True, tag_field="event"):
    pass


class Configured(_Event, frozen=True, tag="Configured"):
    """The first event, and every later change of settings.

    With `keeps_state`, a scheduler whose recipe has changed is still the same one: only its
    revision has, or the way in which its arguments are recorded.
    """

    settings: Settings
    keeps_state: bool = False


class Planned(_Event, frozen=True, tag="Planned"):
    """The limits that work is handed out under from here on."""

    limits: Limits


class RunBegan(_Event, frozen=True, tag="RunBegan"):
    """The code that trials run under from here on. A run that changes none of it is not noted."""

    code: CodeVersion


class RunOpened(_Event, frozen=True, tag="RunOpened"):
    """A call of `run` begins, under the lease of `owner`. Schedulers read `Planned`, not this."""

    owner: str
    limits: Limits
    patience: int | None = None


class RunClosed(_Event, frozen=True, tag="RunClosed"):
    """A run that was killed has none."""

    owner: str
    stopped_by: str
    reason: str


class Created(_Event, frozen=True, tag="Created"):
    """A new trial for the sampler, with the `ticket` that the sampler reserved for it, if any."""

    trial: int
    ticket: int | None = None


class Sized(_Event, frozen=True, tag="Sized"):
    """The size that a sampler chose for a new trial, and the values that it meant to try there."""

    trial: int
    size: Size
    reason: str
    proposed: dict[str, Scalar]


class Enqueued(_Event, frozen=True, tag="Enqueued"):
    trial: int
    params: dict[str, Scalar]
    token: str
    size: Size | None = None


class Added(_Event, frozen=True, tag="Added"):
    """A result from elsewhere. `call` is a digest of the call that added it."""

    trial: int
    params: dict[str, Scalar]
    state: TrialState
    values: tuple[float, ...] | None
    call: str
    token: str
    steps: tuple[int, ...] = ()
    reports: tuple[tuple[float, ...], ...] = ()
    reason: str | None = None
    constraints: dict[str, float] | None = None
    size: Size | None = None


class Forked(_Event, frozen=True, tag="Forked"):
    """A new child. `checkpoints` pins one of the parent's for each replicate, or none.

    One that the user asked for has a `call` and a `token`, as in `Added`. A branch from a
    cooldown's trunk has a `call` too, and may be a trial that was waiting to start.
    """

    trial: int
    parent: int
    parent_step: int
    checkpoints: tuple[Checkpoint, ...]
    mutation: dict[str, Scalar]
    reason: str
    reporter: int | None = None
    restart: RestartMode | None = None
    call: str | None = None
    token: str | None = None
    note: Any = None


class Started(_Event, frozen=True, tag="Started"):
    """An attempt begins. `owner` names a lease; without one the attempt never expires."""

    trial: int
    token: str
    start_step: int = 0
    checkpoint: Checkpoint | None = None
    owner: str | None = None
    replicate: int = 0
    worker: str | None = None


class ParamSet(_Event, frozen=True, tag="ParamSet"):
    """`read_at` is the length of the log that the sampler saw, if the value was sampled."""

    trial: int
    name: str
    space: Space
    value: Scalar
    read_at: int | None = None
    by_default: bool = False
    guide: str | None = None


class AttrSet(_Event, frozen=True, tag="AttrSet"):
    trial: int
    name: str
    value: Any


class ConstraintSet(_Event, frozen=True, tag="ConstraintSet"):
    """It is of the replicate's last `report`, or of its next. With neither, it is of them all."""

    trial: int
    name: str
    value: float
    replicate: int = 0
    report: Literal["last", "next"] | None = None


class Reported(_Event, frozen=True, tag="Reported"):
    """`seconds` and `cost` are since the last report. The first also has the `startup` before."""

    trial: int
    step: int
    values: tuple[float, ...]
    metrics: dict[str, float] | None = None
    checkpoint: Checkpoint | None = None
    replicate: int = 0
    seconds: float | None = None
    cost: float | None = None
    startup: float | None = None
    # Of the numbers in its state, by which a fork that changed nothing shows.
    digest: str | None = None
    # What an optimizer applied in its last update, if the worker knows.
    learning_rate: float | None = None


class Aggregated(_Event, frozen=True, tag="Aggregated"):
    """A point of a fan's curve. Where its replicates met, `steps` has the report of each."""

    trial: int
    step: int
    values: tuple[float, ...]
    steps: tuple[int, ...] | None = None


class Returned(_Event, frozen=True, tag="Returned"):
    """One replicate of a fan is done. `trained_on` is as in `Ended`."""

    trial: int
    replicate: int
    values: tuple[float, ...]
    trained_on: bool = False
    # Whether the fan then meets even if this was its last. Before format 3, it did not.
    meets: bool = False


class Saved(_Event, frozen=True, tag="Saved"):
    """A checkpoint made when the objective returned. It is kept under the last report's step.

    With `values` it is the model of those returned values, and not of that report.
    """

    trial: int
    checkpoint: Checkpoint
    replicate: int = 0
    values: tuple[float, ...] | None = None


class Spent(_Event, frozen=True, tag="Spent"):
    """The seconds from an attempt's last report, or else its start, to its end."""

    trial: int
    seconds: float
    replicate: int = 0


class Decided(_Event, frozen=True, tag="Decided"):
    """A scheduler's answer other than Continue, and why it was not carried out, if it was not."""

    trial: int
    step: int
    decision: AnyDecision
    overruled: str | None = None


class Reprieved(_Event, frozen=True, tag="Reprieved"):
    """A prune is held back from here on; or with no `verdict`, the one held back is dropped."""

    trial: int
    step: int
    verdict: str | None = None


class Commanded(_Event, frozen=True, tag="Commanded"):
    command: AnyCommand
    overruled: str | None = None


class Paused(_Event, frozen=True, tag="Paused"):
    trial: int
    reason: str


class Woken(_Event, frozen=True, tag="Woken"):
    """A paused trial joins the queue. With `to_finish` it is never judged again."""

    trial: int
    reason: str
    to_finish: bool = False


class Resumed(_Event, frozen=True, tag="Resumed"):
    """The user has a trial train on. With `first` it goes ahead of all others that wait."""

    trial: int
    reason: str
    first: bool = False
    judged: bool = False
    # Those of an unfinished fan that had returned at a horizon which has been raised since.
    replicates: tuple[int, ...] = ()


class TrialDiscarded(_Event, frozen=True, tag="TrialDiscarded"):
    """A trial stops counting, since the user threw out `root`: itself, or an ancestor."""

    trial: int
    root: int
    reason: str | None = None


class TrialRestored(_Event, frozen=True, tag="TrialRestored"):
    trial: int
    root: int


class StopRequested(_Event, frozen=True, tag="StopRequested"):
    """The runs that are live must save and end."""


class Learnt(_Event, frozen=True, tag="Learnt"):
    """What an earlier study showed, to guide the sampler."""

    source: Source


class Released(_Event, frozen=True, tag="Released"):
    """An attempt ended early, and is first in line again: if held, once the fan is at `level`."""

    trial: int
    cause: ReleaseCause
    reason: str
    replicate: int = 0
    level: int | None = None


class Ended(_Event, frozen=True, tag="Ended"):
    """If a replicate failed, `lost` says that it was taken from its owner, who is fenced off.

    A prune is `by_objective` or `by_user` if no scheduler decided it. A trial that `falls_back`
    was reopened by a raised horizon, and ends with the result that it had before. One that has
    `trained_on` returned with weights that no checkpoint holds.
    """

    trial: int
    state: TrialState
    values: tuple[float, ...] | None = None
    reason: str | None = None
    lost: bool = False
    replicate: int = 0
    by_objective: bool = False
    by_user: bool = False
    falls_back: bool = False
    trained_on: bool = False
    failure: Failure | None = None


class Refunded(_Event, frozen=True, tag="Refunded"):
    """Failed trials that no longer count towards `trials`."""

    trials: tuple[int, ...]


class CheckpointsDeleted(_Event, frozen=True, tag="CheckpointsDeleted"):
    """Managed checkpoints that are no longer needed."""

    refs: tuple[str, ...]


class CheckpointsMissing(_Event, frozen=True, tag="CheckpointsMissing"):
    """Managed checkpoints that could not be read. They go unused, and are never deleted."""

    refs: tuple[str, ...]


class CheckpointsFound(_Event, frozen=True, tag="CheckpointsFound"):
    """Checkpoints that were missing, and are back."""

    refs: tuple[str, ...]


class Computed(_Event, frozen=True, tag="Computed"):
    """The result of a scheduler's slow work, which was done outside the study's lock."""

    key: str
    value: Any


class StateKept(_Event, frozen=True, tag="StateKept"):
    state: SchedulerState | None


class StretchChosen(_Event, frozen=True, tag="StretchChosen"):
    """The training to rehearse: from `step` to the report of `values` at `until`.

    With no `checkpoint`, the trial itself was resumed at `step`, and side runs start from 0.
    """

    trial: int
    replicate: int
    step: int
    until: int
    values: tuple[float, ...]
    checkpoint: Checkpoint | None = None
    inventory: Inventory | None = None


class SideRunBegan(_Event, frozen=True, tag="SideRunBegan"):
    """A worker trains the chosen stretch again, and its `steps` are charged."""

    token: str
    steps: int
    checkpoint: Checkpoint | None = None
    owner: str | None = None
    worker: str | None = None


class SideRunEnded(_Event, frozen=True, tag="SideRunEnded"):
    """With neither `values` nor a `fault`, its worker was lost."""

    values: tuple[float, ...] = ()
    inventory: Inventory | None = None
    fault: str | None = None
    seconds: float = 0.0
    cost: float = 0.0


class Rehearsed(_Event, frozen=True, tag="Rehearsed"):
    """The verdict on resuming. The trials in `afresh` may not use their checkpoints."""

    trial: int
    outcome: Outcome
    reason: str
    afresh: tuple[int, ...] = ()


class Frozen(_Event, frozen=True, tag="Frozen"):
    """A child showed that forks cannot change `names`. The `corrected` take their donors'."""

    trial: int
    names: tuple[str, ...]
    reason: str
    corrected: tuple[int, ...] = ()
    by_shape: bool = False


class Overwritten(_Event, frozen=True, tag="Overwritten"):
    """Another model was saved to one of this replica's own paths, so none is used any more."""

    trial: int
    replicate: int
    reason: str


Event: TypeAlias = (
    Configured
    | Planned
    | RunBegan
    | RunOpened
    | RunClosed
    | Created
    | Sized
    | Enqueued
    | Added
    | Forked
    | Started
    | ParamSet
    | AttrSet
    | ConstraintSet
    | Reported
    | Aggregated
    | Returned
    | Saved
    | Spent
    | Decided
    | Reprieved
    | Commanded
    | Paused
    | Woken
    | Resumed
    | TrialDiscarded
    | TrialRestored
    | StopRequested
    | Learnt
    | Released
    | Ended
    | Refunded
    | CheckpointsDeleted
    | CheckpointsMissing
    | CheckpointsFound
    | Computed
    | StateKept
    | StretchChosen
    | SideRunBegan
    | SideRunEnded
    | Rehearsed
    | Frozen
    | Overwritten
)
