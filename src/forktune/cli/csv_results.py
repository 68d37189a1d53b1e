"""Turning a CSV's rows into results."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from forktune.cli.csv_cells import Notation, Row, UnclearNumber, is_missing, read_table
from forktune.cli.csv_columns import Columns, Wanted
from forktune.core import checks
from forktune.core.checks import Scalar
from forktune.core.engine.by_hand import outcome_of
from forktune.core.errors import InvalidArgumentError
from forktune.core.requests import Result
from forktune.core.sizes import Size, checked_size
from forktune.core.space import Bool, Numeric
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import count

# None is for a run that never came to an end of its own, and so says nothing of its parameters.
_STATES = {
    **dict.fromkeys(["", "complete", "completed", "finished", "terminated"], TrialState.COMPLETE),
    **dict.fromkeys(["pruned", "paused"], TrialState.PRUNED),
    **dict.fromkeys(["fail", "failed", "crashed", "error"], TrialState.FAILED),
    **dict.fromkeys(["running", "waiting", "pending", "scheduled", "interrupted"]),
    **dict.fromkeys(["killed", "preempted", "preempting"]),
}
_LEFT_OUT = ("unfinished", "unscored", "discarded")


@dataclass(frozen=True, kw_only=True)
class Options(Wanted):
    choices: Sequence[str] = ()
    delimiter: str | None = None
    header_line: int = 1
    decimal: str | None = None
    thousands: str | None = None


@dataclass(frozen=True)
class Imported:
    results: list[Result]
    # What was left out or may surprise, each as a sentence.
    notes: list[str]


def read_results(path: Path, view: StudyView, options: Options) -> Imported:
    """Return every row's result, or raise with the line of the first that is bad."""
    try:
        table = read_table(path, options.delimiter, options.header_line)
        columns = Columns(table.header.cells, view, options)
        notation = Notation(table.delimiter, options.decimal, options.thousands)
        return _Reader(list(table.rows), columns, notation, view, options).read()
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"{path}: {error} Nothing was imported.") from None


class _Reader:
    def __init__(
        self,
        rows: list[Row],
        columns: Columns,
        notation: Notation,
        view: StudyView,
        options: Options,
    ) -> None:
        self._rows, self._columns, self._notation = rows, columns, notation
        self._view, self._options, self._tool = view, options, columns.layout.tool
        # A search by halving has a row for each round that a candidate was in.
        rounds = (self._cell(row, "n_resources") for row in rows if self._tool == "scikit-learn")
        self._most_resources = max(rounds, key=lambda cell: (len(cell), cell), default="")

    def read(self) -> Imported:
        kinds, results = Counter[str](), []
        if not self._rows:
            raise InvalidArgumentError("It has a header, but no rows.")
        for row in self._rows:
            try:
                result, kind = self._result(row)
            except InvalidArgumentError as error:
                raise InvalidArgumentError(f"Line {row.line}: {str(error).rstrip('.')}.") from None
            kinds[kind] += 1
            results += [(row, result)] if result else []
        for index, name in self._columns.params.items():
            if name not in self._options.spaces:
                self._settle_type(name, results, is_typed=self._columns.header[index] == name)
        return Imported([result for _, result in results], self._notes(kinds))

    def _result(self, row: Row) -> tuple[Result | None, str]:
        columns, size = self._columns, len(self._columns.header)
        if any(row.cells[size:]) or len(row.cells) <= max(columns.values):
            raise InvalidArgumentError(f"it has {len(row.cells)} cells, and the header {size}")
        if self._notation.scalar(self._cell(row, "discarded")) is True:
            return None, "discarded"
        if (state := self._state(row)) is None:
            return None, "unfinished"
        cells = row.cells + [""] * (size - len(row.cells))
        has_values = not any(is_missing(cells[index]) for index in columns.values)
        if state is TrialState.COMPLETE and self._tool and not has_values:
            return None, "unscored"  # Such as a parent run, or a fit that failed.
        values = None
        if has_values or state is TrialState.COMPLETE:
            values = tuple(self._number(columns.header[i], cells[i]) for i in columns.values)
        params = self._params(row, cells)
        if not params and state is TrialState.COMPLETE:
            if self._tool:
                return None, "unscored"
            raise InvalidArgumentError("it has a value, but no parameters")
        reports, steps = {}, (self._cell(row, name) for name in columns.layout.steps)
        if (
            values
            and self._view.settings.ordered
            and not is_missing(step := max(steps, key=bool, default=""))
        ):
            reports = {checks.whole("step", self._number("step", step), minimum=0): values}
        # Ray Tune's table does not tell a trial that was stopped from one that ended.
        if self._tool == "Ray Tune" and reports and max(reports) < (self._view.horizon or 0):
            state = TrialState.PRUNED
        result = Result(params, values, reports, state, self._constraints(cells), self._size(cells))
        outcome_of(self._view, result)
        return result, "fork" if self._cell(row, "parent") else "plain"

    def _state(self, row: Row) -> TrialState | None:
        if self._most_resources and self._cell(row, "n_resources") != self._most_resources:
            return None
        word = self._cell(row, "state") or self._cell(row, "status")
        if (word := word.lower().removeprefix("trialstate.")) not in _STATES:
            fault = checks.unknown("state", word[:60], [*filter(None, _STATES)])
            raise InvalidArgumentError(f"{fault} If that column is no state, --ignore it")
        return _STATES[word]

    def _params(self, row: Row, cells: list[str]) -> dict[str, Scalar]:
        found: dict[str, Scalar] = {}
        for index, name in self._columns.params.items():
            space, cell = self._options.spaces.get(name), cells[index]
            if space and not isinstance(space, Numeric) and cell in space.options:
                found[name] = cell
            elif not is_missing(cell):
                found[name] = self._param(name, cell)
            # pandas leaves a cell empty for None, as for a parameter that a candidate lacks.
            elif self._tool == "scikit-learn" and f"{name!r}: None" in self._cell(row, "params"):
                found[name] = None
        return found

    def _param(self, name: str, cell: str) -> Scalar:
        space = self._options.spaces.get(name)
        try:
            value = self._notation.scalar(cell)
        except UnclearNumber as error:
            if name not in self._options.choices:
                raise InvalidArgumentError(
                    f"{error}. If {name} is text, pass --choices {name}"
                ) from None
            value = cell
        if isinstance(space, Numeric):
            value = self._number(name, cell)
        if space:
            with suppress(InvalidArgumentError):  # A result from outside today's range still ranks.
                return space.admit(value)
        if isinstance(space, Bool):
            if value not in (0, 1):
                raise checks.refuse(name, "true or false", cell)
            return bool(value)
        return value

    def _constraints(self, cells: list[str]) -> dict[str, float]:
        found: dict[str, object] = {}
        for index, name in self._columns.constraints.items():
            if is_missing(cell := cells[index]):
                continue
            if name:
                found[name] = self._number(self._columns.header[index], cell)
            else:
                items = filter(None, map(str.strip, cell.strip("[]()").split(",")))
                found |= {str(place): Notation().scalar(item) for place, item in enumerate(items)}
        return checks.constraints(found)

    def _size(self, cells: list[str]) -> Size | None:
        size = {key: self._number(key, cells[index]) for key, index in self._columns.sizes.items()}
        whole = {key: int(value) if value.is_integer() else value for key, value in size.items()}
        return checked_size("size", whole) if size else None

    def _cell(self, row: Row, column: str) -> str:
        index = self._columns.others.get(column, len(row.cells))
        return row.cells[index] if index < len(row.cells) else ""

    def _number(self, column: str, cell: str) -> float:
        value = self._notation.scalar(cell)
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise checks.refuse(column, "a number", cell)
        return float(value)

    def _settle_type(self, name: str, results: list[tuple[Row, Result]], *, is_typed: bool) -> None:
        """Give a column's numbers one type. If a person typed it, a word among them is refused."""
        found = [(row, result.params[name]) for row, result in results if name in result.params]
        numbers = [value for _, value in found if type(value) in (int, float)]
        word = next((pair for pair in found if isinstance(pair[1], str)), None)
        if word and numbers and is_typed and not self._tool and name not in self._options.choices:
            raise InvalidArgumentError(
                f"Line {word[0].line}: {name} is {str(word[1])[:60]!r}, but elsewhere a number. "
                f"Correct it, or pass --choices {name}."
            )
        # pandas writes 3.0 in a column of integers with gaps, and a spreadsheet 1 for 1.0.
        is_whole = all(abs(value) < 2**53 and value % 1 == 0 for value in numbers)  # type: ignore[arg-type,operator]
        has_fractions = any(type(value) is float for value in numbers)
        for _, result in results:
            if has_fractions and type(value := result.params.get(name)) in (int, float):
                result.params[name] = (int if is_whole else float)(value)  # type: ignore[arg-type]

    def _notes(self, kinds: Counter[str]) -> list[str]:
        names, spaces = self._columns.params.values(), self._options.spaces
        notes = [f"It was read as {self._tool}'s."] if self._tool else []
        notes.append(f"Parameters: {', '.join(names)}.")
        if spaces and (unknown := [name for name in names if name not in spaces]):
            notes.append(f"The study has no parameter {' or '.join(map(repr, unknown))} so far.")
        notes += [f"Left out {count(kinds[k], f'{k} trial')}." for k in _LEFT_OUT if kinds[k]]
        if kinds["fork"]:
            notes.append(f"{count(kinds['fork'], 'row')} of forks show only their last parameters.")
        return notes
