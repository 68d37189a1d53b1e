"""Turning a fork decision into a child that is safe to start."""

from forktune.core.checks import Scalar
from forktune.core.decisions import Fork, Fresh, Restart
from forktune.core.engine.turn import Turn, blame
from forktune.core.errors import InvalidArgumentError
from forktune.core.events import Forked
from forktune.core.records import TrialView
from forktune.core.space import Numeric, Space


def plan(turn: Turn, fork: Fork | Restart, reporter: int | None, step: int | None) -> Forked | str:
    """The child, or the reason why there is none. An illegal fork raises."""
    view = turn.view
    if fork.parent >= len(view.trials):
        raise blame(turn.scheduler, f"forked trial {fork.parent}, which does not exist.")
    donor = view.trials[fork.parent]
    mutation = _legal_mutation(turn, donor, fork.mutation)
    if (most := turn.limits.max_forks) is not None and view.forks - view.user_forks >= most:
        return f"max_forks={most} is reached."
    # A replay must follow its schedule, which may go on from an infeasible trial, or a horizon.
    if donor.discarded or not (donor.feasible or view.settings.rerun):
        return f"Trial {donor.number} is {'discarded' if donor.discarded else 'infeasible'}."
    if not view.can_resume:
        return "The rehearsal showed that a child would not carry on faithfully."
    if donor.source == "added":
        return f"Trial {donor.number} is a result from elsewhere, so it has no weights."

    mode = fork.mode if isinstance(fork, Restart) else None
    wanted = step if fork.step is None else fork.step
    point = None if wanted is None else donor.curve.first_from(wanted)
    donor_step = point.step if point else donor.last_step or 0
    checkpoints, reason = donor.checkpoints_at(donor_step), fork.reason
    if isinstance(mode, Fresh):
        checkpoints = ()
    elif donor.checkpoint_is_gone(donor_step):
        return f"Trial {donor.number}'s checkpoint at {view.unit} {donor_step} is gone."
    elif not checkpoints:
        mode, reason = None, f"{reason} The donor has no checkpoint there: the child starts at 0."
    elif view.is_final(donor, max(donor.steps_at(donor_step))) and not view.settings.rerun:
        return f"Trial {donor.number} is at the horizon, so a child has nothing to train."
    number = len(view.trials)
    origin = (donor.number, donor_step, checkpoints, mutation, reason, reporter, mode)
    return Forked(number, *origin, note=fork.note if isinstance(fork, Fork) else None)


def _legal_mutation(turn: Turn, donor: TrialView, mutation: dict[str, Scalar]) -> dict[str, Scalar]:
    """What really changes, each value in range and on its grid."""
    legal: dict[str, Scalar] = {}
    for name, value in mutation.items():
        if name not in donor.params:
            raise blame(turn.scheduler, f"mutated {name!r}, which trial {donor.number} lacks.")
        if value == donor.params[name] or name in turn.view.frozen:
            continue
        space = donor.spaces.get(name)
        if not (space and space.mutable):
            raise blame(
                turn.scheduler,
                f"tried to change {name!r} in a fork. Categorical, boolean and frozen parameters "
                "keep the donor's value, or its checkpoint might not load. Leave it out.",
            )
        legal[name] = _within(turn, name, space, value)
    return {name: value for name, value in legal.items() if value != donor.params[name]}


def _within(turn: Turn, name: str, space: Space, value: Scalar) -> Scalar:
    if not isinstance(space, Numeric):
        try:
            return space.admit(value)
        except InvalidArgumentError as error:
            raise blame(turn.scheduler, f"mutated {name!r}, but {error}") from None
    if isinstance(value, bool) or not isinstance(value, int | float) or value != value:
        raise blame(turn.scheduler, f"mutated {name!r} to {value!r}, which is not a number.")
    return space.fit(value)
