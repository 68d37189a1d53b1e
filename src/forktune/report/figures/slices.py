"""The value against each parameter."""

from collections.abc import Sequence

from forktune.core.errors import NoResultError
from forktune.core.records import TrialView
from forktune.core.states import TrialState
from forktune.report import drawing
from forktune.report.axes import ParamAxis, score_axis
from forktune.report.context import ReportContext
from forktune.report.drawing import WINNER, Chart

_MOST_MARKERS = 500


def slices(context: ReportContext, names: Sequence[str], objective_index: int) -> Chart:
    if not names or not context.scores:
        raise NoResultError("Slices take a parameter, and a trial with a value.")
    axis, failed = score_axis(context, objective_index), context.view.by_state[TrialState.FAILED]
    values = {number: score[objective_index] for number, score in context.scores.items()}
    values |= dict.fromkeys(failed, axis.worst)
    trials = [context.view.trials[number] for number in values]
    drawn = context.sample(trials, _MOST_MARKERS)
    panels = []
    for name in names:
        param = ParamAxis.of(context, name)
        points = (
            (t.number, _place(param, t), values[t.number]) for t in trials if name in t.params
        )
        stars = drawing.markers(
            context.leaders_name, WINNER, 14 if len(context.leaders) < 4 else 10
        )
        layers = drawing.scatter(context, points, drawn, stars)
        y_axis = axis.layout() | drawing.axis_layout(axis.title.partition(" (")[0])
        panels.append(drawing.figure(layers, xaxis=param.layout(), yaxis=y_axis, height=250))
    notes = drawing.thinning_note(context, len(drawn), len(trials)) + axis.notes()
    at_the_edge = "Failed trials have no value, and are drawn level with the worst."
    return Chart(panels, notes + [at_the_edge] * bool(failed))


def _place(param: ParamAxis, trial: TrialView) -> float:
    """Return a trial's x. Trials of one choice are jittered, or they would hide each other."""
    aside = (trial.number * 0.618 % 1 - 0.5) * 0.4 if param.choices else 0
    return param.place(trial.params[param.name]) + aside
