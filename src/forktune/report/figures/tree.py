"""The family tree, along the step axis."""

import math
from collections.abc import Iterator, Mapping

from forktune.core import lookup
from forktune.core.errors import NoResultError
from forktune.core.records import TrialView
from forktune.report import drawing
from forktune.report.context import ReportContext, evenly_spaced
from forktune.report.drawing import FORK, STATE_STYLES, WINNER, Chart, Json

_MOST_ROWS = 200
_MOST_LABELLED_ROWS = 60
# A row that is labelled at its end is 1 high. One that is labelled above its line needs more.
_PIXELS_TO_A_ROW, _UNLABELLED_ROW, _ROW_UNDER_A_LABEL = 13, 0.35, 1.7


def tree(context: ReportContext) -> Chart:
    view = context.view
    if not view.forks:
        raise NoResultError("No trial has been forked, so there is no family tree.")
    drawn = _families(context)
    above = set(evenly_spaced(sorted(context.leading), _MOST_LABELLED_ROWS))
    beside = drawn - above if len(drawn) <= _MOST_LABELLED_ROWS else set()
    rows = _rows(context, drawn, above, beside)
    last = max(rows[number] for number in drawn)
    name = context.lineages_name
    branches = {
        state: drawing.lines(
            f"{state}-lines", look.colour, 1.5, legendgroup=str(state), hoverinfo="skip"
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
        branches[context.state_of(trial)].add(number, xs, ys)
        hover = drawing.trial_hover(context, trial)
        ends[drawing.mark_of(context, trial)].add(number, [end], [rows[number]], hover)
        hover_targets.along(number, trial.start_step, end, rows[number], hover)
        if trial.origin:
            forks.add(
                number, [trial.start_step], [rows[number]], drawing.fork_hover(context, trial)
            )
        if (until := context.leading.get(number)) is not None:
            lineage.add(number, *_branch(trial, rows, min(until, end)))
            if until == math.inf:
                stars.add(number, [context.scored_step(trial)], [rows[number]], hover)
    panel = drawing.figure(
        [hover_targets, *branches.values(), lineage, *ends.values(), forks, stars, undrawn],
        xaxis=drawing.axis_layout(view.unit, showgrid=False),
        yaxis={"visible": False, "range": [last + 1, -1]},
        shapes=drawing.step_marks(context),
        height=round(90 + _PIXELS_TO_A_ROW * (last + 2)),
    )
    panel["data"] += [_labels_beside(context, rows, beside), _labels_above(context, rows, above)]
    panel["data"] = [trace for trace in panel["data"] if trace["x"]]
    return Chart([panel], drawing.thinning_note(context, len(drawn), len(view.trials)))


def _families(context: ReportContext) -> set[int]:
    """Choose as many trials to draw as fit, each with all of its ancestors."""
    drawn = set(context.leading)
    for number in context.by_drawing_priority(context.view.trials, _MOST_ROWS):
        if len(drawn) >= _MOST_ROWS:
            break
        drawn.update(
            each.number for each in lookup.lineage(context.view, context.view.trials[number])
        )
    return drawn


def _rows(
    context: ReportContext, drawn: set[int], above: set[int], beside: set[int]
) -> dict[int, float]:
    """Give each drawn trial a row. The others go between rows, in case one is selected."""
    rows: dict[int, float] = {}
    row = 0.0
    for number in _depth_first(context):
        if number in drawn:
            plain = 1 if beside else _UNLABELLED_ROW
            row = round(row + (_ROW_UNDER_A_LABEL if number in above else plain), 2)
        rows[number] = row if number in drawn else row + _UNLABELLED_ROW / 2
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


def _labels_beside(context: ReportContext, rows: dict[int, float], numbers: set[int]) -> Json:
    places = {n: (context.reached(context.view.trials[n]), rows[n]) for n in sorted(numbers)}
    return _labels("labels", places, "    {}", "middle right")


def _labels_above(context: ReportContext, rows: dict[int, float], numbers: set[int]) -> Json:
    """Label each trial of a lineage on the stretch that belongs to the lineage."""
    places = {}
    for trial in map(context.view.trials.__getitem__, sorted(numbers)):
        end = min(context.leading[trial.number], context.reached(trial))
        places[trial.number] = ((trial.start_step + end) / 2, rows[trial.number] - 0.65)
    return _labels("lineage-labels", places, "<b>{}</b>", "middle center")


def _labels(uid: str, places: Mapping[int, tuple[float, float]], form: str, side: str) -> Json:
    return {
        "type": "scatter",
        "uid": uid,
        "mode": "text",
        "x": [x for x, _ in places.values()],
        "y": [y for _, y in places.values()],
        "text": list(map(form.format, places)),
        "textposition": side,
        "textfont": {"size": 10},
        "cliponaxis": False,
        "hoverinfo": "skip",
        "showlegend": False,
    }
