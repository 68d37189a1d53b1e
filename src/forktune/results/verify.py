"""Replaying a log through the engine, to check that its schedulers still decide the same."""

from collections.abc import Sequence
from typing import Any, TypeGuard

import msgspec

from forktune.core import events
from forktune.core.decisions import Fork, Restart, Spawn
from forktune.core.engine import (
    Plugins,
    Turn,
    actions,
    claims,
    cooldown,
    endings,
    idle_forks,
    rehearsal,
    reports,
)
from forktune.core.errors import VerificationError
from forktune.core.events import Event
from forktune.core.fold import apply
from forktune.core.settings import Settings
from forktune.core.states import TrialState
from forktune.core.view import StudyView

# What the engine and the scheduler work out. Everything else is a fact, and taken as given.
_CONSEQUENCES = (
    events.Aggregated,
    events.Decided,
    events.Reprieved,
    events.Commanded,
    events.Paused,
    events.Woken,
    events.Rehearsed,
)
# A later version may word its reasons differently, and still decide the same.
_WORDING = frozenset({"reason", "overruled", "verdict"})


class Verified(int):
    """How many decisions were replayed. `taken` more, of retired revisions, stand as recorded."""

    taken: int = 0

    def __repr__(self) -> str:
        rest = f" ({self.taken} more, of retired revisions, were taken as recorded)"
        return f"{int(self)}{rest if self.taken else ''}"

    __str__ = int.__repr__


def verify(log: Sequence[Event], plugins: Plugins) -> Verified:
    """Replay the log, and count its decisions. Raise at the first that differs."""
    view, checked, taken = StudyView(), 0, 0
    retired = False
    # A free worker asks the scheduler once, before it is given a new trial.
    asked_for_work = False
    while (start := view.position) < len(log):
        event = log[start]
        if isinstance(event, events.Configured):
            retired = _is_retired(plugins, event.settings)
        if retired:
            taken += _is_decision(view, event)
            apply(view, event)
            continue
        turn = Turn(view, plugins, view.plan)
        if isinstance(event, events.Reported):
            checked += reports.record(turn, event)
        elif isinstance(event, events.Returned):
            checked += endings.take_return(turn, event)
        elif isinstance(event, events.SideRunEnded):
            checked += rehearsal.take_ending(turn, event)
        elif isinstance(event, events.Rehearsed) and event.outcome == "unfaithful":
            rehearsal.fail_for_not_loading(turn, event.trial)
        elif isinstance(event, events.Frozen) and not event.by_shape:
            idle_forks.freeze_if_idle(turn, view.trials[event.trial])
            checked += 1
        elif isinstance(event, events.Ended) and not _is_consequence(event):
            actions.end(turn, event)
        elif isinstance(event, events.Commanded | events.Created) and not asked_for_work:
            claims.promote(turn)
            checked += bool(turn.events)
        elif _is_a_branch(event):
            cooldown.branch(turn, view.trials[event.trial])
            checked += 1
        elif _is_consequence(event):
            claims.break_standstill(turn)
            checked += 1
        asked_for_work = bool(turn.events) and isinstance(turn.events[0], events.Commanded)
        asked_for_work &= isinstance(log[min(view.position, len(log) - 1)], events.Created)

        for position, replayed in enumerate(turn.events, start):
            recorded = log[position] if position < len(log) else None
            if recorded is not replayed and _substance(recorded) != _substance(replayed):
                raise _difference(view, position, recorded, replayed)
        if not turn.events:
            if _is_consequence(event):
                raise _difference(view, start, event, None)
            apply(view, event)
    verified = Verified(checked)
    verified.taken = taken
    return verified


def _is_retired(plugins: Plugins, settings: Settings) -> bool:
    stored = settings.scheduler
    is_earlier = stored.revision < plugins.up_to_date(settings).scheduler.revision
    return is_earlier and not plugins.scheduler(stored).can_replay(stored.revision, settings)


def _is_decision(view: StudyView, event: Event) -> bool:
    """Whether the event, which is yet to be folded, is a command or a point that was judged."""
    if not isinstance(event, events.Reported | events.Aggregated):
        return isinstance(event, events.Commanded)
    trial = view.trials[event.trial]
    if isinstance(event, events.Reported):
        is_new = not trial.is_fan and trial.curve.at(event.step) is None
    else:
        is_new = event.steps is not None or not view.settings.ordered
    return is_new and actions.is_judged(view, trial, event.step, event.values)


def _is_a_branch(event: Event | None) -> TypeGuard[events.Forked]:
    return isinstance(event, events.Forked) and bool(event.call) and not event.token


def _is_consequence(event: Event | None) -> bool:
    if isinstance(event, events.Ended):
        return event.state is TrialState.PRUNED and not (event.by_objective or event.by_user)
    if isinstance(event, events.Frozen):
        return not event.by_shape
    if isinstance(event, events.Forked):
        return event.call is None or _is_a_branch(event)
    return isinstance(event, _CONSEQUENCES)


def _substance(event: Event | None) -> str:
    def strip(value: Any) -> Any:
        if not isinstance(value, msgspec.Struct):
            return value
        fields = msgspec.structs.asdict(value).items()
        return type(value), [
            bool(item) if name in _WORDING else strip(item) for name, item in fields
        ]

    # As text, which takes NaN for itself.
    return repr(strip(event))


def _difference(
    view: StudyView, position: int, recorded: Event | None, replayed: Event | None
) -> VerificationError:
    subject = recorded if _is_consequence(recorded) else replayed
    named = subject.command if isinstance(subject, events.Commanded) else subject
    trial, step = getattr(named, "trial", None), getattr(subject, "step", None)
    about = "" if trial is None else f" about trial {trial}"
    when = "" if step is None else f" at {view.unit} {step}"
    return VerificationError(
        f"The decision{about}{when} differs (event {position}).\n"
        f"The log has: {_describe(recorded)}\n"
        f"{view.settings.scheduler.name} now gives: {_describe(replayed)}\n"
        "Either the log was edited, or the scheduler has changed or is not deterministic."
    )


def _describe(event: Event | None) -> str:
    if not _is_consequence(event):
        return "no action."
    if isinstance(event, events.Reprieved):
        return f"a prune held back. {event.verdict}" if event.verdict else "no prune to hold back."
    if not isinstance(event, events.Decided | events.Commanded):
        return repr(event)
    answer = event.decision if isinstance(event, events.Decided) else event.command
    answer = answer.fork if isinstance(answer, Spawn) else answer
    what = type(answer).__name__
    if isinstance(answer, Fork | Restart):
        what += f" of trial {answer.parent} with {answer.mutation}"
    return f"{what}. {answer.reason}" + (f" Refused: {event.overruled}" if event.overruled else "")
