"""The Pareto front, for each pair of objectives."""

import math
from itertools import combinations

from forktune.core.errors import NoResultError
from forktune.report import drawing
from forktune.report.axes import ValueAxis, score_axis
from forktune.report.context import ReportContext
from forktune.report.drawing import WINNER, Chart, Json

_MOST_MARKERS = 1_000
MOST_OBJECTIVES = 5


def pareto(context: ReportContext) -> Chart:
    if not context.several:
        raise NoResultError("The study has one objective, so it has no Pareto front.")
    if not context.scores:
        raise NoResultError("No trial has a value yet, so there is no Pareto front.")
    objectives = len(context.view.directions)
    axes = [score_axis(context, index) for index in range(min(objectives, MOST_OBJECTIVES))]
    drawn = context.sample(
        (context.view.trials[number] for number in context.scores), _MOST_MARKERS
    )
    drawn |= set(context.view.leaders)
    panels = [_panel(context, axes, pair, drawn) for pair in combinations(range(len(axes)), 2)]
    notes = drawing.thinning_note(context, len(drawn), len(context.scores))
    notes += [
        f"Objective {index}: {note}" for index, axis in enumerate(axes) for note in axis.notes()
    ]
    more = f"The first {len(axes)} of {objectives} objectives are drawn."
    return Chart(panels, notes + [more] * (objectives > len(axes)))


def _panel(
    context: ReportContext, axes: list[ValueAxis], pair: tuple[int, int], drawn: set[int]
) -> Json:
    points = ((number, score[pair[0]], score[pair[1]]) for number, score in context.scores.items())
    stars = drawing.markers("Pareto front", WINNER, 12)
    layers = drawing.scatter(context, (p for p in points if math.isfinite(p[1])), drawn, stars)
    x_axis, y_axis = (axes[index].layout() for index in pair)
    panel = drawing.figure(layers, xaxis=x_axis, yaxis=y_axis)
    if len(axes) == 2:
        panel["data"].insert(0, _frontier(context))
    return panel


def _frontier(context: ReportContext) -> Json:
    """The edge of what the front beats."""
    scores = (context.scores[number] for number in context.view.leaders)
    finite = (score for score in scores if all(map(math.isfinite, score)))
    best_first = sorted(finite, reverse=context.view.directions[0] == "maximize")
    return {
        "type": "scatter",
        "uid": "frontier",
        "mode": "lines",
        "x": [x for x, _ in best_first],
        "y": [y for _, y in best_first],
        "line": {"color": WINNER.colour, "width": 1.4, "shape": "hv"},
        "legendgroup": "Pareto front",
        "showlegend": False,
        "hoverinfo": "skip",
    }
