"""A cache of one value for each running trial."""

from typing import Generic, TypeVar

from forktune.core.records import TrialView
from forktune.core.states import TrialState
from forktune.core.view import StudyView

T = TypeVar("T")


class TrialCache(Generic[T]):
    """An index of the view that forgets a trial's value once the trial stops.

    A reopened study starts with none, so a value must follow from the view alone.
    """

    def __init__(self) -> None:
        self.by_trial: dict[int, T] = {}

    def update(self, study: StudyView, trial: TrialView) -> None:
        if trial.state is not TrialState.RUNNING:
            self.by_trial.pop(trial.number, None)
