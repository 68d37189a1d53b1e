"""A trial's parameters and attributes."""

from collections.abc import Callable

import msgspec

from forktune.core.checks import Scalar
from forktune.core.engine.turn import Plugins, Turn, blame
from forktune.core.errors import InvalidArgumentError
from forktune.core.events import AttrSet, ConstraintSet, ParamSet
from forktune.core.fold.trials import attr_bytes
from forktune.core.records import Attempt, TrialView
from forktune.core.requests import Draw, SetAttr, SetConstraint, Suggest
from forktune.core.scheduler import capabilities_of
from forktune.core.space import MAX_PARAMS, Numeric, Space, default_of
from forktune.core.view import StudyView

MAX_ATTR_BYTES = 2**20


def needs_draw(view: StudyView, request: Suggest) -> bool:
    is_new = request.name not in view.trials[request.attempt.trial].params
    return request.draw is None and is_new


def _takes_default(turn: Turn, trial: TrialView, attempt: Attempt, request: Suggest) -> bool:
    """Whether the trial is the study's first, or had trained before the parameter existed."""
    view = turn.view
    if not (request.space.has_default or request.default_fault) or view.settings.rerun:
        return False
    if attempt.start_step:
        return trial.number < view.param_since.get(request.name, len(view.trials))
    if view.baseline is not None:
        return view.baseline == trial.number or (trial.number == 0 and trial.source == "enqueued")
    # A grid's first point would be lost.
    return trial.number in (0, view.first_sampled) and not turn.sampler.finite


def with_draw(
    view: StudyView, plugins: Plugins, request: Suggest, as_of: Callable[[int], StudyView]
) -> Suggest:
    """Add the sampler's proposal if one is needed. It may be slow, so it runs before the lock.

    A synchronous population's sampler reads the study `as_of` the last boundary, since what has
    happened since depends on the number of workers.
    """
    if not needs_draw(view, request):
        return request
    trial, sampler = view.trials[request.attempt.trial], plugins.sampler(view.settings.sampler)
    if capabilities_of(plugins.scheduler(view.settings.scheduler)).synchronous:
        view = as_of(view.boundary_position)
    try:
        value = request.space.admit(sampler.sample(view, trial, request.name, request.space))
        guide = None if trial.spaces else sampler.guide(view, trial, request.name)
    except Exception as error:
        fault = f"failed on parameter {request.name!r}: {type(error).__name__}: {error}"
        raise blame(sampler, fault) from error
    return msgspec.structs.replace(request, draw=Draw(value, view.position, guide))


def suggest(turn: Turn, request: Suggest) -> Scalar:
    attempt = turn.attempt(request.attempt)
    view, name, space = turn.view, request.name, request.space
    trial = view.trials[request.attempt.trial]
    if name in trial.params and (trial.spaces.get(name) == space or not attempt.open):
        return trial.params[name]
    if not attempt.open:
        raise InvalidArgumentError(
            f"Trial {trial.number} is {trial.state}, so it cannot take the new parameter {name!r}."
        )
    if name in trial.params:
        turn.emit(ParamSet(trial.number, name, space, _carry_over(trial, name, space)))
    elif len(trial.params) >= MAX_PARAMS:
        raise InvalidArgumentError(
            f"Parameter {name!r} is one too many: a trial can have {MAX_PARAMS:,}."
        )
    elif (takes_default := _takes_default(turn, trial, attempt, request)) and space.has_default:
        # One that the user queued with values of their own is not the baseline.
        is_own = trial.source == "enqueued" and trial.params and view.baseline != trial.number
        turn.emit(ParamSet(trial.number, name, space, default_of(space), by_default=not is_own))
    elif takes_default and all(each.has_default for each in trial.spaces.values()):
        # Otherwise its range may follow from a value that was drawn.
        raise InvalidArgumentError(request.default_fault)
    else:
        assert request.draw is not None, "a new parameter comes through with_draw"
        value, read_at, guide = msgspec.structs.astuple(request.draw)
        turn.emit(ParamSet(trial.number, name, space, value, read_at, guide=guide))
    return trial.params[name]


def _carry_over(trial: TrialView, name: str, space: Space) -> Scalar:
    """The value that a trial already has, when it meets a space for the first time."""
    value, earlier = trial.params[name], trial.spaces.get(name)
    if (
        isinstance(space, Numeric)
        and isinstance(earlier, Numeric)
        and isinstance(value, int | float)
    ):
        # A child moves into the new range. A trial that has trained keeps what it trained with.
        untrained_child = trial.origin and not any(replica.curve for replica in trial.replicas)
        if (untrained_child and space.mutable) or type(space) is not type(earlier):
            return space.fit(value)
    if type(space) is type(earlier):
        return value
    try:
        return space.admit(value)
    except InvalidArgumentError as error:
        source = "enqueued" if earlier is None else "stored"
        raise InvalidArgumentError(
            f"The {source} value of parameter {name!r} does not fit its space: {error}"
        ) from None


def set_attr(turn: Turn, request: SetAttr) -> None:
    turn.attempt(request.attempt)
    trial = turn.view.trials[request.attempt.trial]
    if (size := attr_bytes(trial, request.name, request.value)) > MAX_ATTR_BYTES:
        raise InvalidArgumentError(
            f"Attribute {request.name!r} would bring the trial's attributes to {size:,} bytes, "
            "over the limit of 1 MiB. Save it to a file, and store the path."
        )
    # Compared as text, which tells 1 from True and takes NaN for itself.
    if request.name not in trial.attrs or repr(trial.attrs[request.name]) != repr(request.value):
        turn.emit(AttrSet(trial.number, request.name, request.value))


def set_constraint(turn: Turn, request: SetConstraint) -> None:
    number, replicate, _ = turn.attempt(request.attempt).id
    replica = turn.view.trials[number].replicas[replicate]
    known = replica.constraints
    if request.name not in known and len(known) >= MAX_PARAMS:
        raise InvalidArgumentError(
            f"Constraint {request.name!r} is one too many: a trial can have {MAX_PARAMS:,}."
        )
    if request.report == "last" or replica.carried.get(request.name) != request.value:
        turn.emit(ConstraintSet(number, request.name, request.value, replicate, request.report))
