"""Plotly figures as plain dicts, which the page and `forktune.plots` both draw.

Each point carries its trial's number as `customdata`. That is all that the page needs to select a
trial in every view.
"""

import math
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from forktune.core.records import TrialView
from forktune.core.states import TrialState
from forktune.core.wording import printable, show_values
from forktune.report.context import ReportContext
from forktune.report.shortening import told_apart

Json: TypeAlias = dict[str, Any]


class Style(NamedTuple):
    """A colour that shows on white and on black, and a shape for colour-blind readers."""

    colour: str
    symbol: str
    glyph: str
    pattern: str = ""


# By the words that `ReportContext.state_of` gives.
STATE_STYLES: dict[str, Style] = {
    TrialState.PRUNED: Style("#8b95a5", "x", "✖", "/"),
    TrialState.PAUSED: Style("#a274dd", "square", "■", "."),
    TrialState.WAITING: Style("#a59433", "circle-open", "○", "-"),
    TrialState.FAILED: Style("#e0445c", "triangle-down", "▼", "x"),
    TrialState.COMPLETE: Style("#3884dc", "circle", "●"),
    TrialState.RUNNING: Style("#12a383", "triangle-right", "▶", "|"),
    "interrupted": Style("#c9568f", "hourglass", "⧗", "+"),
}
INFEASIBLE = Style("#b5651d", "circle-x-open", "⊗")
WINNER = Style("#ef8200", "star", "★")
FORK = Style("#748095", "diamond-open", "◇")
FAINT = "rgba(139,149,165,0.55)"

# Plotly reads tags in any text, %{…} in a hover's template, and $…$ in a notebook.
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "%": "&#37;", "$": "&#36;"})
_PARAMS_ON_HOVER = 8


@dataclass
class Chart:
    """One figure, or one for each parameter, with the notes that are printed beside it."""

    panels: list[Json]
    notes: list[str] = field(default_factory=list)


class Layer:
    """The marks of many trials in one trace, which draws far faster than a trace for each."""

    def __init__(self, uid: str, mode: str, **style: Any) -> None:
        self._style = {"type": "scatter", "uid": uid, "mode": mode, "showlegend": False} | style
        self._breaks = mode != "markers"
        self._x: list[float | None] = []
        self._y: list[float | None] = []
        self._trials: list[int | None] = []
        self._texts: list[str] = []

    def add(
        self, trial: int | None, xs: Sequence[float], ys: Sequence[float | None], hover: str = ""
    ) -> None:
        gap = [None] * self._breaks
        self._x += [*xs, *gap]
        self._y += [*(y if y is not None and math.isfinite(y) else None for y in ys), *gap]
        self._trials += [trial] * len(xs) + gap
        if hover:
            self._texts += [hover] * (len(xs) + len(gap))

    def trace(self) -> Json:
        hover = {"hovertext": self._texts, "hoverinfo": "text"} if self._texts else {}
        return {"x": self._x, "y": self._y, "customdata": self._trials} | hover | self._style


class HoverTargets(Layer):
    """Invisible points along level lines, since Plotly lets the mouse pick only points."""

    def __init__(self, spacing: float) -> None:
        super().__init__("grips", "lines", line={"width": 0})
        self._spacing = spacing or 1

    def along(self, trial: int, start: int, end: int, y: float, hover: str) -> None:
        parts = max(round((end - start) / self._spacing), 1)
        xs = [rounded(start + (end - start) * (part + 0.5) / parts) for part in range(parts)]
        if end > start:
            self.add(trial, xs, [y] * parts, hover)


def markers(name: str, look: Style, size: int = 7, **style: Any) -> Layer:
    marker = {"color": look.colour, "symbol": look.symbol, "size": size, "opacity": 0.9}
    if look.symbol.endswith("open"):
        marker["line"] = {"width": 1.5}
    elif look.symbol.startswith("triangle"):
        marker["size"] = size + 3
    return Layer(
        f"{look.symbol}-marks", "markers", marker=marker, **legend_entry(name, look), **style
    )


def lines(uid: str, colour: str, width: float, dash: str = "solid", **style: Any) -> Layer:
    return Layer(uid, "lines", line={"color": colour, "width": width, "dash": dash}, **style)


def undrawn(mode: str) -> Layer:
    """Return a hidden layer for the trials left out. The page shows one when it is selected."""
    return Layer(f"undrawn-{mode}", mode, visible=False)


def legend_entry(name: str, look: Style) -> Json:
    """Return a legend entry, which also hides the traces whose `legendgroup` is `name`."""
    key = {"glyph": look.glyph, "colour": look.colour}
    return {"name": name, "legendgroup": name, "showlegend": True, "meta": key}


def state_markers() -> dict[str, Layer]:
    """Return a layer for each word that `mark_of` gives."""
    looks = {str(state): look for state, look in STATE_STYLES.items()} | {"infeasible": INFEASIBLE}
    return {name: markers(name, look) for name, look in looks.items()}


def mark_of(context: ReportContext, trial: TrialView) -> str:
    """An infeasible trial stands apart, or it would seem to beat the winner."""
    return (
        context.state_of(trial) if context.is_feasible(trial) or not trial.counts else "infeasible"
    )


def scatter(
    context: ReportContext,
    points: Iterable[tuple[int, float, float]],
    drawn: Container[int],
    stars: Layer | None = None,
) -> list[Layer]:
    """Return a mark for each (trial, x, y): by its state, or among `stars` if it is a leader."""
    marks, rest = state_markers(), undrawn("markers")
    leaders = {trial.number for trial in context.leaders}
    for number, x, y in points:
        if number in drawn:
            trial = context.view.trials[number]
            layer = stars if stars and number in leaders else marks[mark_of(context, trial)]
            layer.add(number, [x], [y], trial_hover(context, trial))
        else:
            rest.add(number, [rounded(x)], [rounded(y)])
    return [*marks.values(), *filter(None, [stars]), rest]


def figure(layers: Iterable[Layer], **layout: Any) -> Json:
    traces = (layer.trace() for layer in layers)
    return {"data": [trace for trace in traces if trace["x"]], "layout": layout}


def escaped(text: str, most: int = 80) -> str:
    """Escape and shorten a user's text, so that Plotly shows it as it is."""
    if not text.isprintable():
        text = printable(text)
    return (text if len(text) <= most else f"{text[: most - 1]}…").translate(_ENTITIES)


def axis_layout(title: str, **more: Any) -> Json:
    return {"title": {"text": escaped(title)}} | more


def tint(colour: str, opacity: float) -> str:
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},{opacity:.2f})"


def rounded(value: float) -> float:
    """Round to seven digits, to keep a page of ten thousand trials small enough to mail."""
    return float(f"{value:.7g}")


def setting_text(context: ReportContext, name: str, value: object) -> str:
    return " = ".join(map(escaped, context.setting(name, value)))


def tick_labels(texts: Sequence[str], most: int) -> list[str]:
    labels = told_apart(texts, most)
    return [escaped(labels[text]) for text in texts]


def trial_hover(context: ReportContext, trial: TrialView) -> str:
    score = context.scores.get(trial.number)
    head = f"<b>Trial {trial.number}</b>, {context.state_of(trial)}"
    head += "" if context.is_feasible(trial) else ", infeasible"
    if score:
        head += f": {show_values(score)}"
        if (step := context.view.scored_step(trial)) not in (None, context.reached(trial)):
            head += f" at {escaped(context.view.unit)} {step}"
    params = list(trial.params.items())[:_PARAMS_ON_HOVER]
    rows = (setting_text(context, name, value) for name, value in params)
    return "<br>".join([head, *rows])


def fork_hover(context: ReportContext, child: TrialView) -> str:
    assert child.origin is not None
    donor, step = context.view.trials[child.origin.parent], child.origin.parent_step
    where = f"{escaped(context.view.unit)} {step}"
    changes = [
        "{}: {} → {}".format(
            *map(
                escaped,
                (*context.setting(name, donor.params[name]), context.setting(name, value)[1]),
            )
        )
        for name, value in child.origin.mutation.items()
    ]
    head = f"<b>Trial {child.number}</b>, forked from {donor.number} at {where}"
    return "<br>".join([head, *(changes[:_PARAMS_ON_HOVER] or ["no parameter changed"])])


def step_marks(context: ReportContext) -> list[Json]:
    """Return a dotted line for each rung or boundary."""
    line = {"color": FAINT, "width": 1, "dash": "dot"}
    shape = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "line": line, "layer": "below"}
    return [shape | {"x0": step, "x1": step} for step in context.marks]


def thinning_note(context: ReportContext, drawn: int, total: int) -> list[str]:
    if drawn == total:
        return []
    whole = f" The {context.lineages_name} is kept whole." if context.leaders else ""
    return [f"Thinned: {drawn:,} of {total:,} trials are drawn, the best among them.{whole}"]
