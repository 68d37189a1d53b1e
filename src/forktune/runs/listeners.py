"""Passing what a run commits to the user's own code."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, TypeAlias

from forktune.core import events
from forktune.core.states import TrialState
from forktune.core.view import StudyView


class _Answer(Enum):
    STOP = "stop"


STOP = _Answer.STOP


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    """Something that happened to a trial, and is now stored.

    `kind` is "started", "reported", "aggregated", "paused", "waiting", "forked" or "ended".
    Later versions may add kinds.
    """

    kind: str
    trial: int
    # None where it concerns the whole trial.
    replicate: int | None = None
    step: int
    values: tuple[float, ...] | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    # Those known so far: a new trial has none until its objective suggests them.
    params: dict[str, Any]
    parent: int | None = None
    state: TrialState
    reason: str | None = None

    @property
    def value(self) -> float | None:
        """None with several objectives."""
        return self.values[0] if self.values and len(self.values) == 1 else None


Listener: TypeAlias = Callable[[Event], object]


def published(view: StudyView, committed: Iterable[events.Event]) -> Iterator[Event]:
    for event in committed:
        if (particulars := _particulars(view, event)) is not None:
            trial = view.trials[particulars["trial"]]
            step = trial.start_step if trial.last_step is None else trial.last_step
            shared: dict[str, Any] = {"step": step, "state": TrialState.RUNNING}
            yield Event(params=dict(trial.params), parent=trial.parent, **shared | particulars)


def _particulars(view: StudyView, event: events.Event) -> dict[str, Any] | None:
    found: dict[str, Any]
    match event:
        case events.Started():
            found = {"kind": "started", "replicate": event.replicate, "step": event.start_step}
        case events.Reported():
            found = {"kind": "reported", "replicate": event.replicate, "step": event.step}
            found |= {"values": event.values, "metrics": dict(event.metrics or {})}
        case events.Aggregated():
            found = {"kind": "aggregated", "step": event.step, "values": event.values}
        case events.Paused():
            found = {"kind": "paused", "state": TrialState.PAUSED, "reason": event.reason}
            found["values"] = view.score(view.trials[event.trial])
        case events.Released():
            trial = view.trials[event.trial]
            found = {"kind": "waiting", "state": trial.state, "reason": event.reason}
            found["replicate"] = event.replicate
            found["step"] = trial.replicas[event.replicate].attempts[-1].position
        case events.Forked():
            found = {"kind": "forked", "state": TrialState.WAITING, "reason": event.reason}
        case events.Ended():
            found = {"kind": "ended", "state": event.state, "reason": event.reason}
            found["values"] = event.values
        case _:
            return None
    return found | {"trial": event.trial}


def name_of(listener: Listener) -> str:
    return str(getattr(listener, "__name__", type(listener).__name__))
