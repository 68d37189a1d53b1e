"""The table of trials as the page's scripts read it, each trial with its story."""

import json
import math
from collections import Counter
from itertools import islice
from typing import Any

from forktune.core import lookup
from forktune.core.records import TrialView
from forktune.core.space import Numeric, Space
from forktune.core.states import TrialState
from forktune.core.wording import as_argument, ordinal, show
from forktune.report.context import ReportContext, without_folders
from forktune.report.drawing import STATE_STYLES, Json
from forktune.report.shortening import told_apart
from forktune.results.explain import story
from forktune.results.export import strict_json
from forktune.results.masking import MASK
from forktune.results.table import Column, is_number, screen_columns

_MOST_LISTED = {"trial": math.inf, "params": 60}
_MOST_OF_OTHER_GROUPS = 12
_LONGEST_CELL = 32
_MOST_STEPS_TO_FORK_AT = 12
_LOOKS = {str(state): look._asdict() for state, look in STATE_STYLES.items()} | {
    "discarded": STATE_STYLES[TrialState.PRUNED]._replace(glyph="⊘")._asdict(),
}

NO_TRIALS: Json = {"columns": [], "rows": [], "order": [], "leaders": [], "looks": _LOOKS}


def table(context: ReportContext) -> Json:
    leaders, met = {trial.number for trial in context.leaders}, Counter[str]()
    columns: list[Json] = []
    for each in screen_columns(context.view, context.interrupted):
        met[each.group] += 1
        has_room = met[each.group] <= _MOST_LISTED.get(each.group, _MOST_OF_OTHER_GROUPS)
        columns.append(_column(each) | {"listed": each.listed and has_room})
    headings = told_apart((each["names"][0] for each in columns), _LONGEST_CELL)
    forms = _ForkForms(context)
    rows = [_row(context, trial) | forms.of(trial) for trial in context.view.trials]
    return {
        "columns": [each | {"heading": headings[each["names"][0]]} for each in columns],
        "rows": rows,
        "forms": forms.listed,
        "order": sorted((t.number for t in context.ranked()), key=lambda n: n not in leaders),
        "leaders": sorted(leaders),
        "looks": _LOOKS,
    }


def _column(column: Column) -> Json:
    cells = column.shown
    if column.key == "trial.reason":
        cells = {row: without_folders(str(cell)) for row, cell in cells.items()}
    found: Json = {"key": column.key, "names": column.names, "group": column.group, "cells": cells}
    if column.listed:
        labels = told_apart((c for c in cells.values() if isinstance(c, str)), _LONGEST_CELL)
        found["labels"] = [pair for pair in labels.items() if pair[0] != pair[1]]
    if column.group == "params":
        odd = ((row, cell) for row, cell in column.cells.items() if not _is_plain(cell))
        found |= {"raw": column.name, "exact": {row: _spellings(cell) for row, cell in odd}}
    return found


def _row(context: ReportContext, trial: TrialView) -> Json:
    turns, best = context.chronicle.turns[trial.number], next(iter(context.leaders), None)
    view, died = context.view, trial.number in context.interrupted
    told = story(view, turns, trial, lambda each: each.ref, best, context.mask, interrupted=died)
    row: Json = {"story": without_folders(told) if trial.state is TrialState.FAILED else told}
    if trial.origin:
        row["fork"] = {"parent": trial.origin.parent, "step": trial.origin.parent_step}
    if note := _note(context, trial):
        row["note"] = note
    if (trial.origin or trial.late_params) and len(stages := _schedule(context, trial)) > 1:
        row["schedule"] = stages
    return row


def _schedule(context: ReportContext, trial: TrialView) -> list[tuple[int, int, list[str]]]:
    """Return each stage's first step, the trial whose values it had, and the names it lacked."""
    line, stages = lookup.training_line(context.view, trial), []
    for step, params in lookup.schedule(context.view, trial):
        trainer = next(each for each in reversed(line) if each.start_step <= step)
        stages.append((step, trainer.number, [n for n in trainer.params if n not in params]))
    return stages


class _ForkForms:
    """What a fork may change. Most trials share their spaces, so each form is listed once."""

    def __init__(self, context: ReportContext) -> None:
        self._view = context.view
        self._places: dict[tuple[tuple[str, Space], ...], int] = {}
        self.listed: list[list[Json]] = []

    def of(self, trial: TrialView) -> Json:
        view = self._view
        if not (trial.counts and trial.resumable and view.settings.ordered):
            return {}
        saved = (step for step in reversed(trial.curve.steps) if trial.checkpoints_at(step))
        usable = (step for step in saved if not view.is_final(trial, max(trial.steps_at(step))))
        if not (steps := list(islice(usable, _MOST_STEPS_TO_FORK_AT))):
            return {}
        spaces = tuple(
            (name, space)
            for name, space in trial.spaces.items()
            if space.mutable and name not in view.frozen and MASK not in str(trial.params[name])
        )
        if spaces not in self._places:
            self._places[spaces] = len(self.listed)
            self.listed.append([_field(name, space) for name, space in spaces])
        return {"fork_steps": steps, "form": self._places[spaces]}


def _field(name: str, space: Space) -> Json:
    if not isinstance(space, Numeric):
        return {"name": name, "choices": [str(each) for each in space.options]}
    grid = f", in steps of {show(space.step)}" if space.step not in (None, 1) else ""
    return {"name": name, "range": f"{show(space.low)} to {show(space.high)}{grid}"}


def _note(context: ReportContext, trial: TrialView) -> str | None:
    """Return what has changed since the last line of its story was written."""
    view = context.view
    if trial.state is not TrialState.PAUSED or not trial.counts:
        return None
    note = "A rank in its story is as it stood when it paused."
    if context.several or not view.settings.ordered or not trial.last_step:
        return note
    ranking = view.ranking(trial.last_step)
    if ranking.place_of(trial.number) is None:
        return note
    place = f"{ordinal(ranking.ahead_of(trial.number) + 1)} of {len(ranking):,}"
    return f"{note} By its report at {view.unit} {trial.last_step}, it is now {place}."


def _is_plain(value: Any) -> bool:
    """Whether JavaScript would spell it as Python does."""
    return is_number(value) and (type(value) is int or (value > 0 and not value.is_integer()))


def _spellings(value: Any) -> tuple[str, ...]:
    """Return it as Python, as JSON and as a program's argument."""
    is_odd = isinstance(value, float) and not math.isfinite(value)
    as_json = strict_json(value) if is_odd else json.dumps(value)
    return f'float("{value}")' if is_odd else repr(value), as_json, as_argument(value)
