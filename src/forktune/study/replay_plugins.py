"""A scheduler and a sampler that only follow a given lineage, for `Study.replay`."""

from collections.abc import Iterator, Sequence

from forktune.core.capabilities import Capabilities
from forktune.core.checks import Scalar
from forktune.core.decisions import CONTINUE, Decision, Fork, Prune, Restart, Spawn
from forktune.core.records import TrialView
from forktune.core.result import FrozenTrial
from forktune.core.sampler import Sampler
from forktune.core.scheduler import Scheduler
from forktune.core.space import Space
from forktune.core.view import StudyView
from forktune.study.segments import Segment


class ScriptedForks(Scheduler):
    """Replaces each trial by its own child where the next segment starts."""

    capabilities = Capabilities(forks=True, pauses=False, fans=True)

    def __init__(self, segments: Sequence[Segment], end: int | None, *, stops: bool) -> None:
        """The last trial saves at `end`, if there is one, and is stopped there if `stops`."""
        self._segments = segments
        self._end = end
        self._stops = stops

    def on_report(
        self, study: StudyView, trial: TrialView, step: int, values: tuple[float, ...]
    ) -> Decision:
        if not self.needs_checkpoint(study, trial, step):
            return CONTINUE
        if trial.number + 1 == len(self._segments):
            return Prune(f"The original got as far as {self._end}.") if self._stops else CONTINUE
        return self._heir_of(trial, replace=True)

    def on_trial_end(self, study: StudyView, trial: FrozenTrial) -> Iterator[Spawn]:
        """No report is judged at a horizon, so the segment after one starts here."""
        ended = study.trials[trial.number]
        awaits_heir = len(study.trials) == trial.number + 1 < len(self._segments)
        if awaits_heir and self.needs_checkpoint(study, ended, ended.last_step or 0):
            yield Spawn(self._heir_of(ended, replace=False))

    def _heir_of(self, trial: TrialView, *, replace: bool) -> Fork | Restart:
        start, params, restart, _ = self._segments[trial.number + 1]
        mutation = {name: params[name] for name in trial.spaces if name in params}
        reason = f"The schedule changes at {start}."
        if restart is None:
            return Fork(trial.number, mutation, reason, replace=replace)
        return Restart(trial.number, mutation, reason, restart, replace=replace)

    def next_decision_step(self, study: StudyView, trial: TrialView, after: int) -> int | None:
        following = self._segments[trial.number + 1 :]
        return following[0].start_step if following else self._end

    def needs_checkpoint(self, study: StudyView, trial: TrialView, step: int) -> bool:
        end = self.next_decision_step(study, trial, step)
        progress = step if study.settings.ordered else len(trial.curve)
        return end is not None and progress >= end

    def may_donate(self, study: StudyView, trial: TrialView, step: int) -> bool:
        return False  # A trial is copied in the same transaction as its report.


class ScriptedParams(Sampler):
    def __init__(self, segments: Sequence[Segment]) -> None:
        self._segments = segments

    def sample(self, study: StudyView, trial: TrialView, name: str, space: Space) -> Scalar:
        params = self._segments[trial.number].params
        if name not in params:
            raise LookupError("the trial that is replayed had no such parameter")
        return params[name]
