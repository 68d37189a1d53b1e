"""A trial's states, and the only moves between them."""

from enum import StrEnum


class TrialState(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    PAUSED = "paused"
    COMPLETE = "complete"
    PRUNED = "pruned"
    FAILED = "failed"

    @property
    def finished(self) -> bool:
        return not TRANSITIONS[self]


TRANSITIONS: dict[TrialState, frozenset[TrialState]] = {
    TrialState.WAITING: frozenset({TrialState.RUNNING, TrialState.PAUSED, TrialState.PRUNED}),
    TrialState.RUNNING: frozenset(
        {
            TrialState.WAITING,
            TrialState.PAUSED,
            TrialState.COMPLETE,
            TrialState.PRUNED,
            TrialState.FAILED,
        }
    ),
    TrialState.PAUSED: frozenset({TrialState.WAITING, TrialState.PRUNED}),
    TrialState.COMPLETE: frozenset(),
    TrialState.PRUNED: frozenset(),
    TrialState.FAILED: frozenset(),
}

# The further moves that a user's own request can make, such as resuming a pruned trial.
STEERED_TRANSITIONS: dict[TrialState, frozenset[TrialState]] = {
    TrialState.WAITING: frozenset({TrialState.COMPLETE, TrialState.FAILED}),
    TrialState.RUNNING: frozenset(),
    TrialState.PAUSED: frozenset({TrialState.COMPLETE}),
    TrialState.COMPLETE: frozenset({TrialState.WAITING}),
    TrialState.PRUNED: frozenset({TrialState.WAITING, TrialState.PAUSED}),
    TrialState.FAILED: frozenset({TrialState.WAITING}),
}
