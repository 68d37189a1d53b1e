"""Moving a trial between states and queues, for the other parts of the fold."""

from forktune.core.decisions import AnyDecision
from forktune.core.errors import StorageError
from forktune.core.records import Replica, TrialView
from forktune.core.states import STEERED_TRANSITIONS, TRANSITIONS, TrialState
from forktune.core.view import StudyView


def move(
    view: StudyView,
    trial: TrialView,
    state: TrialState,
    reason: str | None,
    *,
    steered: bool = False,
) -> None:
    if state not in TRANSITIONS[trial.state] and not (
        steered and state in STEERED_TRANSITIONS[trial.state]
    ):
        raise StorageError(f"Trial {trial.number} cannot go from {trial.state} to {state}.")
    _dequeue(view, trial)
    del view.by_state[trial.state][trial.number]
    view.by_state[state][trial.number] = trial
    trial.state, trial.reason = state, reason
    view.touch(trial)


def _dequeue(view: StudyView, trial: TrialView) -> None:
    for queue in (view.released, view.ready, view.enqueued):
        queue.pop(trial.number, None)


def settle(view: StudyView, trial: TrialView, reason: str | None = None) -> None:
    """A trial runs while any replicate does, and is first in line while any needs a worker."""
    replicas = trial.replicas
    busy = any(each.running for each in replicas) or all(each.result for each in replicas)
    state = TrialState.RUNNING if busy else TrialState.WAITING
    if state is not trial.state:
        move(view, trial, state, None if busy else reason)
    if trial.next_replicate is None:
        _dequeue(view, trial)
    else:
        view.released[trial.number] = None


def close(
    view: StudyView, replica: Replica, stop: AnyDecision | None = None, *, lost: bool = False
) -> None:
    if replica.running:
        attempt = replica.attempts[-1]
        del view.open_attempts[attempt.id]
        attempt.open, attempt.lost, attempt.ended_at = False, lost, view.time
        if stop and not attempt.decision.stops:
            attempt.decision = stop
