"""The best value, against the steps that the whole study had spent."""

from collections.abc import Sequence

from forktune.core.errors import NoResultError
from forktune.core.wording import printable, show
from forktune.report import drawing
from forktune.report.axes import ValueAxis, value_name
from forktune.report.context import ReportContext, evenly_spaced
from forktune.report.drawing import FORK, WINNER, Chart, Json, Style
from forktune.results.chronicle import Record
from forktune.results.comparison import Progress
from forktune.results.text import plural

_MOST_MARKERS = 1_000
_MOST_RECORDS = 500


def progress(context: ReportContext, objective_index: int) -> Chart:
    view = context.view
    made = Progress.of(view, context.chronicle, objective_index)
    endings, finals, reports, end = made.endings, made.results, made.reports, made.end
    if not endings and not reports:
        raise NoResultError("No trial has a value yet, so there is no progress to show.")
    drawn = context.sample((view.trials[each.trial] for each in endings), _MOST_MARKERS)
    marks = drawing.scatter(context, ((r.trial, r.spent, r.value) for r in endings), drawn)
    axis = ValueAxis.of(
        value_name(context, objective_index),
        view.directions[objective_index],
        [each.value for each in (*endings, *reports)],
        keep=[each.value for each in finals],
    )
    x_axis = drawing.axis_layout(f"{plural(view.unit)} spent", rangemode="tozero")
    panel = drawing.figure(marks, xaxis=x_axis, yaxis=axis.layout())
    if reports:
        look = FORK._replace(glyph="┅")
        panel["data"].append(staircase("best report", look, reports, end, width=1.6, dash="dot"))
    if finals:
        look = WINNER._replace(glyph="━")
        panel["data"].append(staircase(made.results_name, look, finals, end, width=2.6))
    return Chart([panel], drawing.thinning_note(context, len(drawn), len(endings)) + axis.notes())


def staircase(
    name: str, look: Style, found: Sequence[Record], end: Record, x: str = "spent", **line: object
) -> Json:
    """Return a line through the records, against their field `x`, that goes on to the `end`."""
    last = end._replace(trial=found[-1].trial, value=found[-1].value)
    drawn, label = [*evenly_spaced(found, _MOST_RECORDS), last], drawing.escaped(name)
    return drawing.legend_entry(printable(name), look) | {
        "type": "scatter",
        "uid": name.replace(" ", "-"),
        "mode": "lines",
        "x": [getattr(each, x) for each in drawn],
        "y": [each.value for each in drawn],
        "hovertext": [f"{label}: {show(each.value)}, by trial {each.trial}" for each in drawn],
        "hoverinfo": "text",
        "line": {"color": look.colour, "shape": "hv"} | line,
    }
