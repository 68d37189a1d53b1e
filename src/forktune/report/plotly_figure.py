"""A chart as one Plotly figure, for use away from the page."""

import math

from plotly.graph_objects import Figure
from plotly.subplots import make_subplots

from forktune.report.drawing import Chart, Json

_COLUMNS = 3
_ROOM_FOR_KEY_AND_NOTES = 90


def as_figure(chart: Chart) -> Figure:
    first, *more = chart.panels
    figure = _grid(chart.panels) if more else Figure(_visible(first), first["layout"])
    figure.update_layout(
        template="plotly_white",
        hovermode="closest",
        height=(figure.layout.height or 380) + _ROOM_FOR_KEY_AND_NOTES,
        margin={"t": 30 + 18 * len(chart.notes), "l": 60, "r": 40, "b": 50},
        title={"text": "<br>".join(chart.notes), "font": {"size": 12}, "x": 0.01},
    )
    axis = {"zeroline": False, "exponentformat": "e"}
    return figure.update_xaxes(axis).update_yaxes(axis, ticklabelstandoff=4, title_standoff=6)


def _grid(panels: list[Json]) -> Figure:
    columns = min(len(panels), _COLUMNS)
    rows = math.ceil(len(panels) / columns)
    gaps = {"horizontal_spacing": 0.36 / columns, "vertical_spacing": 0.28 / rows}
    figure = make_subplots(rows, columns, **gaps)
    in_legend: set[str] = set()
    for place, panel in enumerate(panels):
        row, column = (index + 1 for index in divmod(place, columns))
        for trace in _visible(panel):
            name = trace.get("name", "")
            once = {"showlegend": trace["showlegend"] and name not in in_legend, "uid": None}
            figure.add_trace(trace | once, row, column)
            in_legend.add(name)
        figure.update_xaxes(panel["layout"]["xaxis"], row=row, col=column)
        figure.update_yaxes(panel["layout"]["yaxis"], row=row, col=column)
    return figure.update_layout(height=290 * rows)


def _visible(panel: Json) -> list[Json]:
    return [trace for trace in panel["data"] if trace.get("visible", True)]
