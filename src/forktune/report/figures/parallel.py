"""Parallel coordinates. They are drawn as plain lines, as Plotly's own cannot be clicked."""

import math
import re
from collections.abc import Iterator, Sequence

from forktune.core.errors import NoResultError
from forktune.core.records import TrialView
from forktune.core.states import TrialState
from forktune.report import drawing
from forktune.report.axes import ParamAxis, ValueAxis, score_axis
from forktune.report.context import ReportContext
from forktune.report.drawing import STATE_STYLES, WINNER, Chart, Json, Layer, Style
from forktune.ui.text import short

_MOST_LINES = 300
# Where a trial passes the axis of a parameter that it does not have.
_UNSET = -0.14
_WIDTH_OF_AN_AXIS = 96
_LINE_OF_A_NAME, _LONGEST_NAME = 13, 78


def parallel(context: ReportContext, names: Sequence[str], objective_index: int) -> Chart:
    ranked = context.ranked(objective_index)
    if not names or len(ranked) < 2:
        raise NoResultError("Parallel coordinates take a parameter, and two trials with a value.")
    params = [ParamAxis.of(context, name) for name in names]
    values = [score_axis(context, index) for index in range(len(context.view.directions))]
    xs = range(len(params) + len(values))
    drawn = context.sample(ranked, _MOST_LINES)
    others = _lines("others", STATE_STYLES[TrialState.PRUNED]._replace(glyph="┈"), 0.5, 1, "dot")
    best = _lines("best fifth", STATE_STYLES[TrialState.COMPLETE]._replace(glyph="―"), 0.7, 1.5)
    width = 3.2 if len(context.leaders) < 4 else 2
    leaders = _lines(context.leaders_name, WINNER._replace(glyph="━"), 1, width)
    undrawn, leading = drawing.undrawn("lines"), {trial.number for trial in context.leaders}
    for place, trial in enumerate(ranked):
        ys = [y and round(y, 4) for y in _shares(context, trial, params, values)]
        if trial.number in drawn:
            layer = best if place < len(ranked) / 5 else others
            layer = leaders if trial.number in leading else layer
            layer.add(trial.number, xs, ys, drawing.trial_hover(context, trial))
        else:
            undrawn.add(trial.number, xs, ys)
    unset = [any(axis.name not in trial.params for trial in ranked) for axis in params]
    titles = [*names, *(axis.title.partition(" (")[0] for axis in values)]
    ticks = {"tickvals": list(xs), "ticktext": list(map(_wrapped, titles)), "tickangle": 0}
    line = {"color": drawing.FORK.colour, "width": 1}
    panel = drawing.figure(
        [others, best, leaders, undrawn],
        xaxis=ticks | {"range": [-0.3, len(xs) - 0.7], "showgrid": False, "showline": False},
        yaxis={"visible": False, "range": [-0.09 + _UNSET * any(unset), 1.09]},
        shapes=[{"type": "line", "x0": x, "x1": x, "y0": 0, "y1": 1, "line": line} for x in xs],
        annotations=list(_ticks(params, values, unset)),
        meta={"least_width": _WIDTH_OF_AN_AXIS * len(xs), "brushed": True},
    )
    return Chart([panel], drawing.thinning_note(context, len(drawn), len(ranked)))


def _wrapped(name: str) -> str:
    """Break a name into lines. Long ones tend to differ at their ends, so those are kept."""
    if len(name) > _LONGEST_NAME:
        name = f"{name[: _LONGEST_NAME // 3]}…{name[-2 * _LONGEST_NAME // 3 :]}"
    size = _LINE_OF_A_NAME
    lines = re.findall(rf".{{1,{size}}}\Z|.{{1,{size - 1}}}[\W_]|.{{{size}}}", name, re.DOTALL)
    return "<br>".join(map(drawing.escaped, lines))


def _lines(name: str, look: Style, opacity: float, width: float, dash: str = "solid") -> Layer:
    colour = drawing.tint(look.colour, opacity)
    return drawing.lines(
        f"{look.symbol}-lines", colour, width, dash, **drawing.legend_entry(name, look)
    )


def _shares(
    context: ReportContext,
    trial: TrialView,
    params: Sequence[ParamAxis],
    values: Sequence[ValueAxis],
) -> Iterator[float | None]:
    for param in params:
        yield param.share(trial.params[param.name]) if param.name in trial.params else _UNSET
    for axis, value in zip(values, context.scores[trial.number], strict=True):
        yield None if math.isnan(value) else axis.share(value)


def _ticks(
    params: Sequence[ParamAxis], values: Sequence[ValueAxis], unset: Sequence[bool]
) -> Iterator[Json]:
    for x, param in enumerate(params):
        yield from (_tick(x, param.share(value), short(value)) for value in param.ticks())
        if unset[x]:
            yield _tick(x, _UNSET, "not set")
    for x, axis in enumerate(values, len(params)):
        yield _tick(x, axis.share(axis.best), short(axis.best))
        if axis.worst != axis.best:
            yield _tick(
                x, axis.share(axis.worst), short(axis.worst) + " or worse" * bool(axis.beyond)
            )


def _tick(x: int, y: float, text: str) -> Json:
    shift = 11 if y > 0 else -11
    label = {"text": drawing.escaped(text, 20), "font": {"size": 11}}
    return label | {"x": x, "y": y, "yshift": shift, "showarrow": False}
