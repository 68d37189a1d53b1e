"""Each parameter along the winner's lineage, over the population's."""

from collections.abc import Sequence

from forktune.core import lookup
from forktune.core.errors import NoResultError
from forktune.core.records import TrialView
from forktune.report import drawing
from forktune.report.axes import ParamAxis
from forktune.report.context import ReportContext
from forktune.report.drawing import WINNER, Chart, Json, Style

_MOST_TRIALS = 300
_POPULATION = Style("#8b95a5", "line-ew", "―")


def mutated(context: ReportContext) -> list[str]:
    """Return the parameters that some fork has changed."""
    origins = filter(None, (trial.origin for trial in context.view.trials))
    changed = {name for origin in origins for name in origin.mutation}
    return [name for name in context.param_names if name in changed]


def schedule(context: ReportContext, names: Sequence[str]) -> Chart:
    if not names:
        raise NoResultError("No fork has changed a parameter, so there is no schedule.")
    drawn = context.sample(context.view.trials, _MOST_TRIALS)
    panels = [_panel(context, ParamAxis.of(context, name), drawn) for name in names]
    return Chart(panels, drawing.thinning_note(context, len(drawn), len(context.view.trials)))


def _panel(context: ReportContext, axis: ParamAxis, drawn: set[int]) -> Json:
    population = drawing.lines(
        "population", drawing.FAINT, 1.2, **drawing.legend_entry("population", _POPULATION)
    )
    key = drawing.legend_entry(context.lineages_name, WINNER._replace(glyph="━"))
    lineage, undrawn = drawing.lines("lineage", WINNER.colour, 3.2, **key), drawing.undrawn("lines")
    hover_targets = drawing.HoverTargets(context.furthest / 10)
    for trial in context.view.trials:
        if axis.name not in trial.params:
            continue
        xs, ys = _stair(context, axis, trial, context.reached(trial))
        if trial.number in drawn:
            hover = _hover(context, trial, axis.name)
            population.add(trial.number, xs, ys, hover)
            hover_targets.along(trial.number, xs[0], xs[-1], ys[-1], hover)
        else:
            undrawn.add(trial.number, xs, [drawing.rounded(y) for y in ys])
    for leader in (line[-1] for line in context.lineages):
        line = lookup.training_line(context.view, leader)
        ends = [*(child.start_step for child in line[1:]), context.reached(leader)]
        for trial, end in zip(line, ends, strict=True):
            if axis.name in trial.params:
                lineage.add(
                    trial.number,
                    *_stair(context, axis, trial, end),
                    _hover(context, trial, axis.name),
                )
    x_axis = drawing.axis_layout(context.view.unit, showgrid=False)
    layers = [hover_targets, population, _unforked(context, axis), lineage, undrawn]
    return drawing.figure(layers, xaxis=x_axis, yaxis=axis.layout() | {"tickangle": 0}, height=250)


def _unforked(context: ReportContext, axis: ParamAxis) -> drawing.Layer:
    """Return the level line that the winner's first ancestor would have kept to."""
    key = drawing.legend_entry("with no fork", WINNER._replace(glyph="┅"))
    layer = drawing.lines("unforked", WINNER.colour, 1.5, "dash", hoverinfo="skip", **key)
    for leader in context.leaders[: len(context.leaders) == 1]:
        root, *heirs = lookup.training_line(context.view, leader)
        if heirs and axis.name in root.params:
            level = [axis.place(root.params[axis.name])] * 2
            layer.add(None, [heirs[0].start_step, context.reached(leader)], level)
    return layer


def _stair(
    context: ReportContext, axis: ParamAxis, trial: TrialView, end: int
) -> tuple[list[int], list[float]]:
    """Return a trial's line: a vertical step if a fork changed the value, then a level one."""
    xs, ys = [trial.start_step, end], [axis.place(trial.params[axis.name])] * 2
    if trial.origin and trial.start_step and axis.name in trial.origin.mutation:
        before = context.view.trials[trial.origin.parent].params[axis.name]
        return [trial.start_step, *xs], [axis.place(before), *ys]
    return xs, ys


def _hover(context: ReportContext, trial: TrialView, name: str) -> str:
    setting = drawing.setting_text(context, name, trial.params[name])
    return f"<b>Trial {trial.number}</b><br>{setting}"
