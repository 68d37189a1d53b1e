"""Trunks and branches: a longer trial carries on from where a shorter one began to cool."""

from collections.abc import Iterator
from operator import attrgetter

from forktune.core import standings
from forktune.core.cooldown import BRANCH, cooling_from
from forktune.core.engine.turn import Turn
from forktune.core.errors import InvalidArgumentError
from forktune.core.events import Forked
from forktune.core.lookup import lineage
from forktune.core.records import Replica, TrialView
from forktune.core.sizes import HORIZON, Size, size_key
from forktune.core.states import TrialState
from forktune.core.view import StudyView

# Of the trials that a study sampled at one size, the best so many keep their trunks.
_TRUNKS_A_SIZE = 12


def ends_a_trunk(view: StudyView, trial: TrialView, replica: Replica, step: int) -> bool:
    """Whether this report, if the next is as far off as the last, is the last before a cooldown."""
    if not view.settings.cooldown:
        return False
    interval = step - replica.attempts[-1].position
    return any(step <= start < step + interval for start in _cooling_steps(view, trial))


def trunks_to_keep(view: StudyView) -> set[tuple[int, int]]:
    """Return the trial and the step of each checkpoint that a branch may yet want."""
    if not view.settings.cooldown:
        return set()
    holders = {holder.trial for holder in view.managed.values()}
    kept = {n for n in holders if not view.trials[n].state.finished}
    kept |= standings.worth_keeping(view)
    if HORIZON in view.settings.any_size:
        by_size: dict[tuple[float, ...], list[int]] = {}
        for trial in standings.ordered(view):
            by_size.setdefault(size_key(trial.size), []).append(trial.number)
            kept |= {trial.number} if trial.source != "sampled" else set()
        kept.update(*(numbers[:_TRUNKS_A_SIZE] for numbers in by_size.values()))
    return {
        (number, max((step for step in replica.checkpoints if step <= start), default=0))
        for number in kept & holders
        for replica in view.trials[number].replicas
        for start in _cooling_steps(view, view.trials[number])
    }


def trunk_of(view: StudyView, trial: TrialView, horizon: int) -> int:
    """Return the last step with a checkpoint that a trial of `horizon` shares with it, or 0."""
    share, own = view.settings.cooldown, trial.horizon
    if not (share and own and trial.counts and view.can_resume):
        return 0
    limit = cooling_from(min(own, horizon), share)
    saved = (step for step in trial.replicas[0].checkpoints if step <= limit)
    return max((step for step in saved if trial.has_checkpoint(step)), default=0)


def trunks_for(view: StudyView, size: Size) -> Iterator[tuple[TrialView, int]]:
    """Yield the trials that one of `size` could branch from, each with the step."""
    if not view.settings.cooldown or HORIZON not in size:
        return
    for trial in filter(attrgetter("resumable"), view.trials):
        is_twin = _differs_in_length(trial.size, size) and _trained_plainly(view, trial)
        if is_twin and (step := trunk_of(view, trial, int(size[HORIZON]))):
            yield trial, step


def branch(turn: Turn, trial: TrialView) -> None:
    """Make a trial that is about to start a fork, if another has trained part of it."""
    view, params = turn.view, trial.params or trial.proposed
    if not view.settings.cooldown or trial.origin or trial.starts or not params:
        return
    found = [(step, t.number) for t, step in trunks_for(view, trial.size) if t.params == params]
    if found:
        step, number = max(found)
        reason = f"Trial {number} has the same values, and had not begun to cool by then."
        checkpoints = view.trials[number].checkpoints_at(step)
        turn.emit(Forked(trial.number, number, step, checkpoints, {}, reason, call=BRANCH))


def awaits_trunk(view: StudyView, trial: TrialView) -> bool:
    """Whether a running trial is still training steps that this one could then take over."""
    share = view.settings.cooldown
    if not (share and view.can_resume) or HORIZON not in trial.size:
        return False
    return any(
        _differs_in_length(other.size, trial.size)
        and other.params == trial.params
        and (other.resumable or not other.curve)
        and (other.last_step or other.start_step)
        < int(cooling_from(int(min(other.size[HORIZON], trial.size[HORIZON])), share))
        for other in view.by_state[TrialState.RUNNING].values()
    )


def resume_cooled(turn: Turn, trial: TrialView) -> None:
    if not lengthen(turn, trial, "The user resumed it."):
        raise InvalidArgumentError(
            f"Trial {trial.number} has cooled down, and has no checkpoint from before that. Use "
            "enqueue to train its values to the new horizon."
        )


def lengthen(turn: Turn, trial: TrialView, reason: str) -> bool:
    """Fork a cooled trial from its trunk, to train to a raised horizon. Say if it had one."""
    view = turn.view
    if any(_is_a_branch(view.trials[child]) for child in trial.children):
        return True
    if step := trunk_of(view, trial, view.horizon or 0):
        number, checkpoints = len(view.trials), trial.checkpoints_at(step)
        reason = f"{reason} Trial {trial.number} had not begun to cool by then."
        token = f"{BRANCH}-{number}"
        turn.emit(
            Forked(number, trial.number, step, checkpoints, {}, reason, call=BRANCH, token=token)
        )
    return bool(step)


def _is_a_branch(child: TrialView) -> bool:
    return bool(child.origin and child.origin.call == BRANCH and child.counts)


def _cooling_steps(view: StudyView, trial: TrialView) -> set[float]:
    """Return where it begins to cool, and where each shorter size that it could serve would."""
    own, share = trial.horizon or 0, view.settings.cooldown or 0
    waiting = (view.trials[number].size for number in view.enqueued)
    twins = (s for s in (*view.settings.sizes, *waiting) if _differs_in_length(s, trial.size))
    horizons = {own, *(int(size[HORIZON]) for size in twins)}
    return {cooling_from(horizon, share) for horizon in horizons if horizon <= own}


def _differs_in_length(one: Size, other: Size) -> bool:
    return one != other and one | {HORIZON: 0} == other | {HORIZON: 0}


def _trained_plainly(view: StudyView, trial: TrialView) -> bool:
    """Whether its weights are what its values give from step 0, under today's objective."""
    today = view.code and view.code.fingerprint
    return not any(
        each.late_params
        or (each.origin and (each.origin.mutation or each.origin.restart))
        or (each.code and each.code.fingerprint) != today
        for each in lineage(view, trial)
    )
