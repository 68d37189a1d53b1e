"""The table of trials, and that of reports. The terminal, the files and the page all draw these."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from forktune.core import standings
from forktune.core.compound import all_as_given
from forktune.core.events import Checkpoint
from forktune.core.records import TrialView
from forktune.core.result import Result, result_of
from forktune.core.view import StudyView
from forktune.core.wording import printable
from forktune.results.failures import failures
from forktune.results.masking import Mask

# Any other column of the trial's own leaves its short name to a user's that wants it.
_RESERVED = {"number", "state", "value", "step", "parent", "seconds", "cost"}
# Scripts may count on these places in a file. Any other column follows them.
_FIRST_IN_FILES = (
    *("number", "state", "value", "parent", "start_step", "last_step", "params", "attrs"),
    *("checkpoint", "reason", "step", "seconds", "cost", "discarded", "metrics", "constraints"),
    "feasible",
)
# The largest integer that JavaScript holds exactly.
_SAFE_INTEGER = 2**53
_LONGEST_OF_A_USERS = 2_000


@dataclass(frozen=True)
class Column:
    name: str
    # By row, which in the table of trials is the trial's number. An empty cell has no entry.
    cells: Mapping[int, Any]
    # In a data frame. Without one, it goes by the cells.
    dtype: str | None = None
    # Whether screens list it. Filters read it either way.
    listed: bool = True
    # What screens and filters call it, if not just `name`. The first is its heading.
    aliases: tuple[str, ...] = ()
    group: str = "trial"
    in_files: bool = True
    on_screens: bool = True

    @property
    def key(self) -> str:
        return printable(f"{self.group}.{self.name}")

    @property
    def names(self) -> list[str]:
        return [printable(name) for name in self.aliases or [self.name]]

    @cached_property
    def shown(self) -> dict[int, float | str]:
        """The cells as filters read them: numbers that JavaScript can hold, or else text."""
        most = None if self.group == "trial" else _LONGEST_OF_A_USERS
        return {
            row: cell if is_number(cell) else _text(str(cell), most)
            for row, cell in self.cells.items()
        }


def screen_columns(view: StudyView, interrupted: Collection[int] = ()) -> list[Column]:
    """Return the table of trials for a screen. `interrupted` are the trials whose run has died."""
    kept = [each for each in _columns(view, lambda each: each.ref, interrupted) if each.on_screens]
    taken = {each.name for each in kept if each.group != "trial"} - _RESERVED
    return [
        replace(each, aliases=(each.key,)) if each.group == "trial" and each.name in taken else each
        for each in kept
    ]


def file_columns(view: StudyView, locate: Callable[[Checkpoint], str]) -> list[Column]:
    def place(column: Column) -> int:
        name = re.sub(r"_\d+$", "", column.name) if column.group == "trial" else column.group
        return (*_FIRST_IN_FILES, name).index(name)

    return sorted((each for each in _columns(view, locate, ()) if each.in_files), key=place)


def _columns(
    view: StudyView, locate: Callable[[Checkpoint], str], interrupted: Collection[int]
) -> list[Column]:
    """Return every column of the table of trials, in a screen's order."""
    view = (mask := Mask.of(view)).view(view)
    trials = view.trials
    results = [result_of(view, trial) for trial in trials]
    saved = (result.checkpoints[0] for result in results)
    lacking = (", ".join(r.unknown_constraints) or None for r in results)
    steps = _filled(r.step for r in results)
    reached = _filled(standings.reached(view, t) if t.curve else None for t in trials)
    causes = {t.number: n for n, each in enumerate(failures(view), 1) for t in each}

    def state(trial: TrialView) -> str:
        lost = "interrupted" if trial.number in interrupted else trial.state.value
        return "discarded" if trial.discarded else lost

    return [
        Column("number", _filled(t.number for t in trials), "int64", aliases=("trial", "number")),
        Column("state", _filled(map(state, trials)), in_files=False),
        *_values(view, [r.values for r in results]),
        Column("start_step", _filled(t.start_step for t in trials), "int64", bool(view.forks)),
        Column("step", steps, "Int64", bool(steps), aliases=(view.unit, "step")),
        Column("reached", reached, "Int64", reached != steps, in_files=False),
        Column("parent", _filled(t.parent for t in trials), "Int64", bool(view.forks)),
        *_named("size", (t.size for t in trials)),
        *_named("params", (all_as_given(t.params) for t in trials)),
        Column(
            "feasible", _filled(map(_is_met, results)), None, view.has_constraints, in_files=False
        ),
        *_named("constraints", (r.constraints for r in results)),
        Column("unknown_constraints", _filled(lacking), "object", listed=False),
        *_named("metrics", (r.metrics for r in results)),
        *_named("attrs", (t.attrs for t in trials)),
        Column("seconds", _filled(round(r.seconds, 6) for r in results), "float64"),
        Column(
            "cost", _filled(round(r.cost, 9) for r in results), "float64", view.has_stated_costs
        ),
        _flag("rejected", [r.rejected for r in results]),
        _flag("outdated", [r.is_outdated for r in results]),
        Column("failure", causes, "Int64", bool(causes), in_files=False),
        Column("reason", _filled(t.reason for t in trials), listed=False),
        Column("last_step", _filled(t.last_step for t in trials), "Int64", listed=False),
        # A file has these as a FrozenTrial does: a discarded trial keeps its state.
        Column("state", _filled(t.state.value for t in trials), on_screens=False),
        Column("feasible", _filled(r.feasible for r in results), "bool", on_screens=False),
        Column("discarded", _filled(t.discarded for t in trials), "bool", on_screens=False),
        Column(
            "checkpoint", _filled(each and mask(locate(each)) for each in saved), on_screens=False
        ),
    ]


def report_columns(view: StudyView) -> list[Column]:
    """Return the columns of a table with a row for each report of each replicate."""
    reports = [
        (trial.number, replicate, step, replica)
        for trial in view.trials
        for replicate, replica in enumerate(trial.replicas)
        for step in replica.curve.steps
    ]
    return [
        *(
            Column(name, _filled(report[index] for report in reports), "int64")
            for index, name in enumerate(["number", "replicate", "step"])
        ),
        *_values(view, [replica.curve.at(step) for *_, step, replica in reports]),
        *_named("metrics", (replica.metrics.get(step, {}) for *_, step, replica in reports)),
    ]


def is_number(cell: object) -> bool:
    if type(cell) is int:
        return abs(cell) <= _SAFE_INTEGER
    return type(cell) is float and math.isfinite(cell)


def _filled(cells: Iterable[Any]) -> dict[int, Any]:
    return {row: cell for row, cell in enumerate(cells) if cell is not None}


def _flag(name: str, cells: list[bool]) -> Column:
    return Column(name, _filled(cells), "bool", any(cells))


def _is_met(result: Result) -> bool | str:
    return "unknown" if result.feasible and result.unknown_constraints else result.feasible


def _values(view: StudyView, rows: list[tuple[float, ...] | None]) -> Iterator[Column]:
    for index in range(objectives := len(view.directions)):
        cells, name = _filled(row[index] if row else None for row in rows), f"value_{index}"
        several = Column(name, cells, "float64", aliases=(f"objective {index}", name))
        yield several if objectives > 1 else Column("value", cells, "float64")


def _named(group: str, rows: Iterable[Mapping[str, Any]]) -> list[Column]:
    """Return a column for each name, in the order that they are first met."""
    cells: dict[str, dict[int, Any]] = defaultdict(dict)
    for row, named in enumerate(rows):
        for name, cell in named.items():
            cells[name][row] = cell
    return [Column(name, each, group=group) for name, each in cells.items()]


def _text(text: str, most: int | None) -> str:
    text = text if most is None or len(text) <= most else f"{text[:most]}…"
    return text if text.isprintable() else "\n".join(map(printable, text.split("\n")))
