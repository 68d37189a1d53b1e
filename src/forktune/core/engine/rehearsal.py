"""The rehearsal: training one report interval again from its checkpoint, on the side.

Workers offer stretches of real training, each a checkpoint and the report after it. Once the study
has paused or forked, a free worker trains the chosen one again. That side run belongs to no trial.
"""

import math
from collections.abc import Callable

from msgspec.structs import replace

from forktune.core import rehearsal_verdict, requests
from forktune.core.engine.turn import Turn
from forktune.core.errors import RunFailedError
from forktune.core.events import (
    Checkpoint,
    Ended,
    Enqueued,
    Refunded,
    Rehearsed,
    Released,
    SideRunBegan,
    SideRunEnded,
    StretchChosen,
    TrialDiscarded,
)
from forktune.core.records import Attempt, TrialView
from forktune.core.requests import Assignment, Claim, EndSideRun, NotLoaded, OfferStretch
from forktune.core.seeds import derive_seed
from forktune.core.sizes import HORIZON
from forktune.core.states import TrialState
from forktune.core.view import StudyView

# A side run's `trial.number` is no trial's, so that it overwrites no trial's own files. They lie
# far apart, so that a score which depends on the number shows as noise.
_SIDE_RUN_NUMBERS = (1_000_000, 2_000_000, 4_000_000, 8_000_000)
# After so many pauses with no unbroken stretch, none is to be expected.
_WAKES_WITHOUT_A_STRETCH = 8
HOW_TO_MEND = (
    "Give all that training changes to trial.attach, or save it with state= and load it. To pause "
    "and fork regardless, pass rehearse=False."
)
WHY_DISCARDED = "Its score came from a resume that was unfaithful."
_SET_ASIDE = (TrialState.WAITING, TrialState.PAUSED)
_ENDINGS = frozenset({requests.Finish, requests.GiveUp, requests.Fail, requests.Release})


def offer_stretch(turn: Turn, request: OfferStretch) -> int | None:
    """Take the stretch if it is better than the last, and reply with where the next may begin."""
    view, attempt = turn.view, turn.attempt(request.attempt)
    number, replicate, _ = attempt.id
    trial, step, wanted = view.trials[number], attempt.position, _wanted_from(view)
    checkpoint = trial.replicas[replicate].checkpoints.get(step)
    if wanted is None or step < wanted or request.until <= step or not attempt.open:
        return wanted
    if attempt.last_step is None:
        # It was resumed just there, so it is the side run that has to be unbroken.
        is_usable = not (wanted or trial.origin) and trial.replicas[replicate].curve.steps == [step]
        is_usable, checkpoint = is_usable and bool(checkpoint and checkpoint.managed), None
    else:
        # A side run might overwrite a file of the user's own.
        is_usable = bool(checkpoint and checkpoint.managed)
        is_usable = is_usable and not _is_too_soon_after_a_resume(turn, attempt, request)
    if is_usable and all(map(math.isfinite, request.values)):
        content = (request.until, request.values, checkpoint, request.inventory)
        turn.emit(StretchChosen(number, replicate, step, *content))
    return _wanted_from(view)


def is_due(turn: Turn) -> bool:
    """Whether a free worker should make a side run."""
    view, rehearsal = turn.view, turn.view.rehearsal
    if not (stretch := _chosen(view)) or rehearsal.is_running or not _has_broken(view):
        return False
    if turn.budget_spent(after=_steps_of(stretch) - 1):
        return False
    if rehearsal.side_runs:
        return True
    # A second look must not take the steps that a scheduler has kept for finishing its leader.
    if rehearsal.verdict and turn.budget_spent(after=2 * (view.horizon or 0)):
        return False
    if stretch.checkpoint is None:
        has_waited = rehearsal.wakes >= _WAKES_WITHOUT_A_STRETCH + len(view.open_attempts)
        return has_waited or turn.capabilities.synchronous
    if not view.trials[stretch.trial].replicas[stretch.replicate].running:
        return True
    # A program may yet overwrite a file in its folder; and a later stretch would show more.
    return "/" not in stretch.checkpoint.ref and _wanted_from(view) is None


def begin(turn: Turn, request: Claim) -> None:
    stretch = turn.view.rehearsal.stretch
    assert stretch is not None
    steps, who = _steps_of(stretch), (request.owner, request.worker)
    turn.emit(SideRunBegan(request.token, steps, stretch.checkpoint, *who))


def watched(turn: Turn, assignment: Assignment, request: Claim) -> Assignment:
    """Return a trial's assignment, with what its worker is to tell of its checkpoints."""
    if not (_may_break(turn) or _may_branch(turn.view)):
        return assignment
    wanted = _wanted_from(turn.view) if request.rehearses else None
    return replace(assignment, stretch_from=wanted, digests=turn.capabilities.forks is not False)


def side_run(
    view: StudyView, attempt: Attempt, assign: Callable[[Attempt], Assignment]
) -> Assignment:
    """Return a side run's assignment. `assign` makes that of a trial's own attempt."""
    stretch = view.rehearsal.stretch
    assert stretch is not None
    own = assign(view.trials[stretch.trial].replicas[stretch.replicate].attempts[-1])
    earlier, seed = view.rehearsal.side_runs, own.seed
    if rehearsal_verdict.needs_other_seeds(stretch, earlier):
        seed = derive_seed(seed, "side run", len(earlier)) % 2**31
    return replace(
        own,
        attempt=attempt.id,
        number=_SIDE_RUN_NUMBERS[len(earlier)] + stretch.trial,
        start_step=attempt.start_step,
        checkpoint=attempt.checkpoint,
        restart_mode=None,
        seed=seed,
        stretch_from=stretch.step,
        side_run_until=stretch.until,
        side_run_replicate=stretch.replicate,
    )


def ends_a_side_run(view: StudyView, request: requests.Request) -> bool:
    return type(request) in _ENDINGS and view.is_side_run(request.attempt)  # type: ignore[union-attr]


def end_side_run(
    turn: Turn,
    request: EndSideRun | requests.Finish | requests.GiveUp | requests.Fail | requests.Release,
) -> None:
    if not turn.view.attempt(request.attempt).open:
        return
    seconds = getattr(request, "seconds", None) or 0.0
    ended = SideRunEnded(seconds=seconds, cost=0 if turn.view.has_stated_costs else seconds)
    if isinstance(request, EndSideRun):
        ended = replace(ended, values=request.values, inventory=request.inventory)
        ended = replace(ended, cost=seconds if request.cost is None else request.cost)
    elif not isinstance(request, requests.Release):
        fault = getattr(request, "reason", "It returned before its next report.")
        ended = replace(ended, fault=fault.partition("\n")[0])
    take_ending(turn, ended)


def take_ending(turn: Turn, event: SideRunEnded) -> bool:
    """Add how a side run ended, and say whether that led to a verdict."""
    view = turn.view
    turn.emit(event)
    if (stretch := view.rehearsal.stretch) is None:
        return False
    replica = view.trials[stretch.trial].replicas[stretch.replicate]
    if verdict := rehearsal_verdict.judge(stretch, view.rehearsal.side_runs, replica):
        what = f"Trial {stretch.trial} was rehearsed: resumed at {view.unit} {stretch.step}"
        _conclude(turn, Rehearsed(stretch.trial, verdict.outcome, f"{what}, {verdict.finding}"))
    return verdict is not None


def not_loaded(turn: Turn, request: NotLoaded) -> bool:
    """Reply whether the rehearsal has dealt with it."""
    view, attempt = turn.view, turn.attempt(request.attempt)
    if not (_is_on(view) and _has_broken(view)):
        return False
    if attempt.open and not view.rehearsal.has_failed:
        fail_for_not_loading(turn, attempt.id.trial)
    return not attempt.open


def fail_for_not_loading(turn: Turn, number: int) -> None:
    reason = f"Trial {number} was to carry on from a checkpoint, but the objective never loaded it."
    _conclude(turn, Rehearsed(number, "unfaithful", reason))


def refuse_to_go_on(turn: Turn) -> None:
    """Raise if the rehearsal has failed, and the scheduler cannot do without resuming."""
    view = turn.view
    if not view.can_resume and needs_resuming(turn):
        assert view.rehearsal.verdict is not None
        raise RunFailedError(
            f"{view.rehearsal.verdict.reason} {view.settings.scheduler.name} cannot do without "
            f"resuming, so the run stops. {HOW_TO_MEND}"
        )


def starts_afresh(view: StudyView, trial: TrialView, replicate: int) -> bool:
    """Whether all of the replica's checkpoints are from before a rehearsal that failed."""
    if not view.settings.rehearse or (before := view.rehearsal.afresh.get(trial.number)) is None:
        return False
    since = trial.replicas[replicate].attempts[before[replicate] :]
    saved = next(reversed(trial.replicas[replicate].checkpoints), None)
    return saved is None or not any((each.last_step or 0) >= saved for each in since)


def needs(view: StudyView, checkpoint: Checkpoint) -> bool:
    stretch = view.rehearsal.stretch
    return stretch is not None and stretch.checkpoint == checkpoint and _is_on(view)


def resumed_results(view: StudyView) -> list[TrialView]:
    """Return the complete trials that count, and did not train in one go."""
    complete = (view.trials[number] for number in sorted(view.by_state[TrialState.COMPLETE]))
    return [trial for trial in complete if trial.counts and _resumes(trial)]


def halt(turn: Turn, trial: TrialView, reason: str) -> None:
    """Have whoever is training the trial leave at its next report, and queue it again."""
    for index, replica in enumerate(trial.replicas):
        if replica.running:
            turn.emit(Released(trial.number, "halted", reason, index))


def _conclude(turn: Turn, verdict: Rehearsed) -> None:
    if verdict.outcome != "unfaithful":
        turn.emit(verdict)
        return
    view = turn.view
    unfinished = [trial for trial in view.trials if not trial.state.finished and _resumes(trial)]
    turn.emit(replace(verdict, afresh=tuple(trial.number for trial in unfinished)))
    for trial in unfinished:
        halt(turn, trial, "It had been resumed, which the rehearsal showed to be unfaithful.")
    if not needs_resuming(turn):
        reason = "It is a fork, and the rehearsal showed that forks do not carry on faithfully."
        for child in (trial for trial in unfinished if trial.start_step):
            turn.emit(Ended(child.number, TrialState.PRUNED, view.score(child), reason))
        for trial in resumed_results(view):
            _train_anew(turn, trial)


def _train_anew(turn: Turn, trial: TrialView) -> None:
    """Put an unbroken run in the place of a result that was resumed, if the limit allows it."""
    view, plan = turn.view, turn.view.plan
    queued = len(view.enqueued) + 1
    steps = queued * (trial.last_step or 0) * view.settings.replicates
    if trial.source != "forked" and (
        view.steps_spent + steps > (plan.budget or math.inf)
        or view.cost_spent + queued * trial.cost > (plan.max_cost or math.inf)
        or view.seconds_spent + queued * trial.seconds > (plan.planned_seconds or math.inf)
    ):
        return
    reason = WHY_DISCARDED
    if trial.source != "forked":
        reason += f" Trial {len(view.trials)} trains its parameters in one go."
        turn.emit(Refunded((trial.number,)))
        token = f"rehearsal-{view.position}"
        turn.emit(Enqueued(len(view.trials), dict(trial.params), token, trial.size or None))
    turn.emit(TrialDiscarded(trial.number, trial.number, reason))


def _resumes(trial: TrialView) -> bool:
    """Whether it has carried on from a checkpoint, or is about to."""
    if trial.start_step or (trial.state in _SET_ASIDE and trial.resumable):
        return True
    return any(each.attempts[-1].checkpoint for each in trial.replicas if each.attempts)


def needs_resuming(turn: Turn) -> bool:
    return turn.capabilities.needs_resuming and _may_break(turn)


def _may_break(turn: Turn) -> bool:
    return turn.capabilities.pauses or turn.capabilities.forks is not False


def _may_branch(view: StudyView) -> bool:
    return bool(view.settings.cooldown) and HORIZON in view.settings.any_size


def _is_on(view: StudyView) -> bool:
    return view.settings.rehearse and view.settings.ordered and not view.settings.rerun


def _has_broken(view: StudyView) -> bool:
    """Whether the scheduler has paused or forked a trial. Many that may, never do."""
    warm_forks = view.forks - view.user_forks - view.cold_forks
    warm_forks += view.forks * _may_branch(view)
    return bool(warm_forks or view.rehearsal.wakes or view.by_state[TrialState.PAUSED])


def _chosen(view: StudyView) -> StretchChosen | None:
    """Return the chosen stretch, if it can still be trained as it was."""
    if (stretch := view.rehearsal.stretch) is None or not _is_on(view):
        return None
    trial = view.trials[stretch.trial]
    saved = trial.replicas[stretch.replicate].checkpoints.get(stretch.step)
    is_intact = stretch.checkpoint in (None, saved) and trial.horizon == view.horizon_of(trial)
    return stretch if is_intact and trial.counts else None


def _wanted_from(view: StudyView) -> int | None:
    """Return the first step at which a stretch would be better, if any would.

    Half way is best: a schedule has moved, and the curve is long enough to show its noise.
    """
    if view.rehearsal.is_running or not _is_on(view):
        return None
    if (stretch := _chosen(view)) is None:
        return _second_look_from(view) if view.rehearsal.verdict else 0
    half = (view.horizon_of(view.trials[stretch.trial]) or 0) // 2
    if view.rehearsal.side_runs or (stretch.checkpoint and stretch.step >= half):
        return None
    return min(2 * stretch.step, half) if stretch.checkpoint else 1


def _second_look_from(view: StudyView) -> int | None:
    """So early, an omission hardly moves a report. That will only do if the variables were seen."""
    if (judged := view.rehearsal.judged) is None or view.rehearsal.has_failed:
        return None
    quarter = _quarter(view, judged.trial)
    return None if rehearsal_verdict.shows_all(judged) or judged.step >= quarter else quarter


def _is_too_soon_after_a_resume(turn: Turn, attempt: Attempt, offer: OfferStretch) -> bool:
    """Whether a second look would show little: what that resume lost has hardly grown back.

    A population never trains for long without a break, so it has to take what there is.
    """
    if not turn.view.rehearsal.verdict or rehearsal_verdict.sees_variables(offer.inventory):
        return False
    unbroken = attempt.position - attempt.start_step
    return unbroken < _quarter(turn.view, attempt.id.trial) and not needs_resuming(turn)


def _quarter(view: StudyView, number: int) -> int:
    return (view.horizon_of(view.trials[number]) or 0) // 4


def _steps_of(stretch: StretchChosen) -> int:
    return stretch.until - (stretch.step if stretch.checkpoint else 0)
