"""The family tree, along the step axis."""

import math
from collections.abc import Iterator

from forktune.core import results
from forktune.core.errors import NoResultError
from forktune.core.records import TrialView
from forktune.report import drawing
from forktune.report.context import ReportContext
from forktune.report.drawing import FORK, STATE_STYLES, WINNER, Chart, Json

_MOST_ROWS = 200
_MOST_LABELLED_ROWS = 72


def tree(context: ReportContext) -> Chart:
    view = context.view
    if not view.forks:
        raise NoResultError("No trial has been forked, so there is no family tree.")
    drawn = _families(context)
    rows = _rows(context, drawn)
    name = context.lineages_name
    branches = {
        state: drawing.lines(
            f"{state}-lines", look.colour, 1.5, legendgroup=state.value, hoverinfo="skip"
        )
        for state, look in STATE_STYLES.items()
    }
    lineage = drawing.lines("lineage", WINNER.colour, 3.5, legendgroup=name, hoverinfo="skip")
    ends, stars = drawing.state_markers(), drawing.markers(name, WINNER, 14)
    forks, undrawn = drawing.markers("fork", FORK), drawing.undrawn("lines")
    hover_targets = drawing.HoverTargets(context.furthest / 24)
    for trial in view.trials:
        number, end = trial.number, context.reached(trial)
        xs, ys = _branch(trial, rows, end)
        if number not in drawn:
            undrawn.add(number, xs, ys)
            continue
        branches[trial.state].add(number, xs, ys)
        hover = drawing.trial_hover(context, trial)
        ends[drawing.mark_of(trial)].add(number, [end], [rows[number]], hover)
        hover_targets.along(number, trial.start_step, end, rows[number], hover)
        if trial.origin:
            forks.add(
                number, [trial.start_step], [rows[number]], drawing.fork_hover(context, trial)
            )
        if (until := context.leading.get(number)) is not None:
            lineage.add(number, *_branch(trial, rows, min(until, end)))
            if until == math.inf:
                stars.add(number, [end], [rows[number]], hover)
    panel = drawing.figure(
        [hover_targets, *branches.values(), lineage, *ends.values(), forks, stars, undrawn],
        xaxis=drawing.axis_layout(view.unit, showgrid=False),
        yaxis={"visible": False, "range": [len(drawn) + 0.5, -1.5]},
        shapes=drawing.step_marks(context),
        height=min(140 + 9 * len(drawn), 800),
    )
    panel["data"].append(_labels(context, rows, drawn))
    return Chart([panel], drawing.thinning_note(context, len(drawn), len(view.trials)))


def _families(context: ReportContext) -> set[int]:
    """Choose as many trials to draw as fit, each with all of its ancestors."""
    drawn = set(context.leading)
    for number in context.by_drawing_priority(context.view.trials, _MOST_ROWS):
        if len(drawn) >= _MOST_ROWS:
            break
        drawn.update(
            each.number for each in results.lineage(context.view, context.view.trials[number])
        )
    return drawn


def _rows(context: ReportContext, drawn: set[int]) -> dict[int, float]:
    """Give each drawn trial a row. The others go between rows, in case one is selected."""
    rows: dict[int, float] = {}
    row = -1
    for number in _depth_first(context):
        row += number in drawn
        rows[number] = row if number in drawn else row + 0.5
    return rows


def _depth_first(context: ReportContext) -> Iterator[int]:
    """Yield the trials in row order, the latest fork first, so that no branches cross."""
    trials = context.view.trials
    pending = [trial.number for trial in reversed(trials) if trial.origin is None]
    while pending:
        yield (number := pending.pop())
        forks = filter(None, (trials[child].origin for child in trials[number].children))
        pending += [fork.trial for fork in sorted(forks, key=lambda fork: fork.parent_step)]


def _branch(
    trial: TrialView, rows: dict[int, float], end: float
) -> tuple[list[float], list[float]]:
    xs, ys = [trial.start_step, end], [rows[trial.number]] * 2
    if origin := trial.origin:
        return [origin.parent_step, *xs], [rows[origin.parent], *ys]
    return xs, ys


def _labels(context: ReportContext, rows: dict[int, float], drawn: set[int]) -> Json:
    numbers = sorted(drawn if len(drawn) <= _MOST_LABELLED_ROWS else context.leading)
    return {
        "type": "scatter",
        "uid": "labels",
        "mode": "text",
        "x": [context.reached(context.view.trials[number]) for number in numbers],
        "y": [rows[number] for number in numbers],
        "text": [f"    <b>{n}</b>" if n in context.leading else f"    {n}" for n in numbers],
        "textposition": "middle right",
        "textfont": {"size": 10},
        "cliponaxis": False,
        "hoverinfo": "skip",
        "showlegend": False,
    }
