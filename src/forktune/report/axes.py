"""Axes that suit their data: values with outliers, and parameters of any type."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

from forktune.core.checks import Scalar
from forktune.core.ranking import Direction
from forktune.core.space import Numeric
from forktune.core.wording import count
from forktune.report.context import ReportContext, evenly_spaced
from forktune.report.drawing import Json, axis_layout, tick_labels
from forktune.results.facts import latest_space
from forktune.results.text import short

# The ratio of a high value to the lowest, above which a loss is easier to read on a log axis.
_SPREAD_FOR_LOG = 12
# How far beyond nine tenths of the values, in widths of those, an outlier begins.
_FENCE = 3
_MARGIN = 0.06
_MOST_TICKS = 12
# In characters, under a narrow panel.
_ROOM_FOR_TICKS = 30


@dataclass(frozen=True)
class ValueAxis:
    """An axis for objective values. It leaves out outliers, which would flatten the rest."""

    title: str
    log: bool
    best: float
    worst: float
    beyond: int
    not_finite: int

    @classmethod
    def of(
        cls, title: str, direction: Direction, values: Sequence[float], keep: Iterable[float] = ()
    ) -> Self:
        """Fit an axis to `values`. Those in `keep` are never left out."""
        worst_last = sorted(filter(math.isfinite, values), reverse=direction == "maximize")
        not_finite = len(values) - len(worst_last)
        if not worst_last:
            return cls(title, False, 0, 0, 0, not_finite)
        best, usual = worst_last[0], worst_last[(len(worst_last) - 1) * 9 // 10]
        high = worst_last[(len(worst_last) - 1) * 49 // 50]
        log = direction == "minimize" and 0 < best * _SPREAD_FOR_LOG < high

        def distance(value: float) -> float:
            return math.log(value) - math.log(best) if log else abs(value - best)

        kept = (distance(value) for value in keep if math.isfinite(value))
        fence = max([(1 + _FENCE) * distance(usual) or math.inf, *kept])
        shown = [value for value in worst_last if distance(value) <= fence]
        return cls(title, log, best, shown[-1], len(worst_last) - len(shown), not_finite)

    def layout(self) -> Json:
        axis = axis_layout(self.title, **_scale(self.best, self.worst, self.log))
        if self.beyond:
            low, high = sorted(map(self._scaled, (self.best, self.worst)))
            axis["range"] = [low - _MARGIN * (high - low), high + _MARGIN * (high - low)]
        return axis

    def notes(self) -> list[str]:
        beyond = f"Off the scale: {count(self.beyond, 'value')} worse than {self.worst:.4g}."
        not_finite = f"Not drawn: {count(self.not_finite, 'value')} of NaN or infinity."
        return [beyond] * bool(self.beyond) + [not_finite] * bool(self.not_finite)

    def share(self, value: float) -> float:
        """Return a value's place, from 0 to 1. What is off the scale is at its end."""
        low, high = sorted((self.best, self.worst))
        return _share(self._scaled(min(max(value, low), high)), *map(self._scaled, (low, high)))

    def _scaled(self, value: float) -> float:
        return math.log10(value) if self.log else value


def value_name(context: ReportContext, objective_index: int) -> str:
    name = f"objective {objective_index}" if context.several else "value"
    better = "lower" if context.view.directions[objective_index] == "minimize" else "higher"
    return f"{name} ({better} is better)"


def score_axis(context: ReportContext, objective_index: int) -> ValueAxis:
    """Return the axis for the trials' scores in one objective."""
    return ValueAxis.of(
        value_name(context, objective_index),
        context.view.directions[objective_index],
        [score[objective_index] for score in context.scores.values()],
        keep=[context.scores[trial.number][objective_index] for trial in context.leaders],
    )


@dataclass(frozen=True)
class ParamAxis:
    """An axis for one parameter. Numbers stand at their values, and choices at 0, 1, 2, ..."""

    name: str
    low: float
    high: float
    log: bool = False
    # By `repr`, which tells True from 1 and from "1".
    choices: dict[str, tuple[int, Scalar]] = field(default_factory=dict)
    # Its name, if that had to be shortened.
    title: str = ""

    @classmethod
    def of(cls, context: ReportContext, name: str) -> Self:
        trials = [trial for trial in context.view.trials if name in trial.params]
        values = [trial.params[name] for trial in trials]
        space, title = latest_space(trials, name), context.name_labels[name]
        numbers = [value for value in values if isinstance(value, int | float)]
        if isinstance(space, Numeric) and len(numbers) == len(values):
            low, high = min(numbers), max(numbers)
            return cls(name, low, high, space.log and low > 0, title=title)
        declared = () if space is None or isinstance(space, Numeric) else space.options
        seen = {repr(value): value for value in values}
        in_order = {repr(value): value for value in declared if repr(value) in seen} | seen
        choices = {key: (place, value) for place, (key, value) in enumerate(in_order.items())}
        return cls(name, 0, len(choices) - 1, choices=choices, title=title)

    def place(self, value: Scalar) -> float:
        if self.choices:
            return self.choices[repr(value)][0]
        assert isinstance(value, int | float)
        return value

    def share(self, value: Scalar) -> float:
        """Return a value's place, from 0 at the lowest to 1 at the highest."""
        places = (self.place(value), self.low, self.high)
        return _share(*(map(math.log, places) if self.log else places))

    def ticks(self) -> list[Scalar]:
        if self.choices:
            return evenly_spaced([value for _, value in self.choices.values()], _MOST_TICKS)
        return list(dict.fromkeys([self.low, self.high]))

    def layout(self) -> Json:
        if not self.choices:
            return axis_layout(self.title or self.name, **_scale(self.low, self.high, self.log))
        texts = list(map(short, self.ticks()))
        # Plotly would slant them to the right, off the plot, and then leave the last one out.
        slant = {"tickangle": -30} if len(texts) * max(map(len, texts)) > _ROOM_FOR_TICKS else {}
        return axis_layout(
            self.title or self.name,
            tickvals=[self.place(value) for value in self.ticks()],
            ticktext=tick_labels(texts, 15),
            range=[-0.5, self.high + 0.5],
            **slant,
        )


def _scale(low: float, high: float, log: bool) -> Json:
    if not log:
        return {"type": "linear"}
    # Left to itself, Plotly labels every digit of every decade, one over another.
    decades = abs(math.log10(high) - math.log10(low))
    axis = {"type": "log", "tickformat": "~e" if min(low, high) < 1e-4 else "~g"}
    if decades < 0.8:
        return axis | {"nticks": 5}
    return axis | {"dtick": "D2" if decades < 2.1 else math.ceil(decades / 5)}


def _share(value: float, low: float, high: float) -> float:
    # Halved, so that the widest ranges do not overflow.
    width = high / 2 - low / 2
    return (value / 2 - low / 2) / width if width else 0.5
