"""The table of trials, each with its story."""

import math
from collections.abc import Sequence
from typing import Any

from forktune.analysis.explain import story
from forktune.analysis.facts import names_in
from forktune.core.records import TrialView
from forktune.core.states import TrialState
from forktune.core.wording import printable, show
from forktune.report.context import ReportContext
from forktune.report.drawing import STATE_STYLES, Json
from forktune.report.trial_endings import redacted

_MOST_PARAMETERS = 60
_MOST_ATTRIBUTES = 12
_LONGEST_CELL = 2_000
# The largest integer that JavaScript holds exactly.
_SAFE_INTEGER = 2**53


def table(context: ReportContext) -> Json:
    view = context.view
    params = context.param_names[:_MOST_PARAMETERS]
    attrs = names_in(trial.attrs for trial in view.trials)[:_MOST_ATTRIBUTES]
    values = [f"objective {index}" for index in range(len(view.directions))]
    columns = [
        *_columns("trial", ["trial"]),
        *_columns("state", ["state"]),
        *_columns("value", values if context.several else ["value"]),
        *_columns("step", [view.unit]),
        *_columns("parent", ["parent"] if view.forks else []),
        *_columns("parameter", params),
        *_columns("attribute", attrs),
    ]
    leaders = {trial.number for trial in context.leaders}
    ranked = [trial.number for trial in context.ranked()]
    return {
        "columns": columns,
        "rows": [_row(context, trial, params, attrs) for trial in view.trials],
        "order": sorted(ranked, key=lambda number: number not in leaders),
        "leaders": sorted(leaders),
        "looks": {state.value: look._asdict() for state, look in STATE_STYLES.items()},
    }


def _columns(kind: str, names: Sequence[str]) -> list[Json]:
    return [{"name": printable(name), "kind": kind} for name in names]


def _row(
    context: ReportContext, trial: TrialView, params: Sequence[str], attrs: Sequence[str]
) -> Json:
    view, best = context.view, next(iter(context.leaders), None)
    score = context.scores.get(trial.number)
    cells: list[object] = [trial.number, trial.state.value]
    cells += map(_cell, score) if score else [None] * len(view.directions)
    cells.append(None if trial.last_step is None else context.reached(trial))
    cells += [trial.parent] if view.forks else []
    cells += (_cell(trial.params[name]) if name in trial.params else None for name in params)
    cells += (_cell(trial.attrs[name]) if name in trial.attrs else None for name in attrs)
    turns = context.chronicle.turns[trial.number]
    told = story(view, turns, trial, lambda checkpoint: checkpoint.ref, best)
    failed = trial.state is TrialState.FAILED
    row: Json = {"cells": cells, "story": redacted(told) if failed else told}
    if trial.origin:
        row["fork"] = {"parent": trial.origin.parent, "step": trial.origin.parent_step}
    if failed and "\n" in (reason := trial.reason or ""):
        row["traceback"] = "\n".join(map(printable, redacted(reason).split("\n")))
    return row


def _cell(value: Any) -> float | str:
    """Return the value as a number if JSON and JavaScript can hold it, and otherwise as text."""
    if type(value) is float and math.isfinite(value):
        return value
    if type(value) is int and abs(value) <= _SAFE_INTEGER:
        return value
    text = show(value)
    return printable(text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}…")
