"""A study with sizes: how the best values move, and the trials at each size that show it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from forktune.core.errors import InvalidArgumentError, NoResultError
from forktune.core.records import TrialView
from forktune.core.sizes import Size, distinct, show_size, size_key, volume
from forktune.core.view import StudyView
from forktune.report import drawing
from forktune.report.axes import ParamAxis, score_axis
from forktune.report.context import ReportContext
from forktune.report.drawing import WINNER, Chart, Json, Layer, Style
from forktune.results.facts import latest_space
from forktune.samplers.models.encoding import is_number
from forktune.sizes.axes import Number, axis_of
from forktune.sizes.extrapolation import Optimum, extrapolate
from forktune.sizes.forecast import Forecast, brief

_MOST_MARKERS = 600
# From the smallest size to the largest. Each shows on white and on black.
_COLOURS = ("#b5a642", "#5fae5a", "#12a383", "#2b9bc0", "#3884dc", "#7a6fe0", "#b055c8")
_SHAPES = (("circle", "●"), ("square", "■"), ("diamond", "◆"), ("triangle-up", "▲"))
_PATH = Style("#3884dc", "circle", "●")


class Outlook(NamedTuple):
    forecast: Forecast
    # Each size that was trained, the smallest first, with each number's optimum there.
    path: list[tuple[Size, dict[str, Optimum]]]


class _Kept:
    """The outlook, until another trial ends. A live page asks for it again and again."""

    outlook: Outlook | None = None

    def update(self, study: StudyView, trial: TrialView) -> None:
        if trial.state.finished:
            self.outlook = None


def outlook_of(view: StudyView) -> Outlook:
    kept = view.index((_Kept, size_key(view.settings.target or {})), _Kept)
    if kept.outlook is None:
        try:
            found = extrapolate(view)
        except InvalidArgumentError as error:
            raise NoResultError(str(error)) from None
        forecast = found.forecast()
        kept.outlook = Outlook(forecast, [(found.sizes[i], found.optima(i)) for i in found.trained])
    return kept.outlook


def paths(context: ReportContext, names: Sequence[str]) -> Chart:
    """Each number's best value against the size, with the forecast at the target."""
    try:
        forecast, path = outlook_of(context.view)
    except NoResultError as error:
        return Chart([], [str(error)])
    panels = [_path(context, name, forecast, path) for name in names if name in forecast.intervals]
    return Chart(panels, list(forecast.notes))


def _path(
    context: ReportContext,
    name: str,
    forecast: Forecast,
    path: list[tuple[Size, dict[str, Optimum]]],
) -> Json:
    aim = Optimum(forecast.params[name], *forecast.intervals[name])
    places = [_place(size) for size, _ in path]
    end, (_, nearest) = _place(forecast.size), path[-1]
    last = nearest[name]
    tint = drawing.tint(WINNER.colour, 0.16)
    band = drawing.lines("band", tint, 0, fill="toself", fillcolor=tint, hoverinfo="skip")
    band.add(None, [places[-1], end, end, places[-1]], [last.low, aim.low, aim.high, last.high])
    onward = drawing.lines("onward", WINNER.colour, 1.6, "dot", hoverinfo="skip")
    onward.add(None, [places[-1], end], [last.best, aim.best])
    bars = drawing.lines("intervals", _PATH.colour, 1.2, hoverinfo="skip")
    marks, star = drawing.markers("best at a size", _PATH), drawing.markers("forecast", WINNER, 14)
    for place, (size, optima) in zip(places, path, strict=True):
        bars.add(None, [place, place], [optima[name].low, optima[name].high])
        marks.add(None, [place], [optima[name].best], _hover(name, size, optima[name]))
    star.add(None, [end], [aim.best], _hover(name, forecast.size, aim))
    ends = [value for each in (aim, *(optima[name] for _, optima in path)) for value in each]
    log = _is_log(context, name) and min(ends) > 0
    x_axis = ParamAxis(
        " \N{MULTIPLICATION SIGN} ".join(forecast.size),
        min(*places, end),
        max(*places, end),
        log=True,
    )
    y_axis = ParamAxis(name, min(ends), max(ends), log).layout()
    layers = (band, onward, bars, marks, star)
    return drawing.figure(
        layers, xaxis=x_axis.layout() | {"tickformat": "~s"}, yaxis=y_axis, height=250
    )


def by_size(context: ReportContext, names: Sequence[str]) -> Chart:
    """The value against each parameter, with a colour for each size."""
    trials = [context.view.trials[number] for number in context.scores]
    if not names or not trials:
        raise NoResultError("It takes a parameter, and a trial with a value.")
    axis, drawn = score_axis(context, 0), context.sample(trials, _MOST_MARKERS)
    sizes = distinct(trial.size for trial in trials)
    y_axis = axis.layout() | drawing.axis_layout(axis.title.partition(" (")[0])
    panels = []
    for name in names:
        param, rest = _axis(context, name), drawing.undrawn("markers")
        layers = {size_key(size): _marks(size, i, len(sizes)) for i, size in enumerate(sizes)}
        for trial in (each for each in trials if name in each.params):
            aside = (trial.number * 0.618 % 1 - 0.5) * 0.4 if param.choices else 0
            point = ([param.place(trial.params[name]) + aside], [context.scores[trial.number][0]])
            if trial.number in drawn:
                where = drawing.escaped(show_size(trial.size))
                hover = f"{drawing.trial_hover(context, trial)}<br>{where}"
                layers[size_key(trial.size)].add(trial.number, *point, hover)
            else:
                rest.add(trial.number, *point)
        layout = {"xaxis": param.layout(), "yaxis": y_axis, "height": 280}
        panels.append(drawing.figure([*layers.values(), rest], **layout))
    return Chart(panels, drawing.thinning_note(context, len(drawn), len(trials)) + axis.notes())


def _marks(size: Size, place: int, count: int) -> Layer:
    colour = _COLOURS[round(place * (len(_COLOURS) - 1) / max(count - 1, 1))]
    look = Style(colour, *_SHAPES[place % len(_SHAPES)])
    marker = {"color": colour, "symbol": look.symbol, "size": 7, "opacity": 0.9}
    entry = drawing.legend_entry(show_size(size), look)
    return Layer(f"size-{place}-marks", "markers", marker=marker, **entry)


def _axis(context: ReportContext, name: str) -> ParamAxis:
    """Return the parameter's axis. Imported numbers have no space, and are numbers even so."""
    trials = [trial for trial in context.view.trials if name in trial.params]
    values: list[Any] = [trial.params[name] for trial in trials]
    if any(name in t.spaces for t in trials) or not all(map(is_number, values)):
        return ParamAxis.of(context, name)
    return ParamAxis(name, min(values), max(values), _is_log(context, name))


def _is_log(context: ReportContext, name: str) -> bool:
    trials = [trial for trial in context.view.trials if name in trial.params]
    axis = axis_of(name, latest_space(trials, name), [trial.params[name] for trial in trials])
    return isinstance(axis, Number) and axis.log


def _place(size: Size) -> float:
    return drawing.rounded(math.exp(volume(size)))


def _hover(name: str, size: Size, optimum: Optimum) -> str:
    best, low, high = map(brief, optimum)
    rows = (show_size(size), f"{name} = {best} ({low} to {high})")
    return "<br>".join(map(drawing.escaped, rows))
