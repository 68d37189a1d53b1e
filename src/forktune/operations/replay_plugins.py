"""A scheduler and a sampler that only follow a given lineage, for `Study.replay`."""

from collections.abc import Sequence
from typing import NamedTuple

from forktune.core.checks import Scalar
from forktune.core.decisions import CONTINUE, Decision, Fork, Prune, Restart, RestartMode
from forktune.core.records import TrialView
from forktune.core.sampler import Sampler
from forktune.core.scheduler import FanReportMode, Scheduler
from forktune.core.space import Space
from forktune.core.view import StudyView


class Segment(NamedTuple):
    """What one trial of the lineage trained. In the replay, trial i trains segment i."""

    start_step: int
    params: dict[str, Scalar]
    restart: RestartMode | None


class ScriptedForks(Scheduler):
    """Replaces each trial by its own child where the next segment starts."""

    forks = True
    pauses = False

    def __init__(self, segments: Sequence[Segment], stop_at: int | None) -> None:
        self._segments = segments
        self._stop_at = stop_at

    def on_report(
        self, study: StudyView, trial: TrialView, step: int, values: tuple[float, ...]
    ) -> Decision:
        if not self.needs_checkpoint(study, trial, step):
            return CONTINUE
        if trial.number + 1 == len(self._segments):
            return Prune(f"The original got as far as {self._stop_at}.")
        start, params, restart = self._segments[trial.number + 1]
        mutation = {name: params[name] for name in trial.spaces if name in params}
        reason = f"The schedule changes at {start}."
        if restart is None:
            return Fork(trial.number, mutation, reason, replace=True)
        return Restart(trial.number, mutation, reason, restart, replace=True)

    def next_decision_step(self, study: StudyView, trial: TrialView, after: int) -> int | None:
        following = self._segments[trial.number + 1 :]
        return following[0].start_step if following else self._stop_at

    def needs_checkpoint(self, study: StudyView, trial: TrialView, step: int) -> bool:
        end = self.next_decision_step(study, trial, step)
        progress = step if study.settings.ordered else len(trial.curve)
        return end is not None and progress >= end

    def may_donate(self, study: StudyView, trial: TrialView, step: int) -> bool:
        return False  # A trial is copied in the same transaction as its report.

    def fan_report_mode(self) -> FanReportMode:
        return FanReportMode.AGGREGATE


class ScriptedParams(Sampler):
    def __init__(self, segments: Sequence[Segment]) -> None:
        self._segments = segments

    def sample(self, study: StudyView, trial: TrialView, name: str, space: Space) -> Scalar:
        params = self._segments[trial.number].params
        if name not in params:
            raise LookupError("the trial that is replayed had no such parameter")
        return params[name]
