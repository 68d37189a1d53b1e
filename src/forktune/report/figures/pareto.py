"""The Pareto front, for each pair of objectives."""

import math
from itertools import combinations

from forktune.core.errors import NoResultError
from forktune.report import drawing
from forktune.report.axes import ValueAxis, score_axis
from forktune.report.drawing import WINNER, Chart, Json
from forktune.report.scene import Scene

_MOST_MARKERS = 1_000
MOST_OBJECTIVES = 5


def pareto(scene: Scene) -> Chart:
    if not scene.several:
        raise NoResultError("The study has one objective, so it has no Pareto front.")
    if not scene.scores:
        raise NoResultError("No trial has a value yet, so there is no Pareto front.")
    objectives = len(scene.view.directions)
    axes = [score_axis(scene, index) for index in range(min(objectives, MOST_OBJECTIVES))]
    drawn = scene.sample((scene.view.trials[number] for number in scene.scores), _MOST_MARKERS)
    drawn |= set(scene.view.leaders)
    panels = [_panel(scene, axes, pair, drawn) for pair in combinations(range(len(axes)), 2)]
    notes = drawing.thinning_note(scene, len(drawn), len(scene.scores))
    notes += [
        f"Objective {index}: {note}" for index, axis in enumerate(axes) for note in axis.notes()
    ]
    more = f"The first {len(axes)} of {objectives} objectives are drawn."
    return Chart(panels, notes + [more] * (objectives > len(axes)))


def _panel(scene: Scene, axes: list[ValueAxis], pair: tuple[int, int], drawn: set[int]) -> Json:
    marks, undrawn = drawing.state_markers(), drawing.undrawn("markers")
    stars, front = drawing.markers("Pareto front", WINNER, 12), set(scene.view.leaders)
    for number, score in scene.scores.items():
        trial, (x, y) = scene.view.trials[number], (score[index] for index in pair)
        if not math.isfinite(x):
            continue
        if number in drawn:
            layer = stars if number in front else marks[trial.state]
            layer.add(number, [x], [y], drawing.trial_hover(scene, trial))
        else:
            undrawn.add(number, [drawing.coarse(x)], [drawing.coarse(y)])
    x_axis, y_axis = (axes[index].layout() for index in pair)
    panel = drawing.figure([*marks.values(), stars, undrawn], xaxis=x_axis, yaxis=y_axis)
    if len(axes) == 2:
        panel["data"].insert(0, _frontier(scene))
    return panel


def _frontier(scene: Scene) -> Json:
    """The edge of what the front beats."""
    scores = (scene.scores[number] for number in scene.view.leaders)
    finite = (score for score in scores if all(map(math.isfinite, score)))
    best_first = sorted(finite, reverse=scene.view.directions[0] == "maximize")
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
