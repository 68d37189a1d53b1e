"""The best value, against the steps that the whole study had spent."""

import math
from collections.abc import Sequence

from forktune.analysis.chronicle import Record
from forktune.core.errors import NoResultError
from forktune.core.ranking import rank_key
from forktune.core.states import TrialState
from forktune.core.wording import show
from forktune.report import drawing
from forktune.report.axes import ValueAxis, value_name
from forktune.report.context import ReportContext, evenly_spaced
from forktune.report.drawing import FORK, WINNER, Chart, Json, Style
from forktune.ui.text import plural

_MOST_MARKERS = 1_000
_MOST_RECORDS = 500


def progress(context: ReportContext, objective_index: int) -> Chart:
    view, chronicle = context.view, context.chronicle
    endings = _endings(context, objective_index)
    # The values of different instances do not compare.
    reports = chronicle.records[objective_index] if view.settings.ordered else []
    if not endings and not reports:
        raise NoResultError("No trial has a value yet, so there is no progress to show.")
    drawn = context.sample((view.trials[each.trial] for each in endings), _MOST_MARKERS)
    marks, undrawn = drawing.state_markers(), drawing.undrawn("markers")
    for spent, number, value, _ in endings:
        if number in drawn:
            trial = view.trials[number]
            marks[drawing.mark_of(trial)].add(
                number, [spent], [value], drawing.trial_hover(context, trial)
            )
        else:
            undrawn.add(number, [spent], [drawing.rounded(value)])
    finals = _improvements(context, endings, objective_index)
    axis = ValueAxis.of(
        value_name(context, objective_index),
        view.directions[objective_index],
        [each.value for each in (*endings, *reports)],
        keep=[each.value for each in finals],
    )
    x_axis = drawing.axis_layout(f"{plural(view.unit)} spent", rangemode="tozero")
    panel = drawing.figure([*marks.values(), undrawn], xaxis=x_axis, yaxis=axis.layout())
    stairs: list[tuple[list[Record], str, Style, Json]] = [
        (reports, "best report", FORK._replace(glyph="┅"), {"width": 1.6, "dash": "dot"}),
        (finals, "best complete trial", WINNER._replace(glyph="━"), {"width": 2.6}),
    ]
    panel["data"] += [_staircase(context, *stair) for stair in stairs if stair[0]]
    return Chart([panel], drawing.thinning_note(context, len(drawn), len(endings)) + axis.notes())


def records(context: ReportContext) -> dict[str, list[Record]]:
    """Return each new best of the complete trials, and each of the reports."""
    reports = context.chronicle.records[0] if context.view.settings.ordered else []
    finals = _improvements(context, _endings(context, 0), 0)
    return {"best complete trial": finals, "best report": reports}


def _endings(context: ReportContext, objective_index: int) -> list[Record]:
    """Return the trials that have ended or are paused, in the order that they stopped."""
    going_on = (TrialState.RUNNING, TrialState.WAITING)
    return sorted(
        Record(spent, number, context.scores[number][objective_index], cost)
        for number, (spent, cost) in context.chronicle.stopped_at.items()
        if number in context.scores and context.view.trials[number].state not in going_on
    )


def _improvements(
    context: ReportContext, endings: Sequence[Record], objective_index: int
) -> list[Record]:
    direction = context.view.directions[objective_index]
    best: list[Record] = []
    for each in endings:
        trial = context.view.trials[each.trial]
        complete = trial.state is TrialState.COMPLETE and trial.feasible
        if (
            complete
            and math.isfinite(each.value)
            and (not best or rank_key(each.value, direction) < rank_key(best[-1].value, direction))
        ):
            best.append(each)
    return best


def _staircase(
    context: ReportContext, found: Sequence[Record], name: str, look: Style, line: Json
) -> Json:
    last = found[-1]._replace(spent=context.chronicle.spent)
    drawn = [*evenly_spaced(found, _MOST_RECORDS), last]
    return drawing.legend_entry(name, look) | {
        "type": "scatter",
        "uid": name.replace(" ", "-"),
        "mode": "lines",
        "x": [each.spent for each in drawn],
        "y": [each.value for each in drawn],
        "hovertext": [f"{name}: {show(each.value)}, by trial {each.trial}" for each in drawn],
        "hoverinfo": "text",
        "line": {"color": look.colour, "shape": "hv"} | line,
    }
