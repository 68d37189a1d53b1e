"""One rung's trials: how they rank, and which of the paused ones is best."""

import math

from forktune.core.curve import Point
from forktune.core.ranking import Direction, Ranking, as_loss
from forktune.core.wording import ordinal, show, show_values
from forktune.numerics.ladder import is_promotable, quota


class Rung:
    """The trials that reached one step, ranked by one objective."""

    def __init__(
        self, directions: tuple[Direction, ...], objective_index: int, reduction_factor: int
    ) -> None:
        self.points: dict[int, Point] = {}
        self.ranking = Ranking(directions[objective_index])
        self._paused = Ranking(directions[objective_index])
        self._directions = directions
        self._objective_index = objective_index
        self._factor = reduction_factor

    def __len__(self) -> int:
        return len(self.points)

    def put(self, trial: int, point: Point, *, paused: bool) -> None:
        value = point.values[self._objective_index]
        if self.points.get(trial) != point:
            self.points[trial] = point
            self._rank(trial, point)
        if paused:
            self._paused.put(trial, point.step, value)
        else:
            self._paused.discard(trial)

    def discard(self, trial: int) -> None:
        self.points.pop(trial, None)
        self.ranking.discard(trial)
        self._paused.discard(trial)

    def passes(self, trial: int) -> bool:
        value = self.points[trial].values[self._objective_index]
        return is_promotable(value, self.ranking, self._factor)

    def ahead_of(self, trial: int) -> int:
        return self.ranking.ahead_of(trial)

    def tied_with(self, trial: int) -> int:
        """Return how many trials share its place, itself included."""
        return self.ranking.tied_with(self.points[trial].values[self._objective_index])

    def first_paused(self) -> int | None:
        return self._paused[0].trial if self._paused else None

    def best_paused(self) -> int | None:
        """Return the best paused trial if it may be promoted, or None."""
        best = self.first_paused()
        return best if best is not None and self.passes(best) else None

    def standing(self, trial: int) -> str:
        """Describe its rank: "0.912 ranked 7th of 9, and the best 3 continue (0.948 or better)"."""
        value = self.points[trial].values[self._objective_index]
        bar = self.ranking[quota(len(self), self._factor) - 1].value
        place = f"{show(value)} ranked {ordinal(self.ranking.ahead_of(trial) + 1)} of {len(self)}"
        if math.isnan(bar):
            return f"{place}, and NaN never continues"
        return f"{place}, and {self._who_continues()} ({show(bar)} or better)"

    def _rank(self, trial: int, point: Point) -> None:
        self.ranking.put(trial, point.step, point.values[self._objective_index])

    def _who_continues(self) -> str:
        size = quota(len(self), self._factor)
        return "the best one continues" if size == 1 else f"the best {size} continue"


class ParetoRung(Rung):
    """A rung ranked by every objective: by Pareto front, then by crowding."""

    def __init__(
        self, directions: tuple[Direction, ...], objective_index: int, reduction_factor: int
    ) -> None:
        from forktune.numerics.pareto import ParetoOrder

        super().__init__(directions, objective_index, reduction_factor)
        self._order = ParetoOrder()

    def put(self, trial: int, point: Point, *, paused: bool) -> None:
        super().put(trial, point, paused=paused)
        self._order.mark(trial, marked=paused)

    def discard(self, trial: int) -> None:
        super().discard(trial)
        self._order.discard(trial)

    def passes(self, trial: int) -> bool:
        if any(map(math.isnan, self.points[trial].values)):
            return False
        return self._order.ahead_of(trial) < quota(len(self), self._factor)

    def ahead_of(self, trial: int) -> int:
        return self._order.ahead_of(trial)

    def tied_with(self, trial: int) -> int:
        return 1

    def first_paused(self) -> int | None:
        return self._order.best_marked()

    def standing(self, trial: int) -> str:
        return (
            f"({show_values(self.points[trial].values)}) ranked "
            f"{ordinal(self._order.ahead_of(trial) + 1)} of {len(self)} by Pareto front and "
            f"crowding, and {self._who_continues()}"
        )

    def _rank(self, trial: int, point: Point) -> None:
        super()._rank(trial, point)
        self._order.put(trial, tuple(map(as_loss, point.values, self._directions)))
