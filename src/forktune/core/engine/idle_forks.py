"""Freezing the parameters that a fork cannot change: those that it ignores, and those of shape."""

import math
from collections.abc import Iterable, Iterator

from forktune.core.decisions import AnyDecision
from forktune.core.engine import actions, rehearsal
from forktune.core.engine.turn import Turn
from forktune.core.errors import InvalidArgumentError
from forktune.core.events import Ended, Frozen
from forktune.core.records import TrialView
from forktune.core.rehearsal_verdict import is_coarse
from forktune.core.requests import Misfit
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import show

# A change may take a report or two to show, so a child that trains on is not judged sooner.
_REPORTS_TO_SHOW = 3


def look_for_twins(turn: Turn, trial: TrialView, step: int) -> None:
    """After a report, freeze what differs between trials that have trained the same."""
    view = turn.view
    if (trial.origin or trial.children) and view.settings.ordered and not view.settings.rerun:
        for child in (trial, *map(view.trials.__getitem__, trial.children)):
            if child.curve.at(step):
                freeze_if_idle(turn, child)


def freeze_if_idle(turn: Turn, child: TrialView) -> None:
    view = turn.view
    for twin in _rivals(view, child):
        names, is_donor = _differing(child, twin), twin.number == child.parent
        proof = names and _sameness(view, child, twin)
        if proof and not _have_taken_effect(view, names, among_siblings=not is_donor):
            reason = (
                f"{_forked_with(view, child, names)}, and {proof} as trial {twin.number}. So the "
                f"objective ignores {_listed(names)} after loading, or it has too little effect to "
                "show: forks no longer change that, and each names the value that it trained with."
            )
            corrected = tuple(_misnamed(view, names, {child.number, twin.number}))
            _freeze(turn, Frozen(child.number, names, reason, corrected))
            return


def misfit(turn: Turn, request: Misfit) -> AnyDecision:
    """Give a child its donor's shape back, and reply with the decision that stops its attempt."""
    view, attempt = turn.view, turn.attempt(request.attempt)
    child = view.trials[attempt.id.trial]
    if not attempt.open:
        return attempt.decision
    origin, cause = child.origin, request.cause.rstrip(".")
    if not (origin and (names := tuple(k for k in origin.mutation if k in request.names))):
        raise InvalidArgumentError(f"Trial {child.number}'s checkpoint does not fit: {cause}.")
    reason = (
        f"{_forked_with(view, child, names)}, and the weights do not fit: {cause}. So forks no "
        f"longer change {_listed(names)}."
    )
    if origin.call:  # The user asked for just these values.
        turn.emit(Frozen(child.number, names, reason, by_shape=True))
        actions.end(turn, Ended(child.number, TrialState.PRUNED, None, reason, by_objective=True))
    else:
        _freeze(turn, Frozen(child.number, names, reason, (child.number,), by_shape=True))
    return attempt.decision


def _freeze(turn: Turn, event: Frozen) -> None:
    """A worker that still holds a value which was taken back must load its trial again."""
    turn.emit(event)
    for child in map(turn.view.trials.__getitem__, event.corrected):
        if not turn.view.is_final(child, child.last_step or 0):
            rehearsal.halt(turn, child, f"It goes on with its donor's {_listed(event.names)}.")


def _rivals(view: StudyView, child: TrialView) -> Iterator[TrialView]:
    """Yield the trials that went on from the same weights as a child: its donor, first of all.

    If a resume changes the data's order, no child can match its donor, but its siblings can.
    """
    if child.origin and _carries_on(child):
        yield (donor := view.trials[child.origin.parent])
        if (verdict := view.rehearsal.verdict) and verdict.outcome in ("noisy", "reordered"):
            for other in map(view.trials.__getitem__, donor.children):
                if other.start_step == child.start_step and _carries_on(other):
                    yield other


def _sameness(view: StudyView, child: TrialView, twin: TrialView) -> str | None:
    """Return, in words, the proof that a child has trained just as its rival did."""
    if _have_parted(child, twin) or not (shared := _shared_steps(child, twin)):
        return None
    donor, last = view.trials[child.parent or 0], child.curve.steps[-1]
    values = child.curve.at(shared[-1]) or ()
    has_stopped = child.state is not TrialState.RUNNING or view.is_final(child, last)
    is_whole = has_stopped and (shared[-1] == last or twin.state.finished)
    if _is_by_hand(child) or (twin is not donor and _is_by_hand(twin)):
        # The user may have changed something that only acts later.
        is_ripe = view.is_final(child, shared[-1])
    else:
        is_ripe = is_whole or len(shared) >= _REPORTS_TO_SHOW
    if not (is_ripe and all(map(math.isfinite, values))):
        return None
    for step in reversed(shared):
        if (own := _digest(child, step)) and (other := _digest(twin, step)):
            # Training that stands still, as a dead network's does, proves nothing.
            if own == other != _digest(donor, child.start_step):
                return f"at {view.unit} {step} it saved the same state"
            if own != other and own.startswith("weights"):
                return None
            break
    has_moved = values != donor.curve.at(child.start_step)
    if has_moved and not all(map(is_coarse, values)) and (is_whole or _digest(child, shared[-1])):
        return f"up to {view.unit} {shared[-1]} it reported exactly the same"
    return None


def _have_taken_effect(view: StudyView, names: tuple[str, ...], *, among_siblings: bool) -> bool:
    """Whether two rivals differed in nothing but `names`, and did train differently."""
    return any(
        _have_parted(child, rival)
        for child in view.trials
        for rival in _rivals(view, child)
        if among_siblings == (rival.number != child.parent)
        and set() < set(_differing(child, rival)) <= set(names)
    )


def _misnamed(view: StudyView, names: tuple[str, ...], proven: set[int]) -> Iterator[int]:
    """Yield the children whose values of `names` are not those that their weights began with."""
    found: set[int] = set()
    for child in view.trials:
        if child.origin and _carries_on(child):
            has_changed = not child.origin.mutation.keys().isdisjoint(names)
            if has_changed and _is_by_hand(child) and child.number not in proven:
                continue  # It is judged on its own, when it has trained in full.
            if has_changed or child.origin.parent in found:
                found.add(child.number)
                yield child.number


def _differing(child: TrialView, rival: TrialView) -> tuple[str, ...]:
    origins = (child.origin, None if rival.number == child.parent else rival.origin)
    changed = dict.fromkeys(name for origin in origins if origin for name in origin.mutation)
    return tuple(name for name in changed if child.params[name] != rival.params[name])


def _carries_on(child: TrialView) -> bool:
    return bool(child.origin and child.start_step and child.origin.restart is None)


def _is_by_hand(child: TrialView) -> bool:
    return bool(child.origin and child.origin.call)


def _shared_steps(child: TrialView, rival: TrialView) -> list[int]:
    return [step for step in child.curve.steps if rival.curve.at(step)]


def _have_parted(child: TrialView, rival: TrialView) -> bool:
    reports = zip(child.curve.steps, child.curve.values, strict=True)
    return any(rival.curve.at(step) not in (None, values) for step, values in reports)


def _digest(trial: TrialView, step: int) -> str | None:
    return trial.replicas[0].digests.get(trial.steps_at(step)[0])


def _forked_with(view: StudyView, child: TrialView, names: Iterable[str]) -> str:
    donor = view.trials[child.parent or 0]
    changes = ", ".join(f"{k} {show(donor.params[k])} -> {show(child.params[k])}" for k in names)
    return f"Trial {child.number} was forked from trial {donor.number} with {changes}"


def _listed(names: Iterable[str]) -> str:
    return " and ".join(map(repr, names))
