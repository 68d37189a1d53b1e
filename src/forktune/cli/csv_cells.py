"""Reading a CSV: its rows, and what each cell means. What could mean two things is refused."""

import csv
import io
import math
import re
import reprlib
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from forktune.core import checks
from forktune.core.checks import Scalar
from forktune.core.errors import InvalidArgumentError

MOST_BYTES = 64 * 2**20
MOST_ROWS = 100_000
MOST_COLUMNS = 10_000
MOST_DIGITS = 100

_SNIFFED_CHARACTERS = 2000
_MISSING = frozenset({"", "nan", "na", "n/a", "#n/a", "<na>", "null", "-", "\N{EN DASH}"})
_NUMBER = re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|inf(inity)?)", re.I | re.ASCII)
# Digits with marks between them, which some country would read as a number.
_MARKED = re.compile(r"[-+]?,?\d+([.,'\N{RIGHT SINGLE QUOTATION MARK}\s]\d+)*(e[-+]?\d+)?", re.I)
_LIKE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
# As spreadsheets write them in English, German, French and Spanish.
_BOOLEANS = {
    **dict.fromkeys(["true", "wahr", "vrai", "verdadero"], True),
    **dict.fromkeys(["false", "falsch", "faux", "falso"], False),
}


class Row(NamedTuple):
    line: int
    cells: list[str]


class Table(NamedTuple):
    header: Row
    delimiter: str
    # They are read on demand, so that a wrong file is refused at its header.
    rows: Iterator[Row]


class UnclearNumber(InvalidArgumentError):
    """A cell's marks do not fit the notation that was given, or none was given."""


@dataclass(frozen=True)
class Notation:
    """How a file writes numbers. None stands for a mark that the user has not named."""

    delimiter: str = ","
    decimal: str | None = None
    thousands: str | None = None

    def scalar(self, cell: str) -> Scalar:
        """Return a cell as a number, a boolean, None or else its text."""
        if cell == "None" or cell.lower() in _BOOLEANS:
            return _BOOLEANS.get(cell.lower())
        written = cell.replace("\N{MINUS SIGN}", "-").removesuffix("%").rstrip()
        text = self._plain(written)
        if text is None or not _NUMBER.fullmatch(text):
            if _MARKED.fullmatch(written):
                raise UnclearNumber(self._advice(cell))
            # forktune's own export guards text that a spreadsheet would run.
            return re.sub(r"^'(?=\s*[-=+@])", "", cell)
        if len(text) > MOST_DIGITS or (math.isinf(float(text)) and text[-1].isdigit()):
            raise checks.refuse("a number", f"below 1e308, in {MOST_DIGITS} characters", cell)
        if cell.endswith("%"):
            return float(Decimal(repr(float(text))) / 100)
        return int(text) if text.lstrip("+-").isdigit() else float(text)

    def _plain(self, text: str) -> str | None:
        """Return the text in Python's notation, or None if it could be two numbers."""
        if self.thousands and self._grouped.fullmatch(text):
            text = re.sub(self._separator, "", text)
        elif _LIKE_THOUSANDS.fullmatch(text) and self._point_may_group:
            return None
        # A point stays one, as a spreadsheet leaves as text what it could not read: 1.5e-05.
        return text.replace(",", ".") if self.decimal == "," else text

    @property
    def _point_may_group(self) -> bool:
        """Spreadsheets write semicolons where the comma is the decimal mark."""
        return self.decimal == "," or (self.decimal is None and self.delimiter == ";")

    @cached_property
    def _separator(self) -> str:
        marks = {" ": r"\s", "'": "['\N{RIGHT SINGLE QUOTATION MARK}]"}
        return marks.get(self.thousands or "") or re.escape(self.thousands or "")

    @cached_property
    def _grouped(self) -> re.Pattern[str]:
        decimal = re.escape(self.decimal or ".")
        return re.compile(rf"[-+]?[1-9]\d{{0,2}}({self._separator}\d{{3}})+({decimal}\d*)?")

    def _advice(self, cell: str) -> str:
        if self.decimal and self.thousands:
            return f"{reprlib.repr(cell)} is no number under this --decimal and --thousands"
        return (
            f"the marks in {reprlib.repr(cell)} could mean several things. Name them with "
            "--decimal point or comma, and --thousands"
        )


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def read_table(path: Path, delimiter: str | None, header_line: int) -> Table:
    """The header is the first row that is not empty, from `header_line` on."""
    with path.open("rb") as file:
        data = file.read(MOST_BYTES + 1)
    if len(data) > MOST_BYTES:
        raise InvalidArgumentError(
            f"It is larger than {MOST_BYTES >> 20} MiB, the most that is read. If it does hold "
            "results, import it in parts."
        )
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", newline="")
    try:
        first = next(filter(str.strip, islice(lines, header_line - 1, None)), "")
        data.decode()
    except UnicodeDecodeError:
        raise InvalidArgumentError('It is not UTF-8. Save it as "CSV UTF-8".') from None
    lines.seek(0)
    delimiter = delimiter or _delimiter_of(first)
    rows = _rows(islice(lines, header_line - 1, None), delimiter, header_line)
    if not (header := next(rows, None)):
        raise InvalidArgumentError(f"It has nothing from line {header_line} on.")
    if len(header.cells) > MOST_COLUMNS:
        raise InvalidArgumentError(
            f"It has {len(header.cells):,} columns, and the most is {MOST_COLUMNS:,}."
        )
    return Table(header, delimiter, (row for row in rows if row.cells != header.cells))


def _delimiter_of(header: str) -> str:
    """From the header alone, since a comma in any other line may be part of a number."""
    try:
        return csv.Sniffer().sniff(header[:_SNIFFED_CHARACTERS], ",;\t|").delimiter
    except csv.Error:
        return ","


def _rows(lines: Iterator[str], delimiter: str, first_line: int) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t")
    line = first_line
    try:
        for count, cells in enumerate(reader):
            if count > MOST_ROWS:
                raise InvalidArgumentError(
                    f"It has more than {MOST_ROWS:,} rows, the most that is read. If it does hold "
                    "results, import it in parts."
                )
            if any(stripped := [cell.strip() for cell in cells]):
                yield Row(line, stripped)
            line = first_line + reader.line_num
    except csv.Error as error:
        raise InvalidArgumentError(f"Line {line}: {error}.") from None
