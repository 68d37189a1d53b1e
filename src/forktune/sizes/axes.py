"""Parameters as the columns of a matrix, on the scales along which their best values move.

A number is its logarithm, or else its place in its range. A choice is its index. NaN is a parameter
that the trial did not have.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from forktune.core.checks import Scalar
from forktune.core.space import Float, Int, Numeric, Space
from forktune.numerics.arrays import Array
from forktune.samplers.models.conditions import find_conditions
from forktune.samplers.models.encoding import Condition, choice_key, is_number

# A linear range counts as much as a factor of 20 does on a log scale.
_LINEAR_WIDTH = 3.0
# Positive numbers that span this factor follow power laws, even if they were drawn evenly.
_LOG_FROM = 4.0
_LARGEST = 1e299
_MOST_OPTIONS, _FEW_VALUES = 24, 64


@dataclass(frozen=True)
class Number:
    """A range, or choices that are all numbers, which are then its `rungs`."""

    name: str
    low: float
    high: float
    log: bool
    space: Numeric | None = None
    rungs: tuple[float, ...] = ()
    # Whether the range is only what an imported sweep happened to try.
    is_open: bool = False

    def place(self, value: Any) -> float:
        if not is_number(value) or (self.log and value <= 0):
            return math.nan
        if self.log:
            return math.log(value)
        return float(_LINEAR_WIDTH * (value - self.low) / (self.high - self.low))

    def exact(self, place: float) -> float:
        """Return the number at a place, whether or not a trial could have it."""
        if self.log:
            return math.exp(min(place, 700))
        return float(self.low + place / _LINEAR_WIDTH * (self.high - self.low))

    def value(self, place: float) -> float:
        """Return the nearest value that a trial could have."""
        if self.rungs:
            return min(self.rungs, key=lambda rung: abs(self.place(rung) - place))
        assert self.space is not None
        return self.space.fit(self.exact(place))

    @property
    def ends(self) -> tuple[float, float]:
        return self.place(self.low), self.place(self.high)

    @property
    def leaning(self) -> int:
        """Which way it likelier moves: in the published laws, counts grow and rates shrink."""
        return self.log * ((self.low >= 1) - (self.high <= 1))

    @cached_property
    def few_places(self) -> Array:
        """The place of every value, if they are few."""
        values, space = self.rungs, self.space
        if space and space.step and space.last_index() < _FEW_VALUES:
            values = tuple(map(space.at_index, range(space.last_index() + 1)))
        return np.array([self.place(value) for value in values])


@dataclass(frozen=True)
class Choice:
    name: str
    options: tuple[Scalar, ...]

    def place(self, value: Scalar) -> float:
        keys = [choice_key(option) for option in self.options]
        return keys.index(choice_key(value)) if choice_key(value) in keys else math.nan

    def value(self, place: float) -> Scalar:
        return self.options[int(place)]


Axis = Number | Choice


def axis_of(name: str, space: Space | None, tried: Sequence[Scalar]) -> Axis:
    """Return the axis of a space, or with no space that of the values that were tried."""
    if isinstance(space, Numeric):
        low, high = max(space.low, -_LARGEST), min(space.fit(space.high), _LARGEST)
        if low >= high:
            return Choice(name, (space.low,))
        return Number(name, low, high, space.log or _spans_factors(low, high), space)
    given: Sequence[Any] = tried if space is None else space.options
    options = list({choice_key(option): option for option in given}.values())
    if not all(map(is_number, options)) or len(set(options)) < (2 if space is None else 3):
        if len(options) > _MOST_OPTIONS:
            options = list({choice_key(each): each for each in (*tried, *options)}.values())
        return Choice(name, tuple(options[:_MOST_OPTIONS]))
    low, high = min(options), max(options)
    log = _spans_factors(low, high)
    if space is not None:
        return Number(name, low, high, log, rungs=tuple(options))
    if all(isinstance(option, int) for option in options):
        return Number(name, low, high, log, Int(1, 2**62) if log else Int(low, high), is_open=log)
    return Number(name, low, high, log, Float(0, 1e300) if log else Float(low, high), is_open=log)


def _spans_factors(low: float, high: float) -> bool:
    return low > 0 and high >= _LOG_FROM * low


@dataclass(frozen=True)
class Axes:
    all: tuple[Axis, ...]
    conditions: tuple[Condition, ...] = ()

    @classmethod
    def of(
        cls,
        spaces: Mapping[str, Space | None],
        tried: Sequence[Mapping[str, Scalar]],
        whole: Sequence[Mapping[str, Scalar]],
    ) -> Self:
        """`whole` are those of `tried` that surely asked for all that they would."""
        axes = tuple(
            axis_of(name, space, [params[name] for params in tried if name in params])
            for name, space in spaces.items()
        )
        discrete = [isinstance(axis, Choice) or len(axis.few_places) > 0 for axis in axes]
        return cls(axes, find_conditions(cls(axes).rows(whole), np.array(discrete, bool)))

    @cached_property
    def numbers(self) -> dict[int, Number]:
        return {column: axis for column, axis in enumerate(self.all) if isinstance(axis, Number)}

    @cached_property
    def choices(self) -> dict[int, Choice]:
        return {column: axis for column, axis in enumerate(self.all) if isinstance(axis, Choice)}

    @cached_property
    def ends(self) -> Array:
        """The lowest place of each number, and below that the highest."""
        return np.array([axis.ends for axis in self.numbers.values()]).reshape(-1, 2).T

    @property
    def are_few(self) -> bool:
        """Whether every parameter has only a few values."""
        return all(len(axis.few_places) for axis in self.numbers.values())

    def rows(self, tried: Sequence[Mapping[str, Scalar]]) -> Array:
        places = [
            [
                axis.place(params[axis.name]) if axis.name in params else math.nan
                for axis in self.all
            ]
            for params in tried
        ]
        return np.array(places, float).reshape(len(tried), len(self.all))

    def params(self, row: Array) -> dict[str, Scalar]:
        places = zip(self.all, row.tolist(), strict=True)
        return {axis.name: axis.value(place) for axis, place in places if not math.isnan(place)}

    def places(self, rows: Array) -> Array:
        """Return the numbers' columns."""
        return rows[:, list(self.numbers)]

    def snapped(self, places: Array) -> Array:
        """Return the places, moved to the nearest values of the numbers that have only a few."""
        places = places.copy()
        for index, axis in enumerate(self.numbers.values()):
            if len(few := axis.few_places):
                places[:, index] = few[np.abs(places[:, index, None] - few).argmin(axis=1)]
        return places

    def with_places(self, rows: Array, places: Array) -> Array:
        """Return the rows with other numbers, less those that the objective would not ask for."""
        rows = np.array(np.broadcast_to(rows, (len(places), len(self.all))))
        rows[:, list(self.numbers)] = places
        for child, parent, closed in self.conditions:
            switches = rows[:, parent]
            if axis := self.numbers.get(parent):
                nearest = np.abs(switches[:, None] - axis.few_places).argmin(axis=1)
                switches = np.where(np.isnan(switches), np.nan, axis.few_places[nearest])
            rows[np.isnan(switches) | np.isin(switches, closed), child] = np.nan
        return rows

    def indicators(self, rows: Array) -> Array:
        """Return a column for each option of each choice, with 1 where a row has taken it."""
        taken = [
            rows[:, column] == index
            for column, axis in self.choices.items()
            for index in range(len(axis.options))
            if len(axis.options) > 1
        ]
        return np.array(taken, float).reshape(len(taken), len(rows)).T

    def from_units(self, units: Array) -> Array:
        """Return the rows at places in [0, 1), with every parameter."""
        rows = units.copy()
        for column, axis in self.choices.items():
            rows[:, column] = np.floor(units[:, column] * len(axis.options))
        low, high = self.ends
        rows[:, list(self.numbers)] = low + self.places(units) * (high - low)
        return rows
