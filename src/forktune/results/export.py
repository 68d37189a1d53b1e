"""A table as CSV and as a data frame, and anything as JSON."""

import csv
import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from forktune.core.extras import needs_extra
from forktune.results.table import Column

if TYPE_CHECKING:
    import pandas

_STARTS_A_FORMULA = ("=", "+", "-", "@")


def strict_json(value: object) -> str:
    # msgspec turns NaN and infinities into null; json escapes what a terminal might obey.
    return json.dumps(msgspec.json.decode(msgspec.json.encode(value)))


def write_csv(path: Path, columns: list[Column]) -> None:
    listed = ([name, *cells] for name, cells, _ in _for_files(columns))
    # Without the byte-order mark, Excel misreads whatever is not ASCII.
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file).writerows(map(_cell, row) for row in zip(*listed, strict=True))


def as_frame(columns: list[Column]) -> "pandas.DataFrame":
    with needs_extra("plots", "to_dataframe"):
        import pandas

    series = {
        name: pandas.Series(cells, dtype=dtype or _dtype(cells))
        for name, cells, dtype in _for_files(columns)
    }
    return pandas.DataFrame(series).infer_objects()


def _for_files(columns: list[Column]) -> Iterable[tuple[str, list[Any], str | None]]:
    rows = range(len(columns[0].cells))
    for each in columns:
        name = each.name if each.group == "trial" else f"{each.group}.{each.name}"
        yield name, list(map(each.cells.get, rows)), each.dtype


def _dtype(cells: list[Any]) -> str:
    """Left to itself, pandas would turn integers with gaps into floats."""
    given = [cell for cell in cells if cell is not None]
    if given and all(type(cell) is int and abs(cell) < 2**63 for cell in given):
        return "Int64" if len(given) < len(cells) else "int64"
    return "float64" if given and all(type(cell) is float for cell in given) else "object"


def _cell(value: object) -> object:
    """Return a CSV cell. Text that a spreadsheet would run as a formula gets an apostrophe."""
    if isinstance(value, list | dict):
        return strict_json(value)
    if isinstance(value, str) and (
        value.lstrip().startswith(_STARTS_A_FORMULA) or value[:1] in ("\t", "\r")
    ):
        return f"'{value}"
    return value
