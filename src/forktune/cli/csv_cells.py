"""Reading a CSV as spreadsheets and people write it: its rows, and what each cell means."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from forktune.core.checks import Scalar
from forktune.core.errors import InvalidArgumentError

_DELIMITERS = ",;\t|"
_MISSING = frozenset({"", "nan", "na", "n/a", "#n/a", "<na>", "null", "-", "\N{EN DASH}"})
_WORDS: dict[str, Scalar] = {"true": True, "false": False}
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)", re.IGNORECASE | re.ASCII)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_SPACED = re.compile(r"(?<=\d)[\s'\N{RIGHT SINGLE QUOTATION MARK}_](?=\d{3}(\D|$))")


class Row(NamedTuple):
    line: int
    cells: list[str]


class Table(NamedTuple):
    header: list[str]
    rows: list[Row]
    # Whether its numbers have a decimal comma. None if nothing in it tells.
    decimal_comma: bool | None


def read_table(path: Path, is_header: Callable[[list[str]], bool]) -> Table | None:
    """Return the rows below the first that `is_header`, under the delimiter that splits it best."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidArgumentError('It is not UTF-8. Save it as "CSV UTF-8".') from None
    tables = [table for delimiter in _DELIMITERS if (table := _split(text, delimiter, is_header))]
    if not tables:
        return None
    header, delimiter, start = max(tables, key=lambda table: len(table[0]))
    rows = [
        row
        for row in _rows(text, delimiter, strict=True)
        if row.line > start and row.cells != header
    ]
    cells = [cell for row in rows for cell in row.cells]
    return Table(header, rows, _decimal_comma(cells, delimiter))


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def scalar(cell: str, decimal_comma: bool | None) -> Scalar:
    """Return a cell as a number, a boolean or else its text. A number that is ambiguous raises."""
    if cell.lower() in _WORDS:
        return _WORDS[cell.lower()]
    text = _SPACED.sub("", cell.replace("\N{MINUS SIGN}", "-")).removesuffix("%").rstrip()
    swapped = text.translate(str.maketrans(",.", ".,"))
    if decimal_comma is None and _GROUPED.fullmatch(text) and re.fullmatch(r"[^,]*,\d{3}", text):
        raise InvalidArgumentError(
            f"{cell!r} could have a decimal comma or a thousands separator. Pass --decimal"
        )
    text = swapped if decimal_comma else text
    if (
        decimal_comma
        and "," in text
        and not _GROUPED.fullmatch(text)
        and _NUMBER.fullmatch(swapped := text.replace(",", "."))
    ):
        text = swapped  # A spreadsheet leaves as text what it could not read, such as 1.5e-05.
    text = text.replace(",", "") if _GROUPED.fullmatch(text) else text
    if not _NUMBER.fullmatch(text):
        # forktune's own export guards text that a spreadsheet would run.
        return re.sub(r"^'(?=\s*[-=+@])", "", cell)
    if cell.endswith("%"):
        return float(Decimal(text) / 100)
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def _rows(text: str, delimiter: str, *, strict: bool) -> Iterator[Row]:
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t")
    line = 1
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield Row(line, stripped)
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise InvalidArgumentError(f"Line {line}: {error}.") from None


def _split(
    text: str, delimiter: str, is_header: Callable[[list[str]], bool]
) -> tuple[list[str], str, int] | None:
    headers = (row for row in _rows(text, delimiter, strict=False) if is_header(row.cells))
    return next(((row.cells, delimiter, row.line) for row in headers), None)


def _decimal_comma(cells: list[str], delimiter: str) -> bool | None:
    """Tell from the numbers that can be read in only one way."""

    def has_decimal(mark: str, texts: list[str]) -> bool:
        pattern = re.compile(rf"[-+]?\d*{re.escape(mark)}\d+(e[-+]?\d+)?\s?%?", re.IGNORECASE)
        numbers = (text for text in texts if pattern.fullmatch(text))
        return any(not _GROUPED.fullmatch(text.replace(mark, ",")) for text in numbers)

    comma, point = has_decimal(",", cells), has_decimal(".", cells)
    if comma and not point:
        return True
    return False if point or (delimiter == "," and not comma) else None
