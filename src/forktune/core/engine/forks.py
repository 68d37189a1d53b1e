"""Turning a fork decision into a child that is safe to start."""

from forktune.core.checks import Scalar
from forktune.core.decisions import Fork, Fresh, Restart
from forktune.core.engine.turn import HOW_TO_SAVE, Turn, blame
from forktune.core.events import Forked
from forktune.core.records import TrialView
from forktune.core.space import Numeric


def plan(turn: Turn, fork: Fork | Restart, reporter: int | None, step: int | None) -> Forked | str:
    """The child, or the reason why there is none. An illegal fork raises."""
    view = turn.view
    if fork.parent >= len(view.trials):
        raise blame(turn.scheduler, f"forked trial {fork.parent}, which does not exist.")
    donor = view.trials[fork.parent]
    mutation = _legal_mutation(turn, donor, fork.mutation)
    if turn.limits.max_forks is not None and view.forks >= turn.limits.max_forks:
        return f"max_forks={turn.limits.max_forks} is reached."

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
        turn.notices["cold start"] = (
            f"Trial {donor.number} has no checkpoint at {view.unit} {donor_step}, so its child "
            f"takes only its parameters and starts from 0. {HOW_TO_SAVE}"
        )
    elif view.is_final(donor, max(donor.steps_at(donor_step))):
        return f"Trial {donor.number} is at the horizon, so a child has nothing to train."
    number = len(view.trials)
    return Forked(number, donor.number, donor_step, checkpoints, mutation, reason, reporter, mode)


def _legal_mutation(turn: Turn, donor: TrialView, mutation: dict[str, Scalar]) -> dict[str, Scalar]:
    """What really changes, each value in range and on its grid."""
    legal: dict[str, Scalar] = {}
    for name, value in mutation.items():
        if name not in donor.params:
            raise blame(turn.scheduler, f"mutated {name!r}, which trial {donor.number} lacks.")
        if value == donor.params[name]:
            continue
        space = donor.spaces.get(name)
        if not (isinstance(space, Numeric) and space.mutable):
            raise blame(
                turn.scheduler,
                f"tried to change {name!r} in a fork. Categorical, boolean and frozen parameters "
                "keep the donor's value, or its checkpoint might not load. Leave it out.",
            )
        if isinstance(value, bool) or not isinstance(value, int | float) or value != value:
            raise blame(turn.scheduler, f"mutated {name!r} to {value!r}, which is not a number.")
        legal[name] = space.fit(value)
    return {name: value for name, value in legal.items() if value != donor.params[name]}
