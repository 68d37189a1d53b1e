"""What a button of the page asks for. The command of the same name carries it out."""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct


class Action(Struct, frozen=True, forbid_unknown_fields=True):
    verb: Literal["stop", "resume", "discard", "restore", "fork"]
    study: str
    # So that a page of a deleted study cannot steer a new one of its name.
    uid: str
    # With none, "stop" is for the live runs.
    trial: int | None = None
    reason: str | None = None
    # Each value is text, as on the command line.
    changes: dict[str, str] = {}
    step: int | None = None


class Outcome(NamedTuple):
    message: str
    # The child, if it was a fork.
    trial: int | None = None


Steer: TypeAlias = Callable[[Action], Outcome]
