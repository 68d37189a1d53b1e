"""Several studies on one page: their best results against training, and how they differ."""

from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import NamedTuple

from forktune.core.settings import Recipe
from forktune.core.wording import printable, show, show_values
from forktune.report import drawing
from forktune.report.axes import ValueAxis
from forktune.report.context import ReportContext
from forktune.report.drawing import Chart, Json, Style
from forktune.report.figures.progress import staircase
from forktune.report.markup import Html, tag
from forktune.report.views import View
from forktune.results.comparison import Progress, why_incomparable
from forktune.results.facts import latest_space, names_in
from forktune.results.text import plural

_COLOURS = ("#3884dc", "#ef8200", "#12a383", "#a274dd", "#e0445c", "#8b95a5", "#a59433")
_DASHES = (("solid", "━"), ("dash", "╍"), ("dot", "┅"))
_SETTINGS = ("unit", "horizon", "score", "seed", "replicates")


class Digest(NamedTuple):
    """What the comparison needs of one study, as plain values."""

    name: str
    cost_name: str
    progress: Progress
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
                **_arguments(context, "scheduler", settings.scheduler),
                **_arguments(context, "sampler", settings.sampler),
                "direction": ", ".join(settings.directions),
                **{name: show(getattr(settings, name)) for name in _SETTINGS},
                **{f"params.{name}": str(space) for name, space in spaces.items() if space},
            },
        }
        return cls(view.name, cost_name, Progress.of(view, context.chronicle), tables)


def _arguments(context: ReportContext, role: str, recipe: Recipe) -> dict[str, str]:
    """Give each argument a row, so that the one that differs stands out."""
    arguments = context.mask(recipe.arguments).items()
    return {role: recipe.name} | {f"{role}.{name}": str(value) for name, value in arguments}


def summary(digests: Sequence[Digest]) -> Html:
    fault = why_incomparable([each.progress for each in digests])
    note = fault and tag("div.block.alarm", tag("p", f"{fault} So nothing is plotted."))
    blocks = (_table(title, digests) for title in digests[0].tables)
    return tag("div.summary", note, tag("div.blocks", blocks))


def views(digests: Sequence[Digest]) -> Iterator[View]:
    if why_incomparable([each.progress for each in digests]):
        return
    results = " or ".join(sorted({each.progress.results_name for each in digests}))
    kinds = {results: "results", "best report": "reports"}
    units = {plural(each.progress.settings.unit) for each in digests}
    for key, names in {"steps": units, "cost": {each.cost_name for each in digests}}.items():
        name = " or ".join(sorted(names))
        caption = "Each line ends at what its study has spent."
        caption += " The studies count in different units." * (len(names) > 1)
        charts = {
            label: _chart(digests, kind, name, "spent" if key == "steps" else "cost")
            for label, kind in kinds.items()
            if any(each.progress.reports or getattr(each.progress, kind) for each in digests)
        }
        if charts:
            yield View(
                key, f"Best value against {printable(name)} spent", caption, charts, scalable=True
            )


def _table(title: str, digests: Sequence[Digest]) -> Html:
    tables = [each.tables[title] for each in digests]
    rows = []
    names = names_in(tables)
    # One study's own arguments stay with the others of their kind.
    kinds = names_in([name.partition(".")[0]] for name in names)
    for name in sorted(names, key=lambda name: kinds.index(name.partition(".")[0])):
        cells = [table.get(name, "") for table in tables]
        differs = len(set(cells)) > 1 and title != "Results"
        listed = (tag("td", cell) for cell in cells)
        rows.append(tag("tr.differs" if differs else "tr", tag("th", name), listed))
    head = tag("thead", tag("tr", tag("td"), (tag("th", each.name) for each in digests)))
    table = tag("div.scroll", tag("table.whole", head, tag("tbody", rows)), tabindex=0)
    return tag(
        "div.block.wide" if title == "Settings" else "div.block.answer", tag("h2", title), table
    )


def _chart(digests: Sequence[Digest], kind: str, x_name: str, x: str) -> Chart:
    traces: list[Json] = []
    notes = []
    for each, colour, (dash, glyph) in zip(digests, cycle(_COLOURS), cycle(_DASHES), strict=False):
        progress, name = each.progress, printable(repr(each.name))
        found = getattr(progress, kind) or progress.reports or progress.results
        if not found:
            notes.append(f"Not drawn: {name}, which has no value that counts yet.")
            continue
        label = each.name
        if not getattr(progress, kind):
            lacks = progress.results_name if kind == "results" else "best report"
            has = "best report" if kind == "results" else progress.results_name
            label += f" ({has})"
            notes.append(f"{name} has no {lacks.removeprefix('best ')}, so its line is its {has}.")
        look = Style(colour, "", glyph)
        trace = staircase(label, look, found, progress.end, x, width=2.4, dash=dash)
        marks = {"mode": "lines+markers", "marker": {"size": 4}}
        traces.append(trace | marks | {"uid": f"study-{len(traces)}"})
    [direction] = digests[0].progress.settings.directions
    title = f"value ({'lower' if direction == 'minimize' else 'higher'} is better)"
    values = [y for trace in traces for y in trace["y"]]
    axis = ValueAxis.of(title, direction, values, keep=[trace["y"][-1] for trace in traces])
    layout = {
        "xaxis": drawing.axis_layout(f"{x_name} spent", rangemode="tozero"),
        "yaxis": axis.layout(),
    }
    return Chart([{"data": traces, "layout": layout}], notes + axis.notes())
