"""`CurveTable`: learning curves that a user hands to the simulator."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from forktune.core import checks
from forktune.core.curve import Point
from forktune.core.errors import InvalidArgumentError
from forktune.core.ranking import checked_directions
from forktune.core.space import Space, checked_spaces
from forktune.results.facts import guessed_spaces
from forktune.simulation.recording import Recording, Run

if TYPE_CHECKING:
    from forktune.simulation.matching import Matcher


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
        self._space = given | guessed_spaces(rows) | given
        self._runs = [
            Run(name, row, curve, spaces={key: self._space[key] for key in row})
            for name, (row, curve) in enumerate(zip(rows, points, strict=True))
        ]
        self._horizon = checks.optional_whole("horizon", horizon, minimum=1)

    def __len__(self) -> int:
        return len(self._runs)

    def __recording__(self) -> Recording:
        """Convert the table for the simulator. As a protocol method, it adds no public name."""
        return Recording(
            runs=self._runs,
            run_for=self._run,
            space=self._space,
            directions=self._directions,
            unit=self._unit,
            given_horizon=self._horizon,
        )

    def _run(self, row: int, trial: int) -> Run:
        """Return the run that a trial replays. A subclass with several seeds a row chooses here."""
        return self._runs[row]

    def _matcher(self) -> "Matcher":
        from forktune.simulation.matching import Matcher

        return Matcher(self._space, [run.params for run in self._runs])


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
