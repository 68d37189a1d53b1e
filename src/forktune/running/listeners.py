"""Passing what a run commits to the user's own code."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from typing import Any, TypeAlias

from forktune.core import events
from forktune.core.compound import all_as_given
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.diagnostics.warning import warn
from forktune.running.scopes import Scope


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


class BufferedListener:
    """A listener that writes elsewhere in the background."""

    def scope(self, *, is_a_program: bool) -> Scope | None:
        """Return what to open around each attempt, in the process that trains."""

    def left(self, trial: int) -> None:
        """Note that a worker has left the trial's objective, which may be after its last event."""

    def finish(self) -> None:
        """Write what is left, as a run has ended."""


class Listeners:
    """Calls a run's listeners. `stop` gets the reason when one returns `STOP`."""

    def __init__(
        self,
        listeners: Iterable[Listener],
        stop: Callable[[str], None],
    ) -> None:
        self._listeners = tuple(listeners)
        self._stop = stop
        self._have_raised: set[int] = set()

    def publish(self, view: StudyView, committed: Iterable[events.Event]) -> None:
        if self._listeners:
            # All are made first, since a listener that reads the study may move the view on.
            for event in list(_public_events(view, committed)):
                for listener in self._listeners:
                    self._call(listener, partial(listener, event))

    def left(self, trial: int) -> None:
        for listener in self._listeners:
            if isinstance(listener, BufferedListener):
                listener.left(trial)

    def finish(self) -> None:
        for listener in self._listeners:
            if isinstance(listener, BufferedListener):
                self._call(listener, listener.finish)

    def _call(self, listener: Listener, call: Callable[[], object]) -> None:
        try:
            if call() is STOP:
                self._stop(f"The listener {_name_of(listener)} stopped the run.")
        except Exception as error:
            if id(listener) not in self._have_raised:
                self._have_raised.add(id(listener))
                warn(
                    "listener-raised",
                    f"The listener {_name_of(listener)} raised {type(error).__name__}: {error}. "
                    "The run goes on, and its later errors are not shown.",
                )


def _public_events(view: StudyView, committed: Iterable[events.Event]) -> Iterator[Event]:
    for event in committed:
        if (fields := _fields_of(view, event)) is not None:
            trial = view.trials[fields["trial"]]
            step = trial.start_step if trial.last_step is None else trial.last_step
            shared: dict[str, Any] = {"step": step, "state": TrialState.RUNNING}
            yield Event(params=all_as_given(trial.params), parent=trial.parent, **shared | fields)


def _fields_of(view: StudyView, event: events.Event) -> dict[str, Any] | None:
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


def _name_of(listener: Listener) -> str:
    return str(getattr(listener, "__name__", type(listener).__name__))
