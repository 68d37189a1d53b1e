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
from forktune.report.drawing import INFEASIBLE, STATE_STYLES, WINNER, Chart, Json, Layer, Style
from forktune.report.shortening import told_apart
from forktune.results.text import short

_MOST_LINES = 300
_MOST_CONSTRAINTS = 4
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
    limits = {name: _limit_axis(context, name, ranked) for name in context.view.constraint_names}
    limits = dict(list(limits.items())[:_MOST_CONSTRAINTS])
    xs = range(len(params) + len(values) + len(limits))
    drawn = context.sample(ranked, _MOST_LINES)
    others = _lines("others", STATE_STYLES[TrialState.PRUNED]._replace(glyph="┈"), 0.5, 1, "dot")
    best = _lines("best fifth", STATE_STYLES[TrialState.COMPLETE]._replace(glyph="―"), 0.7, 1.5)
    infeasible = _lines("infeasible", INFEASIBLE._replace(glyph="╍"), 0.55, 1, "dash")
    broken = {trial.number for trial in ranked if not context.is_feasible(trial)}
    feasible = [trial.number for trial in ranked if trial.number not in broken]
    fifth = set(feasible[: math.ceil(len(feasible) / 5)])
    width = 3.2 if len(context.leaders) < 4 else 2
    leaders = _lines(context.leaders_name, WINNER._replace(glyph="━"), 1, width)
    undrawn, leading = drawing.undrawn("lines"), {trial.number for trial in context.leaders}
    for trial in ranked:
        met = context.result(trial).constraints
        margins = (_limit_share(axis, met.get(name, math.nan)) for name, axis in limits.items())
        ys = [y and round(y, 4) for y in (*_shares(context, trial, params, values), *margins)]
        if trial.number in drawn:
            layer = (
                infeasible if trial.number in broken else best if trial.number in fifth else others
            )
            layer = leaders if trial.number in leading else layer
            layer.add(trial.number, xs, ys, drawing.trial_hover(context, trial))
        else:
            undrawn.add(trial.number, xs, ys)
    unset = [any(axis.name not in trial.params for trial in ranked) for axis in params]
    titles = [*names, *(axis.title.partition(" (")[0] for axis in values)]
    titles += [f"{name} (≤ 0)" for name in limits]
    labels = told_apart(titles, _LONGEST_NAME)
    ticks = {
        "tickvals": list(xs),
        "ticktext": [_wrapped(labels[t]) for t in titles],
        "tickangle": 0,
    }
    line = {"color": drawing.FORK.colour, "width": 1}
    panel = drawing.figure(
        [infeasible, others, best, leaders, undrawn],
        xaxis=ticks | {"range": [-0.3, len(xs) - 0.7], "showgrid": False, "showline": False},
        yaxis={"visible": False, "range": [-0.09 + _UNSET * any(unset), 1.09]},
        shapes=[{"type": "line", "x0": x, "x1": x, "y0": 0, "y1": 1, "line": line} for x in xs],
        annotations=[*_ticks(params, values, unset), *_limit_ticks(limits, len(xs) - len(limits))],
        meta={"least_width": _WIDTH_OF_AN_AXIS * len(xs), "brushed": True},
    )
    return Chart([panel], drawing.thinning_note(context, len(drawn), len(ranked)))


def _wrapped(name: str) -> str:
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
        labels = told_apart(map(short, param.ticks()), 18)
        yield from (_tick(x, param.share(value), labels[short(value)]) for value in param.ticks())
        if unset[x]:
            yield _tick(x, _UNSET, "not set")
    for x, axis in enumerate(values, len(params)):
        yield _tick(x, axis.share(axis.best), short(axis.best))
        if axis.worst != axis.best:
            yield _tick(
                x, axis.share(axis.worst), short(axis.worst) + " or worse" * bool(axis.beyond)
            )


def _limit_axis(context: ReportContext, name: str, trials: Sequence[TrialView]) -> ParamAxis:
    """Return the axis of a constraint, which always takes in 0."""
    values = (context.result(trial).constraints.get(name, 0.0) for trial in trials)
    finite = [0.0, *filter(math.isfinite, values)]
    return ParamAxis(name, min(finite), max(finite))


def _limit_share(axis: ParamAxis, value: float) -> float | None:
    return None if math.isnan(value) else axis.share(min(max(value, axis.low), axis.high))


def _limit_ticks(limits: dict[str, ParamAxis], first: int) -> Iterator[Json]:
    for x, axis in enumerate(limits.values(), first):
        zero = axis.share(0.0)
        yield _tick(x, zero, "0") | ({"yshift": 0} if 0 < zero < 1 else {})
        yield from (_tick(x, axis.share(end), short(end)) for end in axis.ticks() if end)


def _tick(x: int, y: float, text: str) -> Json:
    shift = 11 if y > 0 else -11
    label = {"text": drawing.escaped(text), "font": {"size": 11}}
    return label | {"x": x, "y": y, "yshift": shift, "showarrow": False}
