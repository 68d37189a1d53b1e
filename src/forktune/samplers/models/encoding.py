"""Trials as rows of a matrix, which is what the models read and propose.

A number is its place in [0, 1], a choice is its index, and NaN is a parameter that the trial did
not have.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from forktune.core.checks import Scalar
from forktune.core.errors import InvalidArgumentError
from forktune.core.space import Int, Numeric, Space
from forktune.numerics.arrays import Array

# Of a longer list of choices, a model tells apart only the most tried.
_MOST_INDICATORS = 24


class Condition(NamedTuple):
    """Column `child` is asked for only when column `parent` is active, and not one of `closed`."""

    child: int
    parent: int
    closed: Array


class Indicators(NamedTuple):
    """The column and the index of each choice that a model tells apart."""

    columns: Array
    indexes: Array

    def of(self, rows: Array) -> Array:
        return np.asarray(rows[:, self.columns] == self.indexes, float)


@dataclass(frozen=True)
class Encoding:
    """The columns. `fixed` has the places that the trial is already bound to."""

    spaces: Mapping[str, Space]
    conditions: tuple[Condition, ...] = ()
    fixed: Mapping[int, float] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.spaces)

    @cached_property
    def choices(self) -> Array:
        """The number of choices in each column, or 0 for a numeric one."""
        spaces = self.spaces.values()
        return np.array([0 if isinstance(s, Numeric) else len(s.options) for s in spaces], int)

    @cached_property
    def numeric(self) -> Array:
        return np.asarray(self.choices == 0)

    @cached_property
    def grid_gaps(self) -> Array:
        """The mean distance between neighbouring values; 0 where there is no grid."""
        gaps = np.zeros(len(self))
        for column, space in self._on_grids:
            gaps[column] = 1 / (space.last_index() + 1)
        return gaps

    def uniform(self, rng: np.random.Generator, count: int) -> Array:
        """Return uniform random rows, which have yet to be made `legal`."""
        places = rng.random((count, len(self)))
        return np.where(self.numeric, places, np.floor(places * self.choices))

    def legal(self, rows: Array) -> Array:
        """Return the rows moved into range and onto their grids."""
        rows = np.where(self.numeric, np.clip(rows, 0, 1), rows)
        for column, space in self._on_grids:
            rows[:, column] = places_of(space, _nearest_values(space, rows[:, column]))
        for column, place in self.fixed.items():
            rows[:, column] = place
        return rows

    def as_asked(self, rows: Array) -> Array:
        """Return the rows with NaN for the parameters that an objective would not ask for."""
        rows = rows.copy()
        for child, parent, closed in self.conditions:
            shut = np.isnan(rows[:, parent]) | np.isin(rows[:, parent], closed)
            rows[shut, child] = np.nan
        return rows

    def params(self, row: Array) -> dict[str, Scalar]:
        return {
            name: space.from_unit(place)
            if isinstance(space, Numeric)
            else space.options[int(place)]
            for (name, space), place in zip(self.spaces.items(), row.tolist(), strict=True)
        }

    def bound_to(self, params: Mapping[str, Scalar]) -> Self:
        """Return an encoding with these values fixed, except those outside their spaces."""
        fixed = {}
        for column, (name, space) in enumerate(self.spaces.items()):
            if name in params:
                with suppress(InvalidArgumentError):
                    fixed[column] = _place_of(space, space.admit(params[name]))
        return replace(self, fixed=fixed)

    def indicators(self, tried: Array) -> "Indicators":
        pairs = [
            (column, index)
            for column in np.flatnonzero(self.choices)
            for index in _distinct_choices(tried[:, column], self.choices[column])
        ]
        return Indicators(*np.array(pairs, int).reshape(-1, 2).T)

    @cached_property
    def _on_grids(self) -> list[tuple[int, Numeric]]:
        spaces = enumerate(self.spaces.values())
        return [(column, s) for column, s in spaces if isinstance(s, Numeric) and s.step]


def is_modelled(space: Space) -> bool:
    """Whether a model can use the space: not if its integers are too large for a float."""
    return not isinstance(space, Int) or max(-space.low, space.high) < 1e300


def is_number(value: Scalar) -> bool:
    """Whether a value could be that of a modelled numeric parameter."""
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300


def places_of(space: Numeric, values: Array) -> Array:
    """Return `space.to_unit` of each value, or NaN for one outside the range."""
    inside = np.where((values >= float(space.low)) & (values <= float(space.high)), values, np.nan)
    low, high = space.scaled_ends()
    scaled = np.log(inside) if space.log else inside
    # Halved, so that the widest ranges do not overflow.
    width = high / 2 - low / 2
    return np.asarray((scaled / 2 - low / 2) / width if width else inside * 0 + 0.5)


def choice_key(value: Scalar) -> tuple[type, Scalar]:
    """Return a key under which True differs from 1."""
    return type(value), value


def index_of_choices(space: Space) -> dict[tuple[type, Scalar], int]:
    assert not isinstance(space, Numeric)
    return {choice_key(option): index for index, option in enumerate(space.options)}


def _place_of(space: Space, value: Any) -> float:
    if isinstance(space, Numeric):
        return space.to_unit(value)
    return index_of_choices(space)[choice_key(value)]


def _nearest_values(space: Numeric, places: Array) -> Array:
    low, high = space.scaled_ends()
    scaled = low * (1 - places) + high * places
    values = np.exp(scaled) if space.log else scaled
    step, first = float(space.step or 1), float(space.low)
    with np.errstate(over="ignore"):
        on_grid = first + np.round((values - first) / step) * step
    return np.asarray(np.clip(on_grid, first, float(space.fit(space.high))))


def _distinct_choices(tried: Array, count: int) -> list[int]:
    if count <= _MOST_INDICATORS:
        return list(range(count))
    indexes, uses = np.unique(tried[~np.isnan(tried)], return_counts=True)
    return list(indexes[np.argsort(-uses, kind="stable")[:_MOST_INDICATORS]].astype(int))
