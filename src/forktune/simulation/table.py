"""Recorded runs: what a simulation trains on."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from forktune.core import checks
from forktune.core.checks import Scalar
from forktune.core.errors import InvalidArgumentError
from forktune.core.ranking import checked_directions
from forktune.core.records import Point, TrialView
from forktune.core.settings import INSTANCE
from forktune.core.space import Categorical, Float, Int, Space, checked_spaces
from forktune.core.states import TrialState
from forktune.core.view import StudyView

if TYPE_CHECKING:
    from forktune.simulation.matching import Matcher

# A positive range this wide was most likely searched on a log scale.
_LOG_RATIO = 100


@dataclass(frozen=True)
class Run:
    """`name` is its trial's number, or its row. With no `ending`, it was stopped on its way."""

    name: int
    params: Mapping[str, Scalar]
    points: Sequence[Point]
    ending: TrialState | None = None
    final_values: tuple[float, ...] | None = None
    spaces: Mapping[str, Space] = field(default_factory=dict)


class CurveTable:
    """Learning curves, with the parameters that gave each.

    A curve is its values at steps 1, 2, ..., or a dict from steps to values. The `horizon` is by
    default the furthest step. `space` matters only to a sampler, and is by default guessed from
    the parameters.

    >>> len(CurveTable([[0.9, 0.5, 0.4], {1: 0.8, 3: 0.7}], [{"lr": 0.1}, {"lr": 0.01}]))
    2
    """

    def __init__(
        self,
        curves: Iterable[Any],
        params: Iterable[Mapping[str, Any]] | None = None,
        *,
        space: Mapping[str, Space] | None = None,
        direction: str | Sequence[str] = "minimize",
        horizon: int | None = None,
        unit: str = "step",
    ) -> None:
        self._directions = checked_directions(direction)
        self._unit = checks.label("unit", unit)
        points = [_points(row, curve, len(self._directions)) for row, curve in enumerate(curves)]
        rows = [{}] * len(points) if params is None else list(params)
        if len(rows) != len(points) or not points:
            raise InvalidArgumentError(
                f"A table needs at least one curve, and one dict of parameters for each, but it "
                f"has {len(points)} and {len(rows)}."
            )
        rows = [checks.parameters("Each item of params", row) for row in rows]
        given = checked_spaces(space or {})
        # In the given order, as a choice must be drawn before the parameters that depend on it.
        self._space = given | _guessed_spaces(rows) | given
        self._runs = [
            Run(name, row, curve, spaces={key: self._space[key] for key in row})
            for name, (row, curve) in enumerate(zip(rows, points, strict=True))
        ]
        self._horizon = checks.optional_whole("horizon", horizon, minimum=1) or self._furthest()
        self._forks_left_out = 0

    def __len__(self) -> int:
        return len(self._runs)

    @classmethod
    def _of_study(cls, view: StudyView) -> Self:
        table = cls.__new__(cls)
        tried = [trial for trial in view.trials if trial.curve or trial.state.finished]
        table._runs = [_run_of(view, trial) for trial in tried if trial.origin is None]
        if not table._runs:
            raise InvalidArgumentError(f"Study {view.name!r} has no results yet. Run it first.")
        table._directions, table._unit = view.directions, view.unit
        table._space = {name: space for run in table._runs for name, space in run.spaces.items()}
        table._horizon = view.horizon or table._furthest()
        table._forks_left_out = len(tried) - len(table._runs)
        return table

    def _run(self, row: int, trial: int) -> Run:
        """What a trial trains as. A table with several seeds of each row would choose here."""
        return self._runs[row]

    def _matcher(self) -> "Matcher":
        from forktune.simulation.matching import Matcher

        return Matcher(self._space, [run.params for run in self._runs])

    def _reach(self, run: Run) -> int:
        if self._unit == INSTANCE or not run.points:
            return len(run.points)
        return run.points[-1].step

    def _furthest(self) -> int:
        return max(1, *map(self._reach, self._runs))


def _points(row: int, curve: Any, objectives: int) -> list[Point]:
    try:
        if isinstance(curve, str) or not isinstance(curve, Iterable):
            raise checks.refuse("it", "a list of values, or a dict from steps to values", curve)
        pairs = curve.items() if isinstance(curve, Mapping) else enumerate(curve, 1)
        return sorted(
            Point(
                checks.whole("a step", step, minimum=0), checks.objective_values(value, objectives)
            )
            for step, value in pairs
        )
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"In curve {row}, {error}") from None


def _run_of(view: StudyView, trial: TrialView) -> Run:
    points = list(map(Point, trial.curve.steps, trial.curve.values))
    if trial.arrivals:
        order = {step: place for place, step in enumerate(trial.arrivals)}
        points.sort(key=lambda point: order[point.step])
    ending = trial.state if trial.state in (TrialState.COMPLETE, TrialState.FAILED) else None
    params = {name: trial.params[name] for name in trial.spaces}
    return Run(trial.number, params, points, ending, trial.final_values, dict(trial.spaces))


def _guessed_spaces(rows: Sequence[Mapping[str, Scalar]]) -> dict[str, Space]:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: _guessed_space([row[name] for row in rows if name in row]) for name in names}


def _guessed_space(values: list[Any]) -> Space:
    if not all(type(value) in (int, float) and math.isfinite(value) for value in values):
        return Categorical(tuple({(type(value), value): value for value in values}.values()))
    low, high = min(values), max(values)
    kind = Int if all(type(value) is int for value in values) else Float
    return kind(low, high, log=low > 0 and high >= _LOG_RATIO * low)
