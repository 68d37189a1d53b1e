"""The log's events. Their JSON is the stored format: see docs/storage.md before changing one."""

from typing import Any, Literal, TypeAlias

from msgspec import Struct

from forktune.core.checks import Scalar
from forktune.core.decisions import AnyCommand, AnyDecision, RestartMode
from forktune.core.settings import Limits, SchedulerState, Settings
from forktune.core.space import Space
from forktune.core.states import TrialState

# Lost: it counts against the trial. Interrupted: not the trial's fault. Halted: a limit was met.
# Held: a replicate waits for the rest of its fan.
ReleaseCause: TypeAlias = Literal["lost", "interrupted", "halted", "held"]


class Checkpoint(Struct, frozen=True, omit_defaults=True):
    """The user's own reference, or if `managed` a folder of forktune's, or a path inside one."""

    ref: str
    managed: bool = False


class _Event(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="event", tag=True):
    pass


class Configured(_Event, frozen=True):
    """The first event, and every later change of scheduler, sampler or horizon."""

    settings: Settings


class Planned(_Event, frozen=True):
    """The limits that work is handed out under from here on."""

    limits: Limits


class Created(_Event, frozen=True):
    """A new trial for the sampler, with the `ticket` that the sampler reserved for it, if any."""

    trial: int
    ticket: int | None = None


class Enqueued(_Event, frozen=True):
    trial: int
    params: dict[str, Scalar]
    token: str


class Forked(_Event, frozen=True):
    """A new child. `checkpoints` pins one of the parent's for each replicate, or none."""

    trial: int
    parent: int
    parent_step: int
    checkpoints: tuple[Checkpoint, ...]
    mutation: dict[str, Scalar]
    reason: str
    reporter: int | None = None
    restart: RestartMode | None = None


class Started(_Event, frozen=True):
    """An attempt begins. `owner` names a lease; without one the attempt never expires."""

    trial: int
    token: str
    start_step: int = 0
    checkpoint: Checkpoint | None = None
    owner: str | None = None
    replicate: int = 0
    worker: str | None = None


class ParamSet(_Event, frozen=True):
    """`read_at` is the length of the log that the sampler saw, if the value was sampled."""

    trial: int
    name: str
    space: Space
    value: Scalar
    read_at: int | None = None


class AttrSet(_Event, frozen=True):
    trial: int
    name: str
    value: Any


class Reported(_Event, frozen=True):
    trial: int
    step: int
    values: tuple[float, ...]
    metrics: dict[str, float] | None = None
    checkpoint: Checkpoint | None = None
    replicate: int = 0


class Aggregated(_Event, frozen=True):
    """A point of a fan's curve. Where its replicates met, `steps` has the report of each."""

    trial: int
    step: int
    values: tuple[float, ...]
    steps: tuple[int, ...] | None = None


class Returned(_Event, frozen=True):
    """One replicate of a fan is done."""

    trial: int
    replicate: int
    values: tuple[float, ...]


class Saved(_Event, frozen=True):
    """A checkpoint made when the objective returned. It belongs to the last report."""

    trial: int
    checkpoint: Checkpoint
    replicate: int = 0


class Decided(_Event, frozen=True):
    """A scheduler's answer other than Continue, and why it was not carried out, if it was not."""

    trial: int
    step: int
    decision: AnyDecision
    overruled: str | None = None


class Reprieved(_Event, frozen=True):
    """A prune is held back from here on; or with no `verdict`, the one held back is dropped."""

    trial: int
    step: int
    verdict: str | None = None


class Commanded(_Event, frozen=True):
    command: AnyCommand
    overruled: str | None = None


class Paused(_Event, frozen=True):
    trial: int
    reason: str


class Woken(_Event, frozen=True):
    """A paused trial joins the queue. With `to_finish` it is never judged again."""

    trial: int
    reason: str
    to_finish: bool = False


class Released(_Event, frozen=True):
    """An attempt ended early, and is first in line again: if held, once the fan is at `level`."""

    trial: int
    cause: ReleaseCause
    reason: str
    replicate: int = 0
    level: int | None = None


class Ended(_Event, frozen=True):
    """If a replicate failed, `lost` says that it was taken from its owner, who is fenced off.

    A prune is `by_objective` if no scheduler decided it.
    """

    trial: int
    state: TrialState
    values: tuple[float, ...] | None = None
    reason: str | None = None
    lost: bool = False
    replicate: int = 0
    by_objective: bool = False


class Refunded(_Event, frozen=True):
    """Failed trials that no longer count towards `trials`."""

    trials: tuple[int, ...]


class Discarded(_Event, frozen=True):
    """Managed checkpoints that are gone: no longer needed, or found missing."""

    refs: tuple[str, ...]


class StateKept(_Event, frozen=True):
    state: SchedulerState | None


Event: TypeAlias = (
    Configured
    | Planned
    | Created
    | Enqueued
    | Forked
    | Started
    | ParamSet
    | AttrSet
    | Reported
    | Aggregated
    | Returned
    | Saved
    | Decided
    | Reprieved
    | Commanded
    | Paused
    | Woken
    | Released
    | Ended
    | Refunded
    | Discarded
    | StateKept
)
