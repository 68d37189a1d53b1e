"""The family tree, along the step axis."""

import math
from collections.abc import Iterator

from forktune.core import results
from forktune.core.errors import NoResultError
from forktune.core.records import TrialView
from forktune.report import drawing
from forktune.report.drawing import FORK, LOOKS, WINNER, Chart, Json
from forktune.report.scene import Scene

_MOST_ROWS = 200
_MOST_LABELLED_ROWS = 72


def tree(scene: Scene) -> Chart:
    view = scene.view
    if not view.forks:
        raise NoResultError("No trial has been forked, so there is no family tree.")
    drawn = _families(scene)
    rows = _rows(scene, drawn)
    name = scene.lineages_name
    branches = {
        state: drawing.lines(
            f"{state}-lines", look.colour, 1.5, legendgroup=state.value, hoverinfo="skip"
        )
        for state, look in LOOKS.items()
    }
    lineage = drawing.lines("lineage", WINNER.colour, 3.5, legendgroup=name, hoverinfo="skip")
    ends, stars = drawing.state_markers(), drawing.markers(name, WINNER, 14)
    forks, undrawn = drawing.markers("fork", FORK), drawing.undrawn("lines")
    grips = drawing.Grips(scene.furthest / 24)
    for trial in view.trials:
        number, end = trial.number, scene.reached(trial)
        xs, ys = _branch(trial, rows, end)
        if number not in drawn:
            undrawn.add(number, xs, ys)
            continue
        branches[trial.state].add(number, xs, ys)
        hover = drawing.trial_hover(scene, trial)
        ends[trial.state].add(number, [end], [rows[number]], hover)
        grips.along(number, trial.start_step, end, rows[number], hover)
        if trial.origin:
            forks.add(number, [trial.start_step], [rows[number]], drawing.fork_hover(scene, trial))
        if (until := scene.leading.get(number)) is not None:
            lineage.add(number, *_branch(trial, rows, min(until, end)))
            if until == math.inf:
                stars.add(number, [end], [rows[number]], hover)
    panel = drawing.figure(
        [grips, *branches.values(), lineage, *ends.values(), forks, stars, undrawn],
        xaxis=drawing.titled(view.unit, showgrid=False),
        yaxis={"visible": False, "range": [len(drawn) + 0.5, -1.5]},
        shapes=drawing.step_marks(scene),
        height=min(140 + 9 * len(drawn), 800),
    )
    panel["data"].append(_labels(scene, rows, drawn))
    return Chart([panel], drawing.thinning_note(scene, len(drawn), len(view.trials)))


def _families(scene: Scene) -> set[int]:
    """As many trials as there is room for, once each has brought its ancestors."""
    drawn = set(scene.leading)
    for number in scene.in_order_of_interest(scene.view.trials, _MOST_ROWS):
        if len(drawn) >= _MOST_ROWS:
            break
        drawn.update(each.number for each in results.lineage(scene.view, scene.view.trials[number]))
    return drawn


def _rows(scene: Scene, drawn: set[int]) -> dict[int, float]:
    """A row for each that is drawn. The others go between the rows, should one be selected."""
    rows: dict[int, float] = {}
    row = -1
    for number in _depth_first(scene):
        row += number in drawn
        rows[number] = row if number in drawn else row + 0.5
    return rows


def _depth_first(scene: Scene) -> Iterator[int]:
    """The latest fork goes next to its donor, so that no branch crosses another."""
    trials = scene.view.trials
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


def _labels(scene: Scene, rows: dict[int, float], drawn: set[int]) -> Json:
    numbers = sorted(drawn if len(drawn) <= _MOST_LABELLED_ROWS else scene.leading)
    return {
        "type": "scatter",
        "uid": "labels",
        "mode": "text",
        "x": [scene.reached(scene.view.trials[number]) for number in numbers],
        "y": [rows[number] for number in numbers],
        "text": [f"    <b>{n}</b>" if n in scene.leading else f"    {n}" for n in numbers],
        "textposition": "middle right",
        "textfont": {"size": 10},
        "cliponaxis": False,
        "hoverinfo": "skip",
        "showlegend": False,
    }
