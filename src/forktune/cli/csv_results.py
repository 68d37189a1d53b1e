"""Turning a CSV's rows into results: a plain table, Optuna's `trials_dataframe`, or an export."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from forktune.cli.csv_cells import Row, Table, is_missing, read_table, scalar
from forktune.core import checks
from forktune.core.checks import Scalar
from forktune.core.engine.by_hand import outcome_of
from forktune.core.errors import InvalidArgumentError
from forktune.core.requests import Result
from forktune.core.space import Numeric, Space
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import count

_VALUE = re.compile(r"value|values?_.+", re.IGNORECASE)
_PARAMETER = re.compile(r"params?[._](.+)", re.IGNORECASE | re.DOTALL)
# Optuna has a column for each named constraint, and one with a list for a sampler's own.
_CONSTRAINT = re.compile(
    r"constraints[._](.+)|system_attrs_constraints(?::(.+))?", re.IGNORECASE | re.DOTALL
)
_BOOKKEEPING = re.compile(
    r"|unnamed: \d+|number|trial|state|parent|(start_|last_)?step|seconds|cost|discarded|duration"
    r"|checkpoint|reason|datetime_.*|(user_|system_)?attrs[._].*|(metrics|constraints)[._].*",
    re.IGNORECASE | re.DOTALL,
)
_STATES = {
    **dict.fromkeys(["", "complete", "completed"], TrialState.COMPLETE),
    **dict.fromkeys(["pruned", "paused"], TrialState.PRUNED),
    **dict.fromkeys(["fail", "failed"], TrialState.FAILED),
    **dict.fromkeys(["running", "waiting"]),
}


@dataclass(frozen=True, kw_only=True)
class Options:
    values: Sequence[str] = ()
    ignored: Sequence[str] = ()
    choices: Sequence[str] = ()
    decimal_comma: bool | None = None
    spaces: Mapping[str, Space] = field(default_factory=dict)


@dataclass(frozen=True)
class Imported:
    results: list[Result]
    # What was left out or may surprise, each as a sentence.
    notes: list[str]


def read_results(path: Path, view: StudyView, options: Options) -> Imported:
    """Return every row's result, or raise with the line of the first that is bad."""
    wanted = {name.lower() for name in options.values}

    def is_value(name: str) -> bool:
        return name.lower() in wanted if wanted else bool(_VALUE.fullmatch(name))

    try:
        table = read_table(
            path, lambda cells: sum(map(bool, cells)) > 1 and any(map(is_value, cells))
        )
        if table is None:
            named = " or ".join(map(repr, options.values or ["value"]))
            raise InvalidArgumentError(
                f"No row is a header with parameters and a column {named}. Name the column of the "
                "scores with --value."
            )
        if options.decimal_comma is not None:
            table = table._replace(decimal_comma=options.decimal_comma)
        values = [index for index, name in enumerate(table.header) if is_value(name)]
        if options.values:
            order = [name.lower() for name in options.values]
            values.sort(key=lambda index: order.index(table.header[index].lower()))
        return _Reader(table, view, options, values).read()
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"{path}: {error} Nothing was imported.") from None


class _Reader:
    def __init__(self, table: Table, view: StudyView, options: Options, values: list[int]) -> None:
        self._table, self._view, self._options, self._values = table, view, options, values
        header = table.header
        if twice := [name for name, times in Counter(header).items() if name and times > 1]:
            raise InvalidArgumentError(f"The header has {twice[0]!r} twice. Rename one.")
        if len(values) != len(view.directions):
            raise InvalidArgumentError(
                f"The study has {count(len(view.directions), 'objective')}, and the file "
                f"{count(len(values), 'column')} of values. Name the right ones with --value."
            )
        for name in {*options.ignored} - {*header}:
            raise InvalidArgumentError(checks.unknown("column", name, header))
        self._params = self._parameter_columns()
        self._columns = {name.lower(): index for index, name in enumerate(header)}
        for index in self._params:
            self._columns.pop(header[index].lower(), None)

    def read(self) -> Imported:
        rows, kinds, results = self._table.rows, Counter[str](), []
        if not rows:
            raise InvalidArgumentError("It has a header, but no rows.")
        for row in rows:
            try:
                result, kind = self._result(row)
            except InvalidArgumentError as error:
                raise InvalidArgumentError(f"Line {row.line}: {str(error).rstrip('.')}.") from None
            kinds[kind] += 1
            results += [(row, result)] if result else []
        for name in self._params.values():
            self._settle_types(name, results)
        return Imported([result for _, result in results], self._notes(kinds))

    def _parameter_columns(self) -> dict[int, str]:
        """Those with a prefix, if any has one. Otherwise all that mean nothing else."""
        columns = {
            index: name
            for index, name in enumerate(self._table.header)
            if index not in self._values and name not in self._options.ignored
        }
        prefixed = {
            i: match[1] for i, name in columns.items() if (match := _PARAMETER.fullmatch(name))
        }
        spaces = self._options.spaces
        found = prefixed or {
            i: n for i, n in columns.items() if n in spaces or not _BOOKKEEPING.fullmatch(n)
        }
        if not found:
            raise InvalidArgumentError("It has no column of parameters.")
        # A spreadsheet's user may have written Lr for lr.
        known = {name.lower(): name for name in spaces}
        return {i: n if n in spaces else known.get(n.lower(), n) for i, n in found.items()}

    def _result(self, row: Row) -> tuple[Result | None, str]:
        size = len(self._table.header)
        if any(row.cells[size:]) or len(row.cells) <= max(self._values):
            raise InvalidArgumentError(f"it has {len(row.cells)} cells, and the header {size}")
        word = self._cell(row, "state").lower().removeprefix("trialstate.")
        if word not in _STATES:
            raise InvalidArgumentError(checks.unknown("state", word, [*filter(None, _STATES)]))
        if self._cell(row, "discarded").lower() == "true":
            return None, "discarded"
        if (state := _STATES[word]) is None:
            return None, "unfinished"
        cells = row.cells + [""] * size
        params = {
            n: self._param(n, cells[i])
            for i, n in self._params.items()
            if not self._lacks(n, cells[i])
        }
        values = None
        if state is TrialState.COMPLETE or not any(is_missing(cells[i]) for i in self._values):
            values = tuple(self._number(self._table.header[i], cells[i]) for i in self._values)
        if not params and state is TrialState.COMPLETE:
            raise InvalidArgumentError("it has a value, but no parameters")
        reports = {}
        if values and not is_missing(
            step := self._cell(row, "step") or self._cell(row, "last_step")
        ):
            reports = {checks.whole("step", self._number("step", step), minimum=0): values}
        reports = reports if self._view.settings.ordered else {}
        result = Result(params, values, reports, state, self._constraints(cells))
        outcome_of(self._view, result)
        return result, "fork" if self._cell(row, "parent") else "plain"

    def _constraints(self, cells: list[str]) -> dict[str, float]:
        found: dict[str, object] = {}
        for index, column in enumerate(self._table.header):
            match, cell = _CONSTRAINT.fullmatch(column), cells[index]
            is_left_out = column in self._options.ignored or index in (*self._params, *self._values)
            if not match or is_left_out or is_missing(cell):
                continue
            if name := match[1] or match[2]:
                found[name] = self._number(column, cell)
            else:
                items = filter(None, map(str.strip, cell.strip("[]()").split(",")))
                found |= {str(place): scalar(item, False) for place, item in enumerate(items)}
        return checks.constraints(found)

    def _cell(self, row: Row, column: str) -> str:
        index = self._columns.get(column, len(row.cells))
        return row.cells[index] if index < len(row.cells) else ""

    def _number(self, column: str, cell: str) -> float:
        value = scalar(cell, self._table.decimal_comma)
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise checks.refuse(column, "a number", cell)
        return float(value)

    def _lacks(self, name: str, cell: str) -> bool:
        space = self._options.spaces.get(name)
        return is_missing(cell) and (
            not space or isinstance(space, Numeric) or cell not in space.options
        )

    def _param(self, name: str, cell: str) -> Scalar:
        space = self._options.spaces.get(name)
        if isinstance(space, Numeric):
            value: Scalar = self._number(name, cell)
        elif space and cell in space.options:
            return cell
        else:
            value = scalar(cell, self._table.decimal_comma)
        if space:
            with suppress(InvalidArgumentError):  # A result from outside today's range still ranks.
                return space.admit(None if cell == "None" else value)
        return value

    def _settle_types(self, name: str, results: list[tuple[Row, Result]]) -> None:
        """Give a column of numbers one type, and refuse a stray word in it, which may be a typo."""
        if name in self._options.spaces:
            return
        found = [(row, result.params[name]) for row, result in results if name in result.params]
        numbers = [value for _, value in found if type(value) in (int, float)]
        words = Counter(value for _, value in found if isinstance(value, str))
        stray = next((pair for pair in found if words[pair[1]] == 1), None)  # type: ignore[index]
        if stray and 2 * len(numbers) > len(found) and name not in self._options.choices:
            raise InvalidArgumentError(
                f"Line {stray[0].line}: {name} is {stray[1]!r}, but elsewhere a number. Correct "
                f"it, or pass --choices {name}."
            )
        # pandas writes 3.0 in a column of integers with gaps, and a spreadsheet 1 for 1.0.
        kind = int if all(float(value).is_integer() for value in numbers) else float  # type: ignore[arg-type]
        for _, result in results:
            if type(value := result.params.get(name)) in (int, float):
                result.params[name] = kind(value)  # type: ignore[arg-type]

    def _notes(self, kinds: Counter[str]) -> list[str]:
        notes = [f"Parameters: {', '.join(self._params.values())}."]
        spaces = self._options.spaces
        if spaces and (unknown := [name for name in self._params.values() if name not in spaces]):
            notes.append(f"The study has no parameter {' or '.join(map(repr, unknown))} so far.")
        notes += [
            f"Left out {count(kinds[k], f'{k} trial')}."
            for k in ("unfinished", "discarded")
            if kinds[k]
        ]
        if kinds["fork"]:
            notes.append(f"{count(kinds['fork'], 'row')} of forks show only their last parameters.")
        return notes
