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
from forktune.report.drawing import FORK, WINNER, Chart, Json, Look
from forktune.report.scene import Scene, spread
from forktune.ui.text import plural

_MOST_MARKERS = 1_000
_MOST_RECORDS = 500


def progress(scene: Scene, objective_index: int) -> Chart:
    view, chronicle = scene.view, scene.chronicle
    endings = _endings(scene, objective_index)
    # The values of different instances do not compare.
    reports = chronicle.records[objective_index] if view.settings.ordered else []
    if not endings and not reports:
        raise NoResultError("No trial has a value yet, so there is no progress to show.")
    drawn = scene.sample((view.trials[each.trial] for each in endings), _MOST_MARKERS)
    marks, undrawn = drawing.state_markers(), drawing.undrawn("markers")
    for spent, number, value in endings:
        if number in drawn:
            trial = view.trials[number]
            marks[trial.state].add(number, [spent], [value], drawing.trial_hover(scene, trial))
        else:
            undrawn.add(number, [spent], [drawing.coarse(value)])
    finals = _improvements(scene, endings, objective_index)
    axis = ValueAxis.of(
        value_name(scene, objective_index),
        view.directions[objective_index],
        [each.value for each in (*endings, *reports)],
        keep=[each.value for each in finals],
    )
    x_axis = drawing.titled(f"{plural(view.unit)} spent", rangemode="tozero")
    panel = drawing.figure([*marks.values(), undrawn], xaxis=x_axis, yaxis=axis.layout())
    stairs: list[tuple[list[Record], str, Look, Json]] = [
        (reports, "best report", FORK._replace(glyph="┅"), {"width": 1.6, "dash": "dot"}),
        (finals, "best complete trial", WINNER._replace(glyph="━"), {"width": 2.6}),
    ]
    panel["data"] += [_staircase(scene, *stair) for stair in stairs if stair[0]]
    return Chart([panel], drawing.thinning_note(scene, len(drawn), len(endings)) + axis.notes())


def _endings(scene: Scene, objective_index: int) -> list[Record]:
    """The trials that have ended or are paused, in the order that they stopped."""
    going_on = (TrialState.RUNNING, TrialState.WAITING)
    return sorted(
        Record(spent, number, scene.scores[number][objective_index])
        for number, spent in scene.chronicle.stopped_at.items()
        if number in scene.scores and scene.view.trials[number].state not in going_on
    )


def _improvements(scene: Scene, endings: Sequence[Record], objective_index: int) -> list[Record]:
    direction = scene.view.directions[objective_index]
    best: list[Record] = []
    for each in endings:
        complete = scene.view.trials[each.trial].state is TrialState.COMPLETE
        if (
            complete
            and math.isfinite(each.value)
            and (not best or rank_key(each.value, direction) < rank_key(best[-1].value, direction))
        ):
            best.append(each)
    return best


def _staircase(scene: Scene, records: Sequence[Record], name: str, look: Look, line: Json) -> Json:
    records = [*spread(records, _MOST_RECORDS), records[-1]._replace(spent=scene.chronicle.spent)]
    return drawing.keyed(name, look) | {
        "type": "scatter",
        "uid": name.replace(" ", "-"),
        "mode": "lines",
        "x": [each.spent for each in records],
        "y": [each.value for each in records],
        "hovertext": [f"{name}: {show(each.value)}, by trial {each.trial}" for each in records],
        "hoverinfo": "text",
        "line": {"color": look.colour, "shape": "hv"} | line,
    }
