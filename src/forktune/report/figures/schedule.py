"""Each parameter along the winner's lineage, over the population's."""

from collections.abc import Sequence

from forktune.core import results
from forktune.core.errors import NoResultError
from forktune.core.records import TrialView
from forktune.report import drawing
from forktune.report.axes import ParamAxis
from forktune.report.drawing import WINNER, Chart, Json, Look
from forktune.report.scene import Scene
from forktune.ui.text import short

_MOST_TRIALS = 300
_POPULATION = Look("#8b95a5", "line-ew", "―")


def mutated(scene: Scene) -> list[str]:
    """The parameters that some fork has changed."""
    origins = filter(None, (trial.origin for trial in scene.view.trials))
    changed = {name for origin in origins for name in origin.mutation}
    return [name for name in scene.param_names if name in changed]


def schedule(scene: Scene, names: Sequence[str]) -> Chart:
    if not names:
        raise NoResultError("No fork has changed a parameter, so there is no schedule.")
    drawn = scene.sample(scene.view.trials, _MOST_TRIALS)
    panels = [_panel(scene, ParamAxis.of(scene, name), drawn) for name in names]
    return Chart(panels, drawing.thinning_note(scene, len(drawn), len(scene.view.trials)))


def _panel(scene: Scene, axis: ParamAxis, drawn: set[int]) -> Json:
    population = drawing.lines(
        "population", drawing.FAINT, 1.2, **drawing.keyed("population", _POPULATION)
    )
    key = drawing.keyed(scene.lineages_name, WINNER._replace(glyph="━"))
    lineage, undrawn = drawing.lines("lineage", WINNER.colour, 3.2, **key), drawing.undrawn("lines")
    grips = drawing.Grips(scene.furthest / 10)
    for trial in scene.view.trials:
        if axis.name not in trial.params:
            continue
        xs, ys = _stair(scene, axis, trial, scene.reached(trial))
        if trial.number in drawn:
            hover = _hover(trial, axis.name)
            population.add(trial.number, xs, ys, hover)
            grips.along(trial.number, xs[0], xs[-1], ys[-1], hover)
        else:
            undrawn.add(trial.number, xs, [drawing.coarse(y) for y in ys])
    for leader in (line[-1] for line in scene.lineages):
        line = results.training_line(scene.view, leader)
        ends = [*(child.start_step for child in line[1:]), scene.reached(leader)]
        for trial, end in zip(line, ends, strict=True):
            if axis.name in trial.params:
                lineage.add(
                    trial.number, *_stair(scene, axis, trial, end), _hover(trial, axis.name)
                )
    x_axis = drawing.titled(scene.view.unit, showgrid=False)
    layers = [grips, population, lineage, undrawn]
    return drawing.figure(layers, xaxis=x_axis, yaxis=axis.layout(), height=250)


def _stair(
    scene: Scene, axis: ParamAxis, trial: TrialView, end: int
) -> tuple[list[int], list[float]]:
    """The riser that its mutation made, if any, and then its tread."""
    xs, ys = [trial.start_step, end], [axis.place(trial.params[axis.name])] * 2
    if trial.origin and trial.start_step and axis.name in trial.origin.mutation:
        before = scene.view.trials[trial.origin.parent].params[axis.name]
        return [trial.start_step, *xs], [axis.place(before), *ys]
    return xs, ys


def _hover(trial: TrialView, name: str) -> str:
    setting = drawing.plain(f"{name} = {short(trial.params[name])}")
    return f"<b>Trial {trial.number}</b><br>{setting}"
