"""What a scheduler can answer: decisions about a reporter, and commands about other trials."""

from typing import Any, TypeAlias

from msgspec.structs import force_setattr

from forktune.core import checks
from forktune.core.checks import Scalar
from forktune.core.stored import Stored


class _Tagged(Stored, frozen=True, omit_defaults=True, tag_field="type"):
    pass


class Fresh(_Tagged, frozen=True, tag="fresh"):
    """Restart with the donor's mutated parameters, from step 0 and without its checkpoint."""


class ShrinkPerturb(_Tagged, frozen=True, omit_defaults=False, tag="shrinkperturb"):
    """Restart from the donor's checkpoint, with weights = shrink·weights + noise·fresh weights.

    The objective applies this when it finds it in `trial.restart_mode` (Ash and Adams, "On
    Warm-Starting Neural Network Training", 2020).
    """

    shrink: float = 0.4
    noise: float = 0.1

    def __post_init__(self) -> None:
        force_setattr(self, "shrink", checks.finite("shrink", self.shrink, minimum=0))
        force_setattr(self, "noise", checks.finite("noise", self.noise, minimum=0))
        if self.shrink > 1:
            raise checks.refuse("shrink", "between 0 and 1", self.shrink)


RestartMode: TypeAlias = Fresh | ShrinkPerturb


class Decision(_Tagged, frozen=True):
    """What happens to a trial that has just reported."""

    @property
    def stops(self) -> bool:
        """Whether the reporter must stop training now."""
        return False


class Continue(Decision, frozen=True, tag="continue"):
    """Train on."""

    @property
    def reason(self) -> None:
        return None


class Reprieve(Continue, frozen=True, tag="reprieve"):
    """Train on, though `verdict` speaks for pruning. It stays as `trial.delayed_verdict`."""

    verdict: str


class Prune(Decision, frozen=True, tag="prune"):
    """End the trial. It keeps its reports, and scores the last one."""

    reason: str

    def __post_init__(self) -> None:
        _check_reason(self)

    @property
    def stops(self) -> bool:
        return True


class Pause(Decision, frozen=True, tag="pause"):
    """Free the trial's worker until the scheduler resumes it.

    A trial without a checkpoint cannot pause. It runs on, or with `else_prune` is pruned.
    """

    reason: str
    else_prune: bool = False

    def __post_init__(self) -> None:
        _check_reason(self)

    @property
    def stops(self) -> bool:
        return True


class _Branch(Decision, frozen=True):
    parent: int
    mutation: dict[str, Scalar]
    reason: str

    def __post_init__(self) -> None:
        _check_reason(self)
        force_setattr(self, "parent", checks.whole("parent", self.parent, minimum=0))
        force_setattr(self, "mutation", checks.parameters("mutation", self.mutation))


class Fork(_Branch, frozen=True, tag="fork"):
    """Start a child of trial `parent`, with the parent's parameters updated by `mutation`.

    The child starts from the parent's first report at or past `step`, by default the reporter's.
    With `replace`, the reporter is pruned in the same transaction; otherwise it trains on. `note`
    is any JSON value of the scheduler's own, which it can read again as the child's `note`.
    """

    step: int | None = None
    replace: bool = False
    note: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        force_setattr(self, "note", checks.plain("note", self.note))

    @property
    def stops(self) -> bool:
        return self.replace


class Restart(_Branch, frozen=True, tag="restart"):
    """As `Fork`, but `mode` says what the child does with the parent's weights."""

    mode: RestartMode = Fresh()
    step: int | None = None
    replace: bool = False

    @property
    def stops(self) -> bool:
        return self.replace


AnyDecision: TypeAlias = Continue | Prune | Pause | Fork | Restart

CONTINUE = Continue()


class Command(_Tagged, frozen=True):
    """Something that a scheduler asks for outside a report."""


class Resume(Command, frozen=True, tag="resume"):
    """Wake a paused trial."""

    trial: int
    reason: str

    def __post_init__(self) -> None:
        _check_reason(self)


class Stop(Command, frozen=True, tag="stop"):
    """Prune an unfinished trial. A running one learns of it at its next report."""

    trial: int
    reason: str

    def __post_init__(self) -> None:
        _check_reason(self)


class Spawn(Command, frozen=True, tag="spawn"):
    """Start a child with no reporter. Its `step` defaults to the parent's last."""

    fork: Fork | Restart


AnyCommand: TypeAlias = Resume | Stop | Spawn


def _check_reason(value: Any) -> None:
    force_setattr(value, "reason", checks.label("reason", value.reason))
