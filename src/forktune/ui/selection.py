"""Choosing and ordering trials for a table: `--where`, `--state`, `--sort` and `--top`."""

from collections.abc import Sequence
from typing import Any

from forktune.analysis.facts import names_in
from forktune.core.results import FrozenTrial
from forktune.core.states import TrialState
from forktune.ui import filters
from forktune.ui.export import last_metrics, value_columns

STATES = [*map(str, TrialState), "discarded", "infeasible"]
_OWN = ("number", "step", "parent", "seconds", "cost", "feasible")
_MAY_BE_EMPTY = ("trial.step", "trial.parent")


def select(
    trials: Sequence[FrozenTrial],
    best_first: Sequence[int],
    objectives: int,
    unit: str,
    *,
    where: Sequence[str] = (),
    states: Sequence[str] = (),
    sort: str | None = None,
    top: int | None = None,
) -> list[FrozenTrial]:
    """`best_first` ranks the trials that count. It is the order of "value", and of a bare `top`."""
    rows = {trial.number: _cells(trial, objectives) for trial in trials}
    columns = {key: _names_of(key, unit) for key in names_in(rows.values()) if key != filters.TEXT}
    columns |= {key: _names_of(key, unit) for key in _MAY_BE_EMPTY}
    chosen = [trial for trial in trials if not states or _states_of(trial) & {*states}]
    for condition in where if trials else ():
        holds = filters.parse(condition, columns, list(rows.values()))
        chosen = [trial for trial in chosen if holds(rows[trial.number])]
    if (sort or top) and trials:
        name = (sort or "value").removeprefix("-")
        keys: dict[int, Any] = {number: place for place, number in enumerate(best_first)}
        if name != "value":
            column = filters.column_named(name, columns)
            cells = ((number, row.get(column)) for number, row in rows.items())
            keys = {n: _sortable(cell) for n, cell in cells if cell is not None and cell == cell}
        ordered = sorted(
            (trial for trial in chosen if trial.number in keys),
            key=lambda trial: keys[trial.number],
            reverse=(sort or "").startswith("-"),
        )
        chosen = ordered + [trial for trial in chosen if trial.number not in keys]
    return chosen[:top]


def _states_of(trial: FrozenTrial) -> set[str]:
    return {"discarded" if trial.discarded else trial.state, "" if trial.feasible else "infeasible"}


def _cells(trial: FrozenTrial, objectives: int) -> filters.Row:
    own = {name: getattr(trial, name) for name in _OWN}
    own |= dict(zip(value_columns(objectives), trial.values or (), strict=False))
    own["state"] = "discarded" if trial.discarded else trial.state
    known = {name: value for name, value in own.items() if value is not None}
    groups = {"trial": known, "params": trial.params, "metrics": last_metrics(trial)}
    groups |= {"attrs": trial.attrs, "constraints": trial.constraints}
    cells = {f"{group}.{name}": v for group, named in groups.items() for name, v in named.items()}
    cells[filters.TEXT] = trial.reason or ""
    return {key: cell if type(cell) in (int, float) else str(cell) for key, cell in cells.items()}


def _names_of(key: str, unit: str) -> list[str]:
    """Return a column's short names, the usual one first."""
    others = {"trial.number": ["trial", "number"], "trial.step": ["step", unit]}
    return others.get(key, [key.partition(".")[2]])


def _sortable(cell: Any) -> tuple[bool, Any]:
    return (isinstance(cell, str), cell)
