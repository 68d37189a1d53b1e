"""The table of trials, each with its story."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from forktune.analysis.explain import story
from forktune.analysis.facts import metric_names, names_in
from forktune.core.aggregate import mean
from forktune.core.records import TrialView
from forktune.core.states import TrialState
from forktune.core.wording import as_argument, ordinal, printable, show
from forktune.report.context import ReportContext
from forktune.report.drawing import STATE_STYLES, Json
from forktune.report.failures import redacted
from forktune.ui.export import strict_json, value_columns

_MOST_PARAMETERS = 60
_MOST_OF_OTHER_KINDS = 12
_LONGEST_CELL = 2_000
# The largest integer that JavaScript holds exactly.
_SAFE_INTEGER = 2**53
_ABSENT = object()
_LOOKS = {state.value: look._asdict() for state, look in STATE_STYLES.items()} | {
    "discarded": STATE_STYLES[TrialState.PRUNED]._replace(glyph="⊘")._asdict()
}
_INTERRUPTED = {"interrupted": STATE_STYLES[TrialState.WAITING]._asdict()}

NO_TRIALS: Json = {"columns": [], "rows": [], "order": [], "leaders": [], "looks": _LOOKS}


class _Column(NamedTuple):
    kind: str
    key: str
    # What the filter also knows it by. The first is its heading.
    names: tuple[str, ...]
    of: Callable[[TrialView], Any]


def table(context: ReportContext) -> Json:
    columns, leaders = list(_columns(context)), {trial.number for trial in context.leaders}
    ranked = [trial.number for trial in context.ranked()]
    literals: dict[tuple[str, ...], int] = {}
    return {
        "columns": list(map(_heading, columns)),
        "rows": [_row(context, trial, columns, literals) for trial in context.view.trials],
        "literals": list(literals),
        "omits_parameters": len(context.param_names) > _MOST_PARAMETERS,
        "order": sorted(ranked, key=lambda number: number not in leaders),
        "leaders": sorted(leaders),
        "looks": _LOOKS | (_INTERRUPTED if context.interrupted else {}),
    }


def _columns(context: ReportContext) -> Iterator[_Column]:
    view = context.view

    def own(kind: str, of: Callable[[TrialView], Any], *names: str) -> _Column:
        return _Column(kind, f"trial.{names[-1] if names else kind}", names or (kind,), of)

    def value(index: int) -> Callable[[TrialView], Any]:
        return lambda trial: score[index] if (score := view.score(trial)) else _ABSENT

    yield own("trial", lambda trial: trial.number, "trial", "number")
    yield own("state", context.state_of)
    for index, name in enumerate(value_columns(len(view.directions))):
        yield own("value", value(index), *[f"objective {index}"] * context.several, name)
    yield own(
        "step", lambda t: _ABSENT if t.last_step is None else context.reached(t), view.unit, "step"
    )
    if view.forks:
        yield own("parent", lambda trial: _ABSENT if trial.parent is None else trial.parent)
    yield from _named(
        "parameter", "params", context.param_names[:_MOST_PARAMETERS], lambda t: t.params
    )
    if view.has_constraints:
        yield own("feasible", lambda trial: trial.feasible)
    for kind, group, names, of in (
        ("constraint", "constraints", None, lambda trial: trial.constraints),
        ("metric", "metrics", metric_names(view), _last_metrics),
        ("attribute", "attrs", None, lambda trial: trial.attrs),
    ):
        names = names_in(map(of, view.trials)) if names is None else names
        yield from _named(kind, group, names[:_MOST_OF_OTHER_KINDS], of)
    if view.seconds_spent:
        yield own("seconds", lambda trial: round(trial.seconds, 6))
    if view.has_stated_costs:
        yield own("cost", lambda trial: trial.cost)
    if groups := {t.number: n for n, each in enumerate(context.failures, 1) for t in each.trials}:
        yield own("failure", lambda trial: groups.get(trial.number, _ABSENT))


def _named(
    kind: str, group: str, names: list[str], of: Callable[[TrialView], Mapping[str, Any]]
) -> Iterator[_Column]:
    def column(name: str) -> _Column:
        return _Column(kind, f"{group}.{name}", (name,), lambda t: of(t).get(name, _ABSENT))

    return map(column, names)


def _last_metrics(trial: TrialView) -> dict[str, float]:
    """Return those of the report that it is scored by; of a fan, their mean."""
    step = trial.peak.step if trial.peak else trial.last_step
    found = [each.metrics[step] for each in trial.replicas if step in each.metrics]
    return {name: mean([each[name] for each in found if name in each]) for name in names_in(found)}


def _heading(column: _Column) -> Json:
    names = list(map(printable, column.names))
    shown = {"name": names[0], "names": names, "key": printable(column.key)}
    return shown | {"kind": column.kind, "raw": column.names[0]}


def _row(
    context: ReportContext,
    trial: TrialView,
    columns: list[_Column],
    literals: dict[tuple[str, ...], int],
) -> Json:
    values = [column.of(trial) for column in columns]
    turns, best = context.chronicle.turns[trial.number], next(iter(context.leaders), None)
    told = story(context.view, turns, trial, lambda checkpoint: checkpoint.ref, best)
    failed = trial.state is TrialState.FAILED
    row: Json = {
        "cells": [None if value is _ABSENT else _cell(value) for value in values],
        "story": redacted(told) if failed else told,
    }
    # The parameters that a JavaScript number could not spell, as indexes of `literals`.
    if exact := {
        index: literals.setdefault(_spellings(value), len(literals))
        for index, value in enumerate(values)
        if columns[index].kind == "parameter" and value is not _ABSENT and not _is_plain(value)
    }:
        row["exact"] = exact
    if trial.origin:
        row["fork"] = {"parent": trial.origin.parent, "step": trial.origin.parent_step}
    if failed and "\n" in (reason := trial.reason or ""):
        row["traceback"] = "\n".join(map(printable, redacted(reason).split("\n")))
    if note := _note(context, trial):
        row["note"] = note
    if trial.counts and any(
        step < (context.view.horizon or math.inf) for step in trial.replicas[0].checkpoints
    ):
        row["can_fork"] = next((name for name, each in trial.spaces.items() if each.mutable), None)
    return row


def _note(context: ReportContext, trial: TrialView) -> str | None:
    """Return what has changed since the last line of its story was written."""
    view = context.view
    if trial.number in context.interrupted:
        return "Its run has died or fallen silent. The next run takes it up again."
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


def _is_plain(value: object) -> bool:
    if type(value) is int:
        return abs(value) <= _SAFE_INTEGER
    return type(value) is float and 0 < value < math.inf and not value.is_integer()


def _spellings(value: Any) -> tuple[str, ...]:
    """Return it as Python, as JSON and as a program's argument."""
    is_odd = isinstance(value, float) and not math.isfinite(value)
    as_json = strict_json(value) if is_odd else json.dumps(value)
    return f'float("{value}")' if is_odd else repr(value), as_json, as_argument(value)


def _cell(value: Any) -> float | str:
    """Return the value as a number if JSON and JavaScript can hold it, and otherwise as text."""
    if type(value) is float and math.isfinite(value):
        return value
    if type(value) is int and abs(value) <= _SAFE_INTEGER:
        return value
    text = show(value)
    return printable(text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}…")
