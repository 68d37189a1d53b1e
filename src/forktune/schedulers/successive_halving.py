"""The base of the successive-halving schedulers, and their index of trials by rung."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial

from forktune.core import checks
from forktune.core.ranking import rank_key
from forktune.core.records import TrialView
from forktune.core.settings import Settings
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.numerics.atune import DEFAULT_REDUCTION_FACTOR
from forktune.numerics.ladder import RungLadder, RungOccupancy, RungTable
from forktune.schedulers.base import BuiltInScheduler
from forktune.schedulers.rung import ParetoRung, Rung


class Rungs:
    """An index that holds each trial that counts on every rung it has reached, by bracket."""

    def __init__(
        self, new_rung: Callable[[], Rung], ladder_of: Callable[[StudyView, int], RungLadder]
    ) -> None:
        # By the first rung of the bracket, and then by step.
        self.brackets: dict[int, dict[int, Rung]] = defaultdict(lambda: defaultdict(new_rung))
        self._ladder_of = ladder_of

    def update(self, study: StudyView, trial: TrialView) -> None:
        if not trial.curve:
            return
        ladder = self._ladder_of(study, trial.number)
        levels = ladder.between(trial.start_step, trial.curve.steps[-1])
        for level in levels:
            rung, point = self.brackets[ladder.min_resource][level], trial.ranked_at(level)
            if point is None:
                rung.discard(trial.number)
            else:
                paused = trial.state is TrialState.PAUSED and level == levels[-1]
                rung.put(trial.number, point, paused=paused)


@dataclass(frozen=True)
class RungScheduler(BuiltInScheduler):
    """Compares trials at the steps `min_resource` · `reduction_factor`^k.

    A trial stands on a rung with its first report at or past it. With `pareto`, trials rank by
    Pareto front and then by crowding, rather than by one objective.
    """

    min_resource: int = 1
    reduction_factor: int = DEFAULT_REDUCTION_FACTOR
    _: KW_ONLY
    pareto: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(
            min_resource=self.ladder.min_resource,
            reduction_factor=self.ladder.reduction_factor,
            pareto=checks.flag("pareto", self.pareto),
        )

    @cached_property
    def ladder(self) -> RungLadder:
        return RungLadder(self.min_resource, self.reduction_factor)

    def check(self, settings: Settings) -> None:
        super().check(settings)
        self._require_rising_steps(settings)
        self._require_meetings_at(settings, self.min_resource, "rung")

    def cautions(self, settings: Settings) -> list[str]:
        cause = f"its first rung is at min_resource={self.min_resource}"
        return self._caution_if_too_late(settings, self.min_resource, cause)

    def judges(self, study: StudyView, trial: TrialView, step: int) -> bool:
        return bool(self._crossed(study, trial, step))

    def next_decision_step(self, study: StudyView, trial: TrialView, after: int) -> int:
        return next(level for level in self._ladder_of(study, trial.number) if level > after)

    def rung_table(self, study: StudyView) -> RungTable:
        """Return the values at each rung, over all brackets."""
        values: dict[int, list[float]] = defaultdict(list)
        for bracket in self._rungs(study).brackets.values():
            for level, rung in bracket.items():
                values[level] += [
                    point.values[self.objective_index] for point in rung.points.values()
                ]
        best_first = partial(rank_key, direction=study.directions[self.objective_index])
        return RungTable(
            tuple(
                RungOccupancy(level, tuple(sorted(values[level], key=best_first)))
                for level in sorted(values)
                if values[level]
            )
        )

    def _ladder_of(self, study: StudyView, trial: int) -> RungLadder:
        return self.ladder

    def _crossed(self, study: StudyView, trial: TrialView, step: int) -> list[int]:
        """Return the rungs that the report at `step` is the first to reach."""
        return self._ladder_of(study, trial.number).between(trial.step_before(step), step)

    def _rungs(self, study: StudyView) -> Rungs:
        def make() -> Rungs:
            kind = ParetoRung if self.pareto else Rung
            new_rung = partial(kind, study.directions, self.objective_index, self.reduction_factor)
            return Rungs(new_rung, self._ladder_of)

        return study.index((self, study.horizon), make)

    def _bracket(self, study: StudyView, trial: int) -> dict[int, Rung]:
        return self._rungs(study).brackets[self._ladder_of(study, trial).min_resource]
