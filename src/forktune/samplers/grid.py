"""Grid search."""

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from forktune.core import checks
from forktune.core.checks import Scalar
from forktune.core.errors import InvalidArgumentError
from forktune.core.records import TrialView
from forktune.core.sampler import Sampler
from forktune.core.space import Categorical, Space
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import count

_MOST_CELLS = 2**30
_ASKED_FOR_ALL = (TrialState.COMPLETE, TrialState.PRUNED, TrialState.PAUSED)

# A cell is a value's index for each name. A patch is some of the axes, and the indexes on them.
_Patch: TypeAlias = tuple[tuple[int, ...], tuple[int, ...]]


@dataclass(frozen=True)
class GridSampler(Sampler):
    """Tries each combination of the values once, the last name changing fastest, and then stops.

    A combination is skipped if it differs from a stopped trial only in parameters that the trial
    never asked for. If the grid changes between runs, combinations already tried are not repeated.

    >>> import forktune as ft
    >>> grid = ft.GridSampler({"lr": [0.1, 0.01], "layers": [1, 2]})
    >>> study = ft.Study("grid", storage=":memory:", sampler=grid)
    >>> def objective(trial):
    ...     return trial.suggest_float("lr", 0, 1) * trial.suggest_int("layers", 1, 4)
    >>> _ = study.run(objective, progress=False)
    >>> [tuple(trial.params.values()) for trial in study.trials]
    [(0.1, 1), (0.1, 2), (0.01, 1), (0.01, 2)]
    """

    stored_name = "GridSampler"
    revision = 1

    finite = True
    grid: Mapping[str, Sequence[Scalar]]

    def __post_init__(self) -> None:
        if not isinstance(self.grid, Mapping) or not self.grid:
            raise checks.refuse("grid", "a dict from names to lists of values", self.grid)
        vars(self)["grid"] = {
            checks.key_name("A parameter's name", name): _distinct(name, values)
            for name, values in self.grid.items()
        }
        if self._cells.size > _MOST_CELLS:
            raise InvalidArgumentError(
                f"The grid has over {_MOST_CELLS:,} combinations. Give fewer, or use SobolSampler."
            )

    def reserve(self, study: StudyView) -> int:
        return self._cells.ticket(self._first_free(study))

    def ran_out(self, study: StudyView) -> str | None:
        if self._first_free(study) < self._cells.size:
            return None
        return f"The grid of {count(self._cells.size, 'combination')} ran out."

    def sample(self, study: StudyView, trial: TrialView, name: str, space: Space) -> Scalar:
        cells = self._cells
        if name not in cells.axes:
            raise InvalidArgumentError(
                f"{checks.unknown('name in the grid', name, list(cells.axes))} To hold a "
                "parameter fixed, give it a list of one value."
            )
        values, cell = cells.axes[name], cells.cell_of(trial.ticket)
        if cell is None:
            return study.rng(trial.number, "sample", name).choice(values)
        return values[cells.indexes(cell)[list(cells.axes).index(name)]]

    @cached_property
    def _cells(self) -> "_Cells":
        return _Cells({name: tuple(values) for name, values in self.grid.items()})

    def _first_free(self, study: StudyView) -> int:
        cells = self._cells
        return study.index((_Coverage, cells.stamp), lambda: _Coverage(cells)).first_free()


class _Cells:
    """The combinations, numbered. A ticket names the grid too, as the grid may change."""

    def __init__(self, axes: dict[str, tuple[Scalar, ...]]) -> None:
        self.axes = axes
        self.stamp = zlib.crc32(ascii(axes).encode()) | 1
        self._lengths = list(map(len, axes.values()))
        self.size = math.prod(self._lengths)
        self.strides = [math.prod(self._lengths[axis + 1 :]) for axis in range(len(axes))]

    def ticket(self, cell: int) -> int:
        return self.stamp * _MOST_CELLS + cell

    def cell_of(self, ticket: int | None) -> int | None:
        stamp, cell = divmod(ticket or 0, _MOST_CELLS)
        return cell if stamp == self.stamp else None

    def indexes(self, cell: int) -> list[int]:
        return [cell // s % length for s, length in zip(self.strides, self._lengths, strict=True)]

    def patch_of(self, trial: TrialView) -> _Patch | None:
        """The cells that need no other trial."""
        if trial.refunded or trial.parent is not None:
            return None
        if (cell := self.cell_of(trial.ticket)) is None:
            return self._whole_cell(trial.params)
        indexes, settled = self.indexes(cell), trial.state in _ASKED_FOR_ALL
        axes = tuple(i for i, name in enumerate(self.axes) if name in trial.params or not settled)
        return axes, tuple(indexes[axis] for axis in axes)

    def _whole_cell(self, params: Mapping[str, Scalar]) -> _Patch | None:
        try:
            indexes = [
                list(map(_key, v)).index(_key(params[name])) for name, v in self.axes.items()
            ]
        except (KeyError, ValueError):
            return None
        return tuple(range(len(indexes))), tuple(indexes)


class _Coverage:
    """An index of the view: which cells are taken."""

    def __init__(self, cells: _Cells) -> None:
        self._cells = cells
        self._patches: dict[int, _Patch] = {}
        self._taken: dict[tuple[int, ...], Counter[tuple[int, ...]]] = defaultdict(Counter)
        # Every cell before it is taken.
        self._cursor = 0

    def update(self, study: StudyView, trial: TrialView) -> None:
        old, new = self._patches.pop(trial.number, None), self._cells.patch_of(trial)
        if old:
            self._taken[old[0]][old[1]] -= 1
            if new is None or not set(new[0]) <= set(old[0]):
                self._cursor = 0
        if new:
            self._patches[trial.number] = new
            self._taken[new[0]][new[1]] += 1

    def first_free(self) -> int:
        while self._cursor < self._cells.size and (run := self._taken_run(self._cursor)):
            self._cursor += run - self._cursor % run
        return self._cursor

    def _taken_run(self, cell: int) -> int:
        """The length of an aligned run of taken cells that holds this one; 0 if it is free."""
        indexes = self._cells.indexes(cell)
        for axes, taken in self._taken.items():
            if taken[tuple(indexes[axis] for axis in axes)]:
                return self._cells.strides[axes[-1]] if axes else self._cells.size
        return 0


def _distinct(name: str, values: Sequence[Scalar]) -> tuple[Scalar, ...]:
    try:
        choices = Categorical(values).choices  # type: ignore[arg-type]
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"In the grid of {name!r}, {error}") from None
    return tuple({_key(choice): choice for choice in choices}.values())


def _key(value: Scalar) -> tuple[bool, Scalar]:
    """1 is 1.0, but not True."""
    return isinstance(value, bool), value
