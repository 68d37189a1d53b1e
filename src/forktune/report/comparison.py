"""Several studies on one page: their best results against training, and how they differ."""

from collections.abc import Callable, Iterator, Sequence
from itertools import cycle
from typing import NamedTuple

from forktune.analysis.chronicle import Record
from forktune.analysis.facts import latest_space, names_in
from forktune.core.ranking import Direction
from forktune.core.wording import printable, show, show_values
from forktune.report import drawing
from forktune.report.axes import ValueAxis
from forktune.report.context import ReportContext, evenly_spaced
from forktune.report.drawing import Chart, Json, Style
from forktune.report.figures.progress import records
from forktune.report.markup import Html, tag
from forktune.report.views import View
from forktune.ui.text import plural

_COLOURS = ("#3884dc", "#ef8200", "#12a383", "#a274dd", "#e0445c", "#8b95a5", "#a59433")
_DASHES = (("solid", "━"), ("dash", "╍"), ("dot", "┅"))
_MOST_RECORDS = 500
_SETTINGS = ("unit", "horizon", "score", "seed", "replicates")


class Digest(NamedTuple):
    """What the comparison needs of one study, as plain values."""

    name: str
    directions: tuple[Direction, ...]
    unit: str
    cost_name: str
    end: Record
    records: dict[str, list[Record]]
    # For each of the three tables, its rows.
    tables: dict[str, dict[str, str]]

    @classmethod
    def of(cls, context: ReportContext) -> "Digest":
        view, settings = context.view, context.view.settings
        best = None if context.several else next(iter(context.leaders), None)
        cost_name = "cost" if view.has_stated_costs else "seconds"
        spaces = {name: latest_space(view.trials, name) for name in context.param_names}
        tables = {
            "Results": {
                "best value": show_values(context.scores[best.number]) if best else "none",
                "best trial": str(best.number) if best else "none",
                "trials": f"{len(view.trials):,}",
                "forks": f"{view.forks:,}",
                f"{plural(view.unit)} spent": f"{view.steps_spent:,}",
                cost_name: f"{view.cost_spent:,.6g}",
            },
            "The winners' last parameters": {k: show(v) for k, v in best.params.items()}
            if best
            else {},
            "Settings": {
                "scheduler": str(settings.scheduler),
                "sampler": str(settings.sampler),
                "direction": ", ".join(settings.directions),
                **{name: show(getattr(settings, name)) for name in _SETTINGS},
                **{f"params.{name}": str(space) for name, space in spaces.items() if space},
            },
        }
        end = Record(context.chronicle.spent, 0, 0, context.chronicle.cost)
        return cls(view.name, view.directions, view.unit, cost_name, end, records(context), tables)


def summary(digests: Sequence[Digest]) -> Html:
    note = tag("div.block.alarm", tag("p", fault)) if (fault := _fault(digests)) else None
    blocks = (_table(title, digests) for title in digests[0].tables)
    return tag("div.summary", note, tag("div.blocks", blocks))


def views(digests: Sequence[Digest]) -> Iterator[View]:
    if _fault(digests):
        return
    axes: dict[str, tuple[set[str], Callable[[Record], float]]] = {
        "steps": ({plural(each.unit) for each in digests}, lambda record: record.spent),
        "cost": ({each.cost_name for each in digests}, lambda record: record.cost),
    }
    for key, (names, x_of) in axes.items():
        name = " or ".join(sorted(names))
        caption = "Each line ends at what its study has spent."
        caption += " The studies count in different units." * (len(names) > 1)
        charts = {
            kind: _chart(digests, kind, name, x_of)
            for kind in digests[0].records
            if any(each.records[kind] for each in digests)
        }
        if charts:
            yield View(
                key, f"Best value against {printable(name)} spent", caption, charts, scalable=True
            )


def _fault(digests: Sequence[Digest]) -> str | None:
    if any(len(each.directions) > 1 for each in digests):
        return "A study with several objectives has no one best value, so nothing is plotted."
    if len({each.directions for each in digests}) > 1:
        return (
            "One study minimizes and another maximizes, so their values are not plotted together."
        )
    return None


def _table(title: str, digests: Sequence[Digest]) -> Html:
    tables = [each.tables[title] for each in digests]
    rows = []
    for name in names_in(tables):
        cells = [table.get(name, "") for table in tables]
        differs = len(set(cells)) > 1 and title != "Results"
        listed = (tag("td", cell, title=printable(cell)) for cell in cells)
        rows.append(tag("tr.differs" if differs else "tr", tag("th", name), listed))
    head = tag("thead", tag("tr", tag("td"), (tag("th", each.name) for each in digests)))
    table = tag("div.scroll", tag("table", head, tag("tbody", rows)), tabindex=0)
    return tag(
        "div.block.wide" if title == "Settings" else "div.block.answer", tag("h2", title), table
    )


def _chart(
    digests: Sequence[Digest], kind: str, x_name: str, x_of: Callable[[Record], float]
) -> Chart:
    traces: list[Json] = []
    for each, colour, (dash, glyph) in zip(digests, cycle(_COLOURS), cycle(_DASHES), strict=False):
        if found := evenly_spaced(each.records[kind], _MOST_RECORDS):
            points = [*found, each.end._replace(trial=found[-1].trial, value=found[-1].value)]
            name = drawing.escaped(each.name)
            traces.append(
                drawing.legend_entry(printable(each.name), Style(colour, "", glyph))
                | {
                    "type": "scatter",
                    "uid": f"study-{len(traces)}",
                    "mode": "lines+markers",
                    "x": list(map(x_of, points)),
                    "y": [point.value for point in points],
                    "hovertext": [f"{name}: {show(p.value)}, by trial {p.trial}" for p in points],
                    "hoverinfo": "text",
                    "line": {"color": colour, "shape": "hv", "width": 2.4, "dash": dash},
                    "marker": {"size": 4},
                }
            )
    [direction] = digests[0].directions
    title = f"value ({'lower' if direction == 'minimize' else 'higher'} is better)"
    values = [y for trace in traces for y in trace["y"]]
    axis = ValueAxis.of(title, direction, values, keep=[trace["y"][-1] for trace in traces])
    layout = {
        "xaxis": drawing.axis_layout(f"{x_name} spent", rangemode="tozero"),
        "yaxis": axis.layout(),
    }
    return Chart([{"data": traces, "layout": layout}], axis.notes())
