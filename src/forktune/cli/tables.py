"""Studies, trials and schedules as text tables."""

from collections.abc import Mapping, Sequence
from itertools import groupby, takewhile

from forktune.core import lookup, standings
from forktune.core.records import TrialView
from forktune.core.result import FrozenTrial
from forktune.core.scheduler import Scheduler
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import printable, show, show_values
from forktune.results.explain import caveats
from forktune.results.facts import names_in
from forktune.results.table import Column, screen_columns
from forktune.results.text import aligned, counts_text, params_text, short
from forktune.running.display.status import best_text
from forktune.schedulers.successive_halving import RungScheduler

_MOST_PARAMETER_COLUMNS = 8
_MOST_COLUMNS = {"metrics": 4, "constraints": 4, "attrs": 0}


def schedule_lines(schedule: Sequence[tuple[int, Mapping[str, object]]], unit: str) -> list[str]:
    names = names_in(params for _, params in schedule)
    rows = (
        [str(step), *(short(params.get(name, "")) for name in names)] for step, params in schedule
    )
    return aligned([[f"from {printable(unit)}", *map(printable, names)], *rows])


def study_lines(
    view: StudyView, scheduler: Scheduler | None, columns: Sequence[Column], shown: Sequence[int]
) -> list[str]:
    """Return a study's heading, a row for each trial in `shown`, its rungs and its schedule."""
    horizon = f" to {view.unit} {view.horizon}" if view.horizon else ""
    title = f"{view.name}: {', '.join(view.directions)}{horizon}, {view.settings.scheduler.name}"
    lines = [printable(title), f"{best_text(view)}; {counts_text(view)}"]
    if not view.trials:
        return lines
    best = standings.best(view) if len(view.directions) == 1 else None
    leaders = [best.number] if best else view.leaders
    listed: list[Column] = []
    for group, run in groupby((each for each in columns if each.listed), lambda each: each.group):
        found = list(run)
        if group == "params" and len(found) > _MOST_PARAMETER_COLUMNS:
            found = [Column("parameters", {n: params_text(view.trials[n].params) for n in shown})]
        listed += found[: _MOST_COLUMNS.get(group)]
    rows = [["", *(each.names[0] for each in listed), ""]]
    rows += (["*" * (n in leaders), *_row(listed, n), _note(view.trials[n])] for n in shown)
    lines += ["", *aligned(rows)] if shown else ["", "No trial matches."]
    if len(shown) < len(view.trials):
        return lines
    lines += _rung_lines(view, scheduler)
    if best and best.origin:
        schedule = schedule_lines(lookup.schedule(view, best), view.unit)
        lines += ["", f"The schedule that trained trial {best.number}:", *schedule]
    return lines


def result_lines(
    trial: FrozenTrial, schedule: Sequence[tuple[int, Mapping[str, object]]], unit: str
) -> list[str]:
    """Return one trial's score, and its parameters in full precision."""
    rows = [
        ["trial", f"{trial.number} ({trial.state})"],
        ["value", show_values(trial.values or ())],
    ]
    rows += [[printable(f"at {unit}"), str(trial.step)]] if trial.step is not None else []
    rows += [[printable(name), printable(str(value))] for name, value in trial.params.items()]
    rows += [[printable(f"constraint {name}"), show(x)] for name, x in trial.constraints.items()]
    rows += [["checkpoint", printable(ref)] for ref in trial.checkpoints if ref]
    lines = [*aligned(rows), *map(printable, caveats(trial.unknown_constraints, trial.outdated))]
    return lines + (["", *schedule_lines(schedule, unit)] if len(schedule) > 1 else [])


def tree_lines(view: StudyView, line: Sequence[int]) -> list[str]:
    """Draw the family tree of `line`'s root, with each child's changes, and `line` starred."""
    first = takewhile(lambda each: each.name != "parent", screen_columns(view)[1:])
    columns = [each for each in first if each.listed]
    rows = [["", "trial", *(each.names[0] for each in columns), "parameters"]]
    pending, starred = [(line[0], "", "")], set(line)
    while pending:
        number, branch, indent = pending.pop()
        trial = view.trials[number]
        params = params_text(trial.origin.mutation if trial.origin else trial.params)
        rows.append(
            ["*" * (number in starred), f"{branch}{number}", *_row(columns, number), params]
        )
        for place, child in enumerate(reversed(trial.children)):
            fork, stem = ("├─ ", "│  ") if place else ("└─ ", "   ")
            pending.append((child, indent + fork, indent + stem))
    return aligned(rows)


def _rung_lines(view: StudyView, scheduler: Scheduler | None) -> list[str]:
    if not isinstance(scheduler, RungScheduler) or not (rungs := scheduler.rung_table(view).rungs):
        return []
    rows = (
        [str(rung.resource), str(len(rung.values)), show(rung.values[0]), show(rung.values[-1])]
        for rung in rungs
    )
    return ["", *aligned([[f"rung at {printable(view.unit)}", "trials", "best", "worst"], *rows])]


def _row(columns: Sequence[Column], number: int) -> list[str]:
    cells = ((each, each.cells.get(number, "")) for each in columns)
    return [
        show(cell) if each.key.startswith("trial.value") else short(cell) for each, cell in cells
    ]


def _note(trial: TrialView) -> str:
    """Return the first line of a failure, or the first sentence of any other reason."""
    line = (next(filter(None, trial.discards.values()), trial.reason) or "").partition("\n")[0]
    return printable(
        line if trial.state is TrialState.FAILED else line.partition(". ")[0].rstrip(".")
    )
