"""The recorded runs that a simulation replays, from a stored study or a `CurveTable`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from forktune.core.checks import Scalar
from forktune.core.curve import Point
from forktune.core.errors import InvalidArgumentError
from forktune.core.ranking import Direction
from forktune.core.records import TrialView
from forktune.core.settings import INSTANCE, Score
from forktune.core.space import Space
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.results.facts import spaces_by_trial


@dataclass(frozen=True)
class Run:
    """One recorded training run.

    `name` is its trial's number, or its row. With no `ending`, it was stopped on its way.
    """

    name: int
    params: Mapping[str, Scalar]
    points: Sequence[Point]
    ending: TrialState | None = None
    final_values: tuple[float, ...] | None = None
    spaces: Mapping[str, Space] = field(default_factory=dict)
    constraints: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Recording:
    """Recorded runs, with the settings of the search that they came from."""

    runs: Sequence[Run]
    # Given an index into `runs` and a simulated trial's number, the run that the trial replays.
    run_for: Callable[[int, int], Run]
    space: Mapping[str, Space]
    directions: tuple[Direction, ...]
    unit: str
    given_horizon: int | None
    forks_left_out: int = 0
    score: Score = "last"

    @classmethod
    def of_study(cls, view: StudyView) -> Self:
        tried = [t for t in view.trials if (t.curve or t.state.finished) and not t.discarded]
        spaces = spaces_by_trial(view)
        runs = [_run_of(trial, spaces[trial.number]) for trial in tried if trial.origin is None]
        if not runs:
            raise InvalidArgumentError(f"Study {view.name!r} has no results yet. Run it first.")
        return cls(
            runs=runs,
            run_for=lambda row, _: runs[row],
            space={name: space for run in runs for name, space in run.spaces.items()},
            directions=view.directions,
            unit=view.unit,
            given_horizon=view.horizon,
            forks_left_out=len(tried) - len(runs),
            score=view.settings.score,
        )

    @cached_property
    def horizon(self) -> int:
        """The given horizon, or else the furthest step of any run."""
        return self.given_horizon or max(1, *map(self.steps_in, self.runs))

    def steps_in(self, run: Run) -> int:
        """Return how far the run trained: its last step, or its number of instances."""
        if self.unit == INSTANCE or not run.points:
            return len(run.points)
        return run.points[-1].step


def _run_of(trial: TrialView, spaces: Mapping[str, Space]) -> Run:
    points = list(map(Point, trial.curve.steps, trial.curve.values))
    if trial.arrivals:
        order = {step: place for place, step in enumerate(trial.arrivals)}
        points.sort(key=lambda point: order[point.step])
    ending = trial.state if trial.state in (TrialState.COMPLETE, TrialState.FAILED) else None
    params = {name: trial.params[name] for name in spaces}
    return Run(
        trial.number,
        params,
        points,
        ending,
        trial.final_values,
        spaces=dict(spaces),
        constraints=dict(trial.constraints),
    )
