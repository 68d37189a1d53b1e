"""Folding the starts and ends of attempts, and the decisions between them."""

from forktune.core import events
from forktune.core.decisions import Fork, Pause, Prune, Restart
from forktune.core.errors import StorageError
from forktune.core.fold import scores
from forktune.core.fold.moves import close, move, settle
from forktune.core.records import Attempt, AttemptId
from forktune.core.states import TrialState
from forktune.core.view import StudyView


def started(view: StudyView, event: events.Started) -> None:
    trial = view.trials[event.trial]
    replica = trial.replicas[event.replicate]
    view.roots += trial.source != "forked" and not any(each.attempts for each in trial.replicas)
    if event.replicate != trial.next_replicate:
        raise StorageError(f"Trial {trial.number} was started out of turn.")
    attempt_id = AttemptId(event.trial, event.replicate, len(replica.attempts))
    attempt = Attempt(attempt_id, event.owner, event.start_step, event.checkpoint)
    attempt.worker, attempt.started_at = event.worker, view.time
    attempt.instances = None if view.settings.ordered else set()
    replica.attempts.append(attempt)
    view.open_attempts[attempt_id] = attempt
    view.claims[event.token] = attempt_id
    # An attempt costs one step even if it never reports.
    view.steps_spent += 1
    trial.horizon = attempt.horizon = view.horizon_of(trial)
    trial.code = view.code
    settle(view, trial)
    if event.start_step < replica.start_step:  # The donor's checkpoint went missing.
        replica.start_step = 0
        if not any(each.start_step for each in trial.replicas):
            trial.start_step = 0
            view.rerank(trial)


def returned(view: StudyView, event: events.Returned) -> None:
    trial = view.trials[event.trial]
    replica = trial.replicas[event.replicate]
    replica.result, replica.trained_on = event.values, event.trained_on
    close(view, replica)
    settle(view, trial)


def decided(view: StudyView, event: events.Decided) -> None:
    if event.overruled:
        view.forks_refused += isinstance(event.decision, Fork | Restart)
        return
    for replica in view.trials[event.trial].replicas:
        if replica.running:
            replica.attempts[-1].decision = event.decision


def reprieved(view: StudyView, event: events.Reprieved) -> None:
    view.trials[event.trial].delayed_verdict = event.verdict


def paused(view: StudyView, event: events.Paused) -> None:
    trial = view.trials[event.trial]
    move(view, trial, TrialState.PAUSED, event.reason)
    for replica in trial.replicas:
        close(view, replica, Pause(event.reason))


def woken(view: StudyView, event: events.Woken) -> None:
    trial = view.trials[event.trial]
    move(view, trial, TrialState.WAITING, event.reason)
    view.rehearsal.wakes += 1
    if event.to_finish:
        trial.finishing_from = trial.curve.steps[-1]
    view.ready[trial.number] = None
    view.boundary_position = view.position + 1


def released(view: StudyView, event: events.Released) -> None:
    trial = view.trials[event.trial]
    replica = trial.replicas[event.replicate]
    told = event.cause in ("halted", "held")
    close(view, replica, Pause(event.reason) if told else None, lost=not told)
    replica.losses += event.cause == "lost"
    replica.retries += event.cause == "raised"
    if event.cause == "held":
        replica.held, trial.held_for = True, event.level
    settle(view, trial, event.reason)


def ended(view: StudyView, event: events.Ended) -> None:
    trial = view.trials[event.trial]
    if trial.discarded:
        trial.discarded_in = trial.state
    if not trial.is_fan:
        trial.replicas[0].trained_on = event.trained_on
    scores.note_ending(view, trial, event)
    move(view, trial, event.state, event.reason, steered=event.falls_back)
    trial.stopped_by_user, trial.rejected = (
        event.by_user,
        event.by_objective and not event.falls_back,
    )
    if event.lost or not (event.state is TrialState.PRUNED or event.falls_back):
        close(view, trial.replicas[event.replicate], lost=event.lost)
    for replica in trial.replicas:
        if replica.running:
            close(view, replica, Prune(event.reason or "Its trial has ended."))
    if event.state is TrialState.FAILED:
        trial.failure = event.failure or events.Failure((event.reason or "").partition("\n")[0])
        view.rerank(trial)
    if event.falls_back:
        trial.keeps_earlier_result = True
    elif not trial.discarded:
        trial.earlier = None
    scores.note_ended(view, trial)
