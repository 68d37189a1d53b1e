"""The scheduler that never acts."""

from dataclasses import dataclass

from forktune.core.decisions import Continue, Decision
from forktune.core.records import TrialView
from forktune.core.view import StudyView
from forktune.schedulers.base import BuiltInScheduler


@dataclass(frozen=True)
class NopScheduler(BuiltInScheduler):
    """Lets every trial run to its end. The default."""

    stored_name = "NopScheduler"
    revision = 1

    def on_report(
        self, study: StudyView, trial: TrialView, step: int, values: tuple[float, ...]
    ) -> Decision:
        return Continue()

    def next_decision_step(self, study: StudyView, trial: TrialView, after: int) -> None:
        return None
