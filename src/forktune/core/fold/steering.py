"""Folding what a user does to a study by hand."""

from forktune.core import events
from forktune.core.fold.moves import move
from forktune.core.records import EarlierResult, TrialView
from forktune.core.result import checkpoints_of
from forktune.core.states import TrialState
from forktune.core.view import FormerResult, StudyView


def resumed(view: StudyView, event: events.Resumed) -> None:
    trial = view.trials[event.trial]
    had_ended = trial.state.finished
    scored = view.scored(trial)
    if trial.counts and scored.values and all(checkpoints := checkpoints_of(trial, scored)):
        view.former_results.append(
            FormerResult(trial.number, scored, (*filter(None, checkpoints),))
        )
    if trial.state is TrialState.COMPLETE:
        _keep_result(trial)
    for replicate in event.replicates:
        trial.replicas[replicate].result = None
    if had_ended or trial.state is TrialState.PAUSED:
        move(view, trial, TrialState.WAITING, event.reason, steered=True)
    if trial.failure:
        _forgive(view, trial)
    trial.protected, trial.stopped_by_user, trial.rejected = not event.judged, False, False
    trial.finishing_from = (
        None if event.judged else max(trial.curve.steps, default=trial.start_step)
    )
    if not event.judged:
        trial.held_for, trial.delayed_verdict = None, None
        for replica in trial.replicas:
            replica.held = False
    if trial.next_replicate is not None:
        _queue(view, trial, first=event.first)
    view.boundary_position = view.position + 1


def discarded(view: StudyView, event: events.TrialDiscarded) -> None:
    trial = view.trials[event.trial]
    view.discarded += not trial.discarded
    trial.discards[event.root] = event.reason
    _counts_changed(view, trial)


def restored(view: StudyView, event: events.TrialRestored) -> None:
    trial = view.trials[event.trial]
    del trial.discards[event.root]
    view.discarded -= not trial.discarded
    if trial.discarded_in and not trial.discarded:
        was_paused, trial.discarded_in = trial.discarded_in is TrialState.PAUSED, None
        state = TrialState.PAUSED if was_paused else TrialState.WAITING
        move(view, trial, state, "It was discarded, and then restored.", steered=True)
        trial.stopped_by_user = False
        if not was_paused:
            _queue(view, trial, first=False)
    _counts_changed(view, trial)


def stop_requested(view: StudyView, _: events.StopRequested) -> None:
    view.stop_requests += 1


def _forgive(view: StudyView, trial: TrialView) -> None:
    view.roots += trial.refunded
    trial.failure, trial.refunded = None, False
    have_all_returned = all(replica.result for replica in trial.replicas)
    for replica in trial.replicas:
        replica.losses = replica.retries = 0
        replica.result = None if have_all_returned else replica.result
    view.rerank(trial)


def _keep_result(trial: TrialView) -> None:
    if not trial.keeps_earlier_result:
        assert trial.ending
        trial.earlier = EarlierResult(trial.last_step or 0, trial.horizon, trial.ending)
    trial.keeps_earlier_result = True
    for replica in trial.replicas:
        replica.result = None


def _queue(view: StudyView, trial: TrialView, *, first: bool) -> None:
    number = trial.number
    if first:
        view.ready.pop(number, None)
        view.enqueued.pop(number, None)
        view.released[number] = None
        view.released.move_to_end(number, last=False)
    elif trial.source == "enqueued" and not trial.replicas[0].attempts:
        view.enqueued[number] = None
    else:
        view.ready[number] = None


def _counts_changed(view: StudyView, trial: TrialView) -> None:
    view.rerank(trial)
    view.touch(trial)
    view.boundary_position = view.position + 1
