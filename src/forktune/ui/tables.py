"""Studies, trials and schedules as text tables."""

from collections.abc import Iterable, Mapping, Sequence

from forktune.analysis.facts import names_in
from forktune.core import results, standings
from forktune.core.records import TrialView
from forktune.core.results import FrozenTrial
from forktune.core.scheduler import Scheduler
from forktune.core.standings import reached
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import printable, show, show_values
from forktune.schedulers.successive_halving import RungScheduler
from forktune.ui.export import last_metrics
from forktune.ui.status import best_text
from forktune.ui.text import counts_text, params_text, short

_MOST_PARAMETER_COLUMNS = 8
_MOST_METRIC_COLUMNS = 4


def aligned(rows: Iterable[Sequence[str]]) -> list[str]:
    """Return rows as lines with padded columns. Nothing is cut, so that they also suit grep."""
    from rich.cells import cell_len

    rows = list(rows)
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell + " " * (width - cell_len(cell))
            for cell, width in zip(row, widths, strict=True)
            if width
        ).rstrip()
        for row in rows
    ]


def schedule_lines(schedule: Sequence[tuple[int, Mapping[str, object]]], unit: str) -> list[str]:
    names = names_in(params for _, params in schedule)
    rows = ([str(step), *_cells(params, names)] for step, params in schedule)
    return aligned([[f"from {printable(unit)}", *map(printable, names)], *rows])


def study_lines(
    view: StudyView, scheduler: Scheduler | None, shown: Sequence[FrozenTrial]
) -> list[str]:
    """Return a study's heading, a row for each trial in `shown`, its rungs and its schedule."""
    horizon = f" to {view.unit} {view.horizon}" if view.horizon else ""
    title = f"{view.name}: {', '.join(view.directions)}{horizon}, {view.settings.scheduler.name}"
    lines = [printable(title), f"{best_text(view)}; {counts_text(view)}"]
    if not view.trials:
        return lines
    best = standings.best(view) if len(view.directions) == 1 else None
    leaders = [best.number] if best else view.leaders
    names = names_in(trial.params for trial in view.trials)
    in_columns = len(names) <= _MOST_PARAMETER_COLUMNS
    metrics = names_in(map(last_metrics, shown))[:_MOST_METRIC_COLUMNS]
    header = ["", "trial", "state", "value", printable(view.unit), "parent"]
    header += map(printable, [*(names if in_columns else ["parameters"]), *metrics])
    rows = [[*header, "seconds", "cost" * view.has_stated_costs, ""]]
    for frozen in shown:
        trial = view.trials[frozen.number]
        params = _cells(trial.params, names) if in_columns else [params_text(trial.params)]
        mark = "*" if trial.number in leaders else ""
        cells = [*_trial_cells(view, trial), *params, *_cells(last_metrics(frozen), metrics)]
        cost = short(float(frozen.cost)) * view.has_stated_costs
        rows.append([mark, *cells, f"{frozen.seconds:.1f}", cost, _note(trial)])
    lines += ["", *aligned(rows)] if shown else ["", "No trial matches."]
    if len(shown) < len(view.trials):
        return lines
    lines += _rung_lines(view, scheduler)
    if best and best.origin:
        schedule = schedule_lines(results.schedule(view, best), view.unit)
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
    rows += [[printable(name), printable(str(value))] for name, value in trial.params.items()]
    rows += [["checkpoint", printable(ref)] for ref in trial.checkpoints if ref]
    return aligned(rows) + (["", *schedule_lines(schedule, unit)] if len(schedule) > 1 else [])


def tree_lines(view: StudyView, line: Sequence[int]) -> list[str]:
    """Draw the family tree of `line`'s root, with each child's changes, and `line` starred."""
    rows = [["", "trial", "state", "value", printable(view.unit), "parameters"]]
    pending, starred = [(line[0], "", "")], set(line)
    while pending:
        number, branch, indent = pending.pop()
        trial = view.trials[number]
        _, state, value, steps, _ = _trial_cells(view, trial)
        params = params_text(trial.origin.mutation if trial.origin else trial.params)
        rows.append(["*" * (number in starred), f"{branch}{number}", state, value, steps, params])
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


def _trial_cells(view: StudyView, trial: TrialView) -> list[str]:
    start = f"{trial.start_step}-" if view.settings.ordered else ""
    steps = "" if trial.last_step is None else f"{start}{reached(view, trial)}"
    parent = "" if trial.parent is None else str(trial.parent)
    if trial.peak and trial.peak.step != trial.last_step:
        steps += f" (best {trial.peak.step})"
    state = (
        "discarded" if trial.discarded else trial.state + ("" if trial.feasible else ", infeasible")
    )
    return [str(trial.number), state, show_values(view.score(trial) or ()), steps, parent]


def _cells(params: Mapping[str, object], names: list[str]) -> list[str]:
    return [short(params[name]) if name in params else "" for name in names]


def _note(trial: TrialView) -> str:
    """Return the first line of a failure, or the first sentence of any other reason."""
    line = (next(filter(None, trial.discards.values()), trial.reason) or "").partition("\n")[0]
    return printable(
        line if trial.state is TrialState.FAILED else line.partition(". ")[0].rstrip(".")
    )
