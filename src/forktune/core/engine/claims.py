"""Handing out work: what a free worker does next."""

from functools import partial

from forktune.core import standings
from forktune.core.engine import actions, cooldown, fans, rehearsal, sizes
from forktune.core.engine.turn import Turn, blame
from forktune.core.events import Checkpoint, Created, Started, Woken
from forktune.core.records import Attempt, Replica, TrialView
from forktune.core.requests import Assignment, Claim, Done, Wait
from forktune.core.scheduler import PopulationDecision, PopulationReport
from forktune.core.seeds import replicate_seed
from forktune.core.states import TrialState
from forktune.core.view import StudyView


def claim(turn: Turn, request: Claim) -> Assignment | Wait | Done:
    view = turn.view
    if request.token not in view.claims:
        turn.consult(lambda scheduler: None)  # A state that it cannot read must start nothing.
        if turn.limits.halt:
            return Done("halt")
        rehearsal.refuse_to_go_on(turn)
        if turn.budget_spent() or turn.cost_spent():
            return Done("budget")
        with turn.under_own_limits():
            rehearses = request.rehearses and rehearsal.is_due(turn)
            if request.peek and (rehearses or _has_room(turn) or _next_trial(turn)):
                return Wait(has_work=True)
            if rehearses:
                rehearsal.begin(turn, request)
            elif trial := _next_trial(turn):
                _start(turn, trial, request)
            else:
                return Wait() if _may_bring_work(turn) else Done("trials")
    attempt = turn.attempt(view.claims[request.token])
    if view.is_side_run(attempt.id):
        return rehearsal.side_run(view, attempt, partial(_assignment, view))
    return rehearsal.watched(turn, _assignment(view, attempt), request)


def _start(turn: Turn, trial: TrialView, request: Claim) -> None:
    cooldown.branch(turn, trial)
    replicate = trial.next_replicate or 0
    step, checkpoint = starting_point(turn.view, trial.replicas[replicate])
    if rehearsal.starts_afresh(turn.view, trial, replicate):
        step, checkpoint = 0, None
    owner, worker = request.owner, request.worker
    turn.emit(Started(trial.number, request.token, step, checkpoint, owner, replicate, worker))


def starting_point(view: StudyView, replica: Replica) -> tuple[int, Checkpoint | None]:
    """Its own checkpoint, else the donor's, else nothing."""
    if (step := replica.resume_step(view.horizon_of(replica))) is not None:
        return step, replica.checkpoints[step]
    return (replica.start_step, replica.inherited) if replica.inherited else (0, None)


def _next_trial(turn: Turn) -> TrialView | None:
    view = turn.view
    if trial := _queued(view) or promote(turn):
        return trial
    if _has_room(turn):
        if view.enqueued:
            waiting = map(view.trials.__getitem__, view.enqueued)
            return next((t for t in waiting if not cooldown.awaits_trunk(view, t)), None)
        if view.settings.sizes:
            return sizes.create(turn)
        ticket = turn.ask_sampler(lambda sampler: sampler.reserve(view))
        turn.emit(Created(len(view.trials), ticket))
        return view.trials[-1]
    return break_standstill(turn)


def break_standstill(turn: Turn) -> TrialView | None:
    """What to wake when only paused trials are left."""
    if turn.view.open_attempts or not turn.view.by_state[TrialState.PAUSED]:
        return None
    return _past_the_barrier(turn) or _finisher(turn)


def _has_room(turn: Turn) -> bool:
    view = turn.view
    if _has_all_trials(turn):
        return False
    if view.enqueued:
        return True
    return not _holds_back(turn) and turn.ask_sampler(lambda it: it.ran_out(view)) is None


def _has_all_trials(turn: Turn) -> bool:
    return turn.limits.trials is not None and turn.view.roots >= turn.limits.trials


def _holds_back(turn: Turn) -> bool:
    """Whether the scheduler would have a new trial wait for the running ones."""
    if _has_all_trials(turn) or not turn.view.open_attempts:
        return False
    return not turn.consult(lambda scheduler: scheduler.wants_new_trial(turn.view))


def _queued(view: StudyView) -> TrialView | None:
    queue = view.released or view.ready
    return view.trials[next(iter(queue))] if queue else None


def promote(turn: Turn) -> TrialView | None:
    """What the scheduler would have a free worker do."""
    for command in turn.consult(lambda scheduler: list(scheduler.resume_candidates(turn.view))):
        actions.obey(turn, command)
        if trial := _queued(turn.view):
            return trial
    return None


def _past_the_barrier(turn: Turn) -> TrialView | None:
    """Every member has paused or left, so decide for all of them from this one snapshot."""
    view = turn.view
    if not turn.capabilities.synchronous:
        return None
    reports = {
        number: PopulationReport(trial, trial.last_step or 0, view.reported_score(trial) or ())
        for number, trial in sorted(view.by_state[TrialState.PAUSED].items())
    }
    verdicts = turn.consult_or_postpone(
        lambda scheduler: list(scheduler.on_population_report(view, list(reports.values())))
    )
    decided = {v.trial: v.decision for v in verdicts if isinstance(v, PopulationDecision)}
    if len(decided) != len(verdicts) or not decided.keys() <= reports.keys():
        raise blame(turn.scheduler, "must give at most one PopulationDecision for each report.")
    for number in sorted(decided):
        trial, step = view.trials[number], reports[number].step
        if (
            trial.state is TrialState.PAUSED
            and not actions.carry_out(turn, trial, step, decided[number]).stops
        ):
            turn.emit(Woken(number, f"Passed the barrier at {view.unit} {step}."))
    return _queued(view)


def _finisher(turn: Turn) -> TrialView | None:
    """Leave the user one fully trained model, rather than only paused ones."""
    view = turn.view
    paused = view.by_state[TrialState.PAUSED].values()
    trial = standings.furthest_best(view, paused, turn.scheduler.objective_index)
    if trial is None or any(
        _is_trained_through(view, each, trial)
        for each in view.by_state[TrialState.COMPLETE].values()
    ):
        return None
    reason = "No trial is fully trained and nothing else is left, so the best paused one finishes."
    turn.emit(Woken(trial.number, reason, to_finish=True))
    return trial


def _is_trained_through(view: StudyView, complete: TrialView, paused: TrialView) -> bool:
    """Whether a complete trial is such a model. One that returned early may be a penalty."""
    if not complete.counts or complete.source == "added" or complete.violation > paused.violation:
        return False
    end = view.horizon or 0
    return complete.finishing_from is not None or standings.reached(view, complete) >= end


def _may_bring_work(turn: Turn) -> bool:
    """Whether a running trial could still fork, pause, free a replicate, or be lost."""
    attempts, capabilities = turn.view.open_attempts.values(), turn.capabilities
    if capabilities.pauses or capabilities.forks is not False or _holds_back(turn):
        return bool(attempts)
    for trial in turn.view.by_state[TrialState.RUNNING].values():
        if trial.is_fan and fans.sync_level(turn, trial) not in (None, turn.view.horizon_of(trial)):
            return True
    return any(attempt.owner for attempt in attempts)


def _assignment(view: StudyView, attempt: Attempt) -> Assignment:
    number, replicate, _ = attempt.id
    trial, rerun = view.trials[number], view.settings.rerun
    origin = trial.origin
    # A restart applies until the child has a checkpoint of its own.
    pinned = origin.checkpoints[replicate] if origin and origin.checkpoints else None
    return Assignment(
        attempt=attempt.id,
        number=number + (rerun.first_number if rerun else 0),
        params=dict(trial.params),
        undeclared=frozenset(() if origin else trial.params.keys() - trial.spaces.keys()),
        start_step=attempt.start_step,
        checkpoint=attempt.checkpoint,
        parent_checkpoint=trial.replicas[replicate].inherited,
        restart_mode=origin.restart if origin and attempt.checkpoint == pinned else None,
        seed=rerun.seeds[replicate] if rerun else replicate_seed(view.settings.seed, replicate),
        horizon=view.horizon_of(trial),
        size=dict(trial.size),
        cooldown=view.settings.cooldown,
        directions=view.directions,
        study=view.name,
        study_uid=view.settings.uid,
    )
