"""Trials that the user makes: enqueued ones, forks, and results from elsewhere."""

import math
from collections.abc import Mapping

from forktune.core import calls, checks
from forktune.core.aggregate import mean
from forktune.core.checks import Scalar
from forktune.core.engine import sizes
from forktune.core.engine.turn import Turn
from forktune.core.errors import InvalidArgumentError
from forktune.core.events import Added, Enqueued, Forked
from forktune.core.lookup import numbered
from forktune.core.ranking import best_of
from forktune.core.records import TrialView
from forktune.core.remedies import remedies
from forktune.core.requests import Add, Enqueue, ForkByHand, Result
from forktune.core.sizes import HORIZON
from forktune.core.space import MAX_PARAMS
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import show, show_numbers


def enqueue(turn: Turn, request: Enqueue) -> int:
    view = turn.view
    _require_few_enough(request.params)
    size = sizes.size_to_enqueue(view, request.size)
    call = calls.of_enqueue(request.params, size)
    known = _made_before(view, call, request.token, request.repeat)
    if known is None:
        turn.emit(Enqueued(len(view.trials), request.params, request.token, size))
    return view.enqueues[request.token] if known is None else known


def fork(turn: Turn, request: ForkByHand) -> int:
    view, call = turn.view, calls.of_fork(request.parent, request.params, request.step)
    parent = numbered(view, request.parent)
    if (known := _made_before(view, call, request.token, request.repeat)) is not None:
        return known
    if parent.discarded:
        raise InvalidArgumentError(f"Trial {parent.number} is discarded. Restore it first.")
    mutation = _changes(parent, request.params)
    step = _step_to_fork_at(view, parent, request.step)
    changes = [
        f"{name} {show(parent.params[name])} -> {show(new)}" for name, new in mutation.items()
    ]
    reason = f"The user forked it, with {', '.join(changes) or 'nothing changed'}."
    number, checkpoints = len(view.trials), parent.checkpoints_at(step)
    origin = (parent.number, step, checkpoints, mutation, reason)
    turn.emit(Forked(number, *origin, call=call, token=request.token))
    return number


def add(turn: Turn, request: Add) -> list[int]:
    view, numbers = turn.view, []
    outcomes = [outcome_of(view, result) for result in request.results]  # Refuse all, or none.
    for index, (result, (state, values)) in enumerate(zip(request.results, outcomes, strict=True)):
        call, token = calls.of_result(result), f"{request.token}-{index}"
        if (number := _made_before(view, call, token, request.repeats[index], state)) is None:
            number = len(view.trials)
            steps = tuple(sorted(result.reports) if view.settings.ordered else result.reports)
            reports = tuple(map(result.reports.__getitem__, steps))
            reason = None if state is TrialState.COMPLETE else f"It was added as {state}."
            content = (steps, reports, reason, result.constraints or None, result.size)
            turn.emit(Added(number, result.params, state, values, call, token, *content))
        numbers.append(number)
    return numbers


def outcome_of(view: StudyView, result: Result) -> tuple[TrialState, tuple[float, ...] | None]:
    """Return the state and score of a result from elsewhere, or raise if it has none."""
    _require_few_enough(result.params)
    size = sizes.size_of_result(view, result.size) or {}
    if result.state is TrialState.FAILED:
        return result.state, None
    values = result.values
    is_set_aside = not view.settings.score_is_default or values in result.reports.values()
    if result.reports and (values is None or (view.scores_by_peak and is_set_aside)):
        values = _score_of(view, result.reports)
    reached = max(result.reports, default=0) if view.settings.ordered else len(result.reports)
    is_short = result.values is None and reached < size.get(HORIZON, view.horizon or 0)
    state = result.state or (TrialState.PRUNED if is_short else TrialState.COMPLETE)
    if values is None and result.state is not TrialState.PRUNED:
        raise InvalidArgumentError("A result needs a value, or reports.")
    if state is TrialState.COMPLETE and any(map(math.isnan, values or ())):
        raise InvalidArgumentError("A result's value cannot be NaN. Leave that trial out.")
    return state, values


def _score_of(view: StudyView, reports: Mapping[int, tuple[float, ...]]) -> tuple[float, ...]:
    if view.scores_by_peak:
        return best_of(reports.values(), view.directions[0])
    if view.settings.ordered:
        return reports[max(reports)]
    return tuple(map(mean, zip(*reports.values(), strict=True)))


def _made_before(
    view: StudyView, call: str, token: str, repeat: int | None, state: TrialState | None = None
) -> int | None:
    """Return the trial that this very request, or the same call of an earlier run, has made."""
    if token in view.enqueues:
        return view.enqueues[token]
    same = [view.trials[number] for number in view.calls.get(call, ())]
    standing = [t.number for t in same if t.counts or (t.state is state and not t.discarded)]
    return standing[repeat] if repeat is not None and repeat < len(standing) else None


def _require_few_enough(params: Mapping[str, Scalar]) -> None:
    if len(params) > MAX_PARAMS:
        raise InvalidArgumentError(
            f"A trial can have {MAX_PARAMS:,} parameters, not {len(params):,}."
        )


def _changes(parent: TrialView, params: Mapping[str, Scalar]) -> dict[str, Scalar]:
    """Return the values that differ from the parent's, each as its space has it."""
    changes = {}
    for name, given in params.items():
        if name not in parent.params:
            what = f"parameter of trial {parent.number}"
            raise InvalidArgumentError(checks.unknown(what, name, parent.params))
        space = parent.spaces.get(name)
        try:
            value = space.admit(given) if space else given
        except InvalidArgumentError as error:
            raise InvalidArgumentError(
                f"Parameter {name!r}: {error} A fork stays within its parent's space."
            ) from None
        if repr(value) == repr(parent.params[name]):
            continue
        if space and not space.mutable:
            raise InvalidArgumentError(
                f"Parameter {name!r} is frozen, as the parent's weights may not fit another value. "
                "Use enqueue to try it from the start."
            )
        changes[name] = value
    return changes


def _step_to_fork_at(view: StudyView, parent: TrialView, wanted: int | None) -> int:
    if not view.settings.ordered:
        raise InvalidArgumentError("Instances have no order, so a trial has no step to fork at.")
    saved = [step for step in parent.curve.steps if parent.checkpoints_at(step)]
    usable = [step for step in saved if not view.is_final(parent, max(parent.steps_at(step)))]
    if usable and (wanted is None or wanted in usable):
        return usable[-1] if wanted is None else wanted
    name = f"Trial {parent.number}"
    others = f"It can be forked at {show_numbers(view.unit, usable)}." if usable else ""
    if wanted in saved or (saved and not usable):
        fault = (
            f"{name}'s checkpoint at {view.unit} {saved[-1]} is at the horizon, so a child would "
            "have nothing to train. Raise the horizon first."
        )
        if wanted is not None and wanted not in saved:
            fault = f"{name} has no checkpoint at {view.unit} {wanted}. {fault}"
    elif saved:
        fault = f"{name} has no checkpoint at {view.unit} {wanted}."
    elif any(replica.gone for replica in parent.replicas):
        fault = f"{name}'s checkpoints are gone. Use enqueue to train its values from the start."
    else:
        fault = f"{name} has no checkpoint. {remedies(view).save}"
    raise InvalidArgumentError(f"{fault} {others}".rstrip())
