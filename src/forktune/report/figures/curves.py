"""Learning curves."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from forktune.core.aggregate import mean
from forktune.core.errors import NoResultError
from forktune.core.records import Replica, TrialView
from forktune.report import drawing
from forktune.report.axes import ValueAxis, value_name
from forktune.report.context import ReportContext, evenly_spaced
from forktune.report.drawing import FORK, STATE_STYLES, WINNER, Chart, Layer

_MOST_CURVES = 300
_MOST_POINTS = 30_000
_MOST_UNDRAWN_POINTS = 150_000
_FEWEST_POINTS = 8


@dataclass(frozen=True)
class Measure:
    """What is plotted: an objective, or if `metric` is given, that."""

    objective_index: int = 0
    metric: str | None = None

    def steps(self, trial: TrialView) -> Sequence[int]:
        if self.metric is None:
            return trial.curve.steps
        named = (item for replica in trial.replicas for item in replica.metrics.items())
        return sorted({step for step, metrics in named if self.metric in metrics})

    def at(self, trial: TrialView, step: int) -> float | None:
        if self.metric is not None:
            return mean(values) if (values := self.of_replicates(trial, step)) else None
        return own[self.objective_index] if (own := trial.curve.at(step)) else None

    def of_replicates(self, trial: TrialView, step: int) -> list[float]:
        values = map(self._of_replica, trial.replicas, trial.steps_at(step))
        return [value for value in values if value is not None]

    def _of_replica(self, replica: Replica, step: int) -> float | None:
        if self.metric is not None:
            return replica.metrics.get(step, {}).get(self.metric)
        return values[self.objective_index] if (values := replica.curve.at(step)) else None


def curves(context: ReportContext, measure: Measure) -> Chart:
    if not (
        trials := [
            trial for trial in context.view.trials if measure.steps(trial) and not trial.discarded
        ]
    ):
        raise NoResultError("No trial has reported a value, so there are no curves.")
    drawn = context.sample(trials, _MOST_CURVES)
    plot = _Plot(context, measure, len(drawn))
    few = max(_MOST_UNDRAWN_POINTS // len(trials), _FEWEST_POINTS)
    for trial in trials:
        plot.draw(trial) if trial.number in drawn else plot.add_undrawn(
            trial, min(few, plot.most_points)
        )
    axis = plot.axis()
    x_axis = drawing.axis_layout(context.view.unit, showgrid=False)
    shapes = drawing.step_marks(context)
    panel = drawing.figure(plot.layers(), xaxis=x_axis, yaxis=axis.layout(), shapes=shapes)
    notes = drawing.thinning_note(context, len(drawn), len(trials))
    if plot.shortened:
        notes.append(
            f"Long curves are thinned to {plot.most_points:,} points, except on the "
            f"{context.lineages_name}."
        )
    return Chart([panel], notes + axis.notes())


class _Plot:
    def __init__(self, context: ReportContext, measure: Measure, curves: int) -> None:
        self.most_points = max(_MOST_POINTS // curves, _FEWEST_POINTS)
        self.shortened = False
        self._context, self._measure = context, measure
        self._values: list[float] = []
        self._leading_values: list[float] = []
        unit = drawing.escaped(context.view.unit)
        hover = f"<b>Trial %{{customdata}}</b><br>{unit} %{{x}}: %{{y:.6~g}}<extra></extra>"
        opacity = 0.75 if curves <= 30 else 0.5 if curves <= 100 else 0.35
        self._lines, self._bands = {}, {}
        for state, look in STATE_STYLES.items():
            colour = drawing.tint(look.colour, opacity)
            style = {"legendgroup": str(state), "hovertemplate": hover}
            self._lines[state] = drawing.lines(f"{state}-lines", colour, 1.2, **style)
            self._bands[state] = _band(str(state), str(state), drawing.tint(look.colour, 0.11))
        self._ends = drawing.state_markers()
        name = context.lineages_name
        width = 3.2 if len(context.lineages) < 4 else 1.8
        self._lineage = drawing.lines(
            "lineage", WINNER.colour, width, legendgroup=name, hovertemplate=hover
        )
        self._lineage_band = _band("lineage", name, drawing.tint(WINNER.colour, 0.25))
        self._stars = drawing.markers(name, WINNER, 14 if len(context.lineages) < 4 else 10)
        self._forks = drawing.markers("fork", FORK)
        self._restarts = drawing.lines(
            "restarts", drawing.FAINT, 1, "dash", legendgroup="fork", hoverinfo="skip"
        )
        self._undrawn = drawing.undrawn("lines")

    def layers(self) -> Iterator[Layer]:
        yield from (*self._bands.values(), self._lineage_band, self._restarts)
        yield from (*self._lines.values(), *self._ends.values(), self._lineage)
        yield from (self._forks, self._stars, self._undrawn)

    def axis(self) -> ValueAxis:
        index, metric = self._measure.objective_index, self._measure.metric
        if metric is not None:
            # Nobody has said which way is better, and what diverges tends to grow.
            return ValueAxis.of(metric, "minimize", self._values, self._leading_values)
        title, direction = value_name(self._context, index), self._context.view.directions[index]
        return ValueAxis.of(title, direction, self._values, self._leading_values)

    def draw(self, trial: TrialView) -> None:
        number, steps = trial.number, self._measure.steps(trial)
        until = self._context.leading.get(number)
        if until is None and len(steps) > self.most_points:
            steps, self.shortened = evenly_spaced(steps, self.most_points), True
        xs, ys = self._points(trial, steps)
        self._values += [y for y in ys[-len(steps) :] if y is not None]
        state = self._context.state_of(trial)
        self._lines[state].add(number, xs, ys)
        self._add_band(self._bands[state], trial, steps)
        hover = drawing.trial_hover(self._context, trial)
        self._ends[drawing.mark_of(self._context, trial)].add(number, xs[-1:], ys[-1:], hover)
        self._mark_fork(trial, xs[0], ys[0])
        if until is not None:
            own = [step for step in steps if step <= until]
            self._add_to_lineage(trial, own)
            if own and until == math.inf:
                self._star(trial, xs[-1], ys[-1], hover)

    def _star(self, trial: TrialView, x: int, y: float | None, hover: str) -> None:
        """Star the report that scores it, or else the end of its curve, which is at x and y."""
        result, measure = self._context.result(trial), self._measure
        if result.values and result.step is not None:
            x, y = result.step, result.values[measure.objective_index]
            y = y if measure.metric is None else result.metrics.get(measure.metric)
        self._stars.add(trial.number, [x], [y], hover)
        self._leading_values += [] if y is None else [y]

    def add_undrawn(self, trial: TrialView, points: int) -> None:
        xs, ys = self._points(trial, evenly_spaced(self._measure.steps(trial), points))
        self._undrawn.add(trial.number, xs, [y and drawing.rounded(y) for y in ys])

    def _add_to_lineage(self, trial: TrialView, steps: Sequence[int]) -> None:
        xs, ys = self._points(trial, steps)
        self._lineage.add(trial.number, xs, ys)
        self._leading_values += [y for y in ys if y is not None]
        self._add_band(self._lineage_band, trial, steps)

    def _points(
        self, trial: TrialView, steps: Sequence[int]
    ) -> tuple[list[int], list[float | None]]:
        """Return a curve's points. A child's curve begins on its donor's."""
        xs, ys = list(steps), [self._measure.at(trial, step) for step in steps]
        if trial.parent is None or not trial.start_step:
            return xs, ys
        inherited = self._measure.at(self._context.view.trials[trial.parent], trial.start_step)
        return [trial.start_step, *xs], [inherited, *ys]

    def _mark_fork(self, trial: TrialView, first_x: int, first_y: float | None) -> None:
        if origin := trial.origin:
            x = origin.parent_step
            y = self._measure.at(self._context.view.trials[origin.parent], x)
            self._forks.add(trial.number, [x], [y], drawing.fork_hover(self._context, trial))
            if not trial.start_step:
                self._restarts.add(trial.number, [x, first_x], [y, first_y])

    def _add_band(self, band: Layer, trial: TrialView, steps: Sequence[int]) -> None:
        """Shade a fan from its lowest replicate to its highest."""
        if not trial.is_fan:
            return
        sources = [(trial, step) for step in steps]
        if trial.parent is not None and trial.start_step:
            sources.insert(0, (self._context.view.trials[trial.parent], trial.start_step))
        rows = {step: self._measure.of_replicates(source, step) for source, step in sources}
        rows = {step: row for step, row in rows.items() if row and all(map(math.isfinite, row))}
        lows, highs = map(min, rows.values()), map(max, reversed(rows.values()))
        band.add(trial.number, [*rows, *reversed(rows)], [*lows, *highs])


def _band(uid: str, group: str, colour: str) -> Layer:
    style = {"fill": "toself", "fillcolor": colour, "hoverinfo": "skip", "legendgroup": group}
    return Layer(f"{uid}-band", "none", **style)
