"""Grid search."""

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice, takewhile
from typing import Any, TypeAlias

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
_FAILURES_BEFORE_DETOUR, _FAILURES_COMPARED = 2, 20
_DETOURS_COMPARED = 256
# A prime above `_MOST_CELLS`, so that its multiples visit every cell of any grid once.
_SCATTER = 2_654_435_761
_ASKED_FOR_ALL = (TrialState.COMPLETE, TrialState.PRUNED, TrialState.PAUSED)

# A cell is a value's index for each name. A patch is some of the axes, and the indexes on them.
_Patch: TypeAlias = tuple[tuple[int, ...], tuple[int, ...]]


@dataclass(frozen=True)
class GridSampler(Sampler):
    """Tries each combination of the values once, the last name changing fastest, and then stops.

    A combination is skipped if it differs from a stopped trial only in parameters that the trial
    never asked for. If the grid changes between runs, combinations already tried are not repeated.
    After two failures in a row it tries the combination least like them next, so that a region
    that fails cannot stop the run before the rest is reached.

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
    uses_learn_from = False
    revision = 3

    finite = True
    grid: Mapping[str, Sequence[Any]]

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
        coverage, failures = self._coverage(study), self._latest_failures(study)
        if len(failures) < _FAILURES_BEFORE_DETOUR:
            return self._cells.ticket(coverage.first_free())
        return self._cells.ticket(coverage.least_like(failures))

    def ran_out(self, study: StudyView) -> str | None:
        if self._coverage(study).first_free() < self._cells.size:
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

    def _coverage(self, study: StudyView) -> "_Coverage":
        """Return what is taken. Cells of a run that failed whole are free once no others are."""
        for retry in (False, True):
            make = partial(_Coverage, self._cells, study, retry_refunded=retry)
            coverage = study.index((_Coverage, self._cells.stamp, study.code, retry), make)
            if coverage.first_free() < self._cells.size:
                break
        return coverage

    def _latest_failures(self, study: StudyView) -> list[int]:
        """Return the cells of the trials that have failed since the last one that did not."""
        stopped = (t for t in reversed(study.trials) if t.state is not TrialState.RUNNING)
        failed = takewhile(lambda trial: trial.state is TrialState.FAILED, stopped)
        cells = (self._cells.cell_of(trial.ticket) for trial in islice(failed, _FAILURES_COMPARED))
        return [cell for cell in cells if cell is not None]


class _Cells:
    """The combinations, numbered. A ticket names the grid too, as the grid may change."""

    def __init__(self, axes: dict[str, tuple[Scalar, ...]]) -> None:
        self.axes = axes
        self._choices = {name: Categorical(values) for name, values in axes.items()}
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

    def patch_of(self, trial: TrialView, optional: Container[str]) -> _Patch | None:
        """Return the cells that need no other trial, given this one.

        One that this grid did not draw stands for any value of the `optional` names that it lacks.
        """
        if trial.discarded or trial.parent is not None:
            return None
        settled = trial.state in _ASKED_FOR_ALL
        if (cell := self.cell_of(trial.ticket)) is None:
            has_run = settled and trial.source != "added"
            return self._patch_with(trial.params, optional if has_run else ())
        indexes = self.indexes(cell)
        axes = tuple(i for i, name in enumerate(self.axes) if name in trial.params or not settled)
        return axes, tuple(indexes[axis] for axis in axes)

    def _patch_with(self, params: Mapping[str, Scalar], optional: Container[str]) -> _Patch | None:
        try:
            indexes = {
                axis: list(map(_key, choices.options)).index(_key(choices.admit(params[name])))
                for axis, (name, choices) in enumerate(self._choices.items())
                if name in params or name not in optional
            }
        except (KeyError, InvalidArgumentError):
            return None
        return (tuple(indexes), tuple(indexes.values())) if indexes else None


class _Coverage:
    """An index of the view: which cells are taken."""

    def __init__(self, cells: _Cells, study: StudyView, *, retry_refunded: bool) -> None:
        self._cells = cells
        # The names that each grid's trials asked for, by its stamp.
        self._asked: dict[int, set[str]] = defaultdict(set)
        for trial in study.trials:
            if trial.source == "sampled" and trial.ticket:
                self._asked[trial.ticket // _MOST_CELLS].update(trial.params)
        self._retry_refunded = retry_refunded
        self._patches: dict[int, _Patch] = {}
        self._taken: dict[tuple[int, ...], Counter[tuple[int, ...]]] = defaultdict(Counter)
        # Every cell before it is taken.
        self._cursor = 0

    def update(self, study: StudyView, trial: TrialView) -> None:
        old = self._patches.pop(trial.number, None)
        is_free = trial.refunded and self._retry_refunded
        new = None if is_free else self._cells.patch_of(trial, self._optional(study, trial))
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

    def least_like(self, others: list[int]) -> int:
        """Return a free cell that shares few values with the others."""
        cells = self._cells
        uses = Counter(pair for other in others for pair in enumerate(cells.indexes(other)))
        scattered = (n * _SCATTER % cells.size for n in range(min(cells.size, _DETOURS_COMPARED)))
        free = sorted({self.first_free(), *(c for c in scattered if not self._taken_run(c))})
        return min(free, key=lambda cell: sum(uses[p] for p in enumerate(cells.indexes(cell))))

    def _optional(self, study: StudyView, trial: TrialView) -> set[str]:
        """Return the names that its objective could have asked for. Any other may be newer."""
        if trial.code and trial.code.fingerprint and not trial.code.differs_from(study.code):
            return set(self._cells.axes)
        earlier = {name for name, since in study.param_since.items() if since <= trial.number}
        return earlier | self._asked[(trial.ticket or 0) // _MOST_CELLS]

    def _taken_run(self, cell: int) -> int:
        """Return the length of an aligned run of taken cells around this one, or 0 if free."""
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
    """Return a key under which 1 equals 1.0, but not True."""
    return isinstance(value, bool), value
