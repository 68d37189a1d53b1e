"""Which views a study's page has, in what order, and what is said above each."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from forktune.core.errors import NoResultError
from forktune.core.scheduler import capabilities_of
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import printable
from forktune.report.context import ReportContext
from forktune.report.drawing import Chart
from forktune.report.figures.curves import Measure, curves
from forktune.report.figures.importance import importance_bars
from forktune.report.figures.parallel import parallel
from forktune.report.figures.pareto import MOST_OBJECTIVES, pareto
from forktune.report.figures.progress import progress
from forktune.report.figures.schedule import mutated, schedule
from forktune.report.figures.slices import slices
from forktune.report.figures.timeline import timeline
from forktune.report.figures.tree import tree
from forktune.results.facts import metric_names
from forktune.results.importance import Importance, evidence, importance, varied
from forktune.results.text import plural

_MOST_PARAMETERS = 12
_MOST_METRICS = 6
# With more, the fit would keep the page waiting.
_MOST_PARAMETERS_FOR_IMPORTANCE = 60


@dataclass
class View:
    """One section of the page. If it has several `charts`, the reader chooses among them."""

    id: str
    title: str
    caption: str
    charts: dict[str, Chart]
    # Whether x is the step, so that a selected trial's ancestors can be traced up to their forks.
    along_steps: bool = False
    # Whether to offer a choice between a linear and a log axis for y.
    scalable: bool = False


@dataclass
class Importances:
    """Caches each importance fit until the trials behind it change."""

    _fits: dict[int, tuple[object, Importance]] = field(default_factory=dict)

    def of(self, view: StudyView, objective_index: int) -> Importance:
        trials = evidence(view)
        if len(varied(trials)) > _MOST_PARAMETERS_FOR_IMPORTANCE:
            raise NoResultError("There are too many parameters for a page: use study.importance().")
        basis = [(trial.number, trial.state, trial.last_step) for trial in trials]
        if objective_index not in self._fits or self._fits[objective_index][0] != basis:
            self._fits[objective_index] = (basis, importance(view, objective_index))
        return self._fits[objective_index][1]


def views(context: ReportContext, importances: Importances) -> list[View]:
    if context.view.settings.any_size:  # The views that are left out compare scores across sizes.
        of_cost = (view for view in _of_cost(context) if view.id != "progress")
        every = [*_of_sizes(context), *_of_training(context), *of_cost]
    else:
        every = [*_of_training(context), *_of_parameters(context, importances), *_of_cost(context)]
    return [view for view in every if view.charts]


def _of_sizes(context: ReportContext) -> Iterator[View]:
    from forktune.report.figures import sizes  # It needs SciPy, which is slow to load.

    names = varied(context.view.trials)
    some, names = _some_of(names), names[:_MOST_PARAMETERS]
    caption = (
        "Each number's best value at each size, and its forecast at the target. Bars and bands are "
        "90% intervals."
    )
    charts = _charts({"": partial(sizes.paths, context, names)})
    yield View("forecast", "From small to large", caption + some, charts)

    caption = "The value against each parameter. Only the trials of one size compare."
    charts = _charts({"": partial(sizes.by_size, context, names)})
    yield View("sizes", "Trials by size", caption + some, charts, scalable=True)


def _of_training(context: ReportContext) -> Iterator[View]:
    which = (
        "complete trial that meets the constraints"
        if context.view.has_constraints
        else "complete trial"
    )
    caption = f"No {which} beats a starred one in every objective."
    yield View("pareto", "Pareto front", caption, _charts({"": partial(pareto, context)}))

    measures = {name: Measure(index) for name, index in _objectives(context).items()}
    for name in metric_names(context.view)[:_MOST_METRICS]:
        measures[f"metric: {printable(name)}"] = Measure(metric=name)
    charts = _charts({name: partial(curves, context, each) for name, each in measures.items()})
    yield View("curves", "Learning curves", _curves_caption(context), charts, True, scalable=True)

    caption = (
        "Each row is a trial. It branches from its donor at a diamond, which tells what changed."
    )
    yield View("tree", "Family tree", caption, _charts({"": partial(tree, context)}), True)

    names = mutated(context)
    caption = f"Each parameter that forks changed, along the {context.lineages_name}."
    charts = _charts({"": partial(schedule, context, names[:_MOST_PARAMETERS])})
    yield View("schedule", "Schedule", caption + _some_of(names), charts, True)


def _of_parameters(context: ReportContext, importances: Importances) -> Iterator[View]:
    names, objectives = varied(context.view.trials), _objectives(context)
    if len(names) > 1 and context.scores:
        caption = "Each parameter's share in how the trials ranked, its interactions included."
        charts = {
            name: _importance_chart(context, importances, index)
            for name, index in objectives.items()
        }
        yield View("importance", "Parameter importance", caption, charts)
    some = _some_of(names)
    if some:
        with suppress(NoResultError):
            names = list(importances.of(context.view, 0).shares)
            some = f" These are the {_MOST_PARAMETERS} that matter most, of {len(names):,}."
    names = names[:_MOST_PARAMETERS]

    caption = "The value against each parameter."
    if len(context.scores) > len(context.view.by_state[TrialState.COMPLETE]):
        which = "best" if context.view.scores_by_peak else "last"
        caption += f" A trial that is not complete is drawn at its {which} report."
    caption += " A fork owes part of its value to its donor." * bool(context.view.forks)
    charts = _charts({name: partial(slices, context, names, i) for name, i in objectives.items()})
    yield View("slices", "Slices", caption + some, charts, scalable=True)

    caption = "Each line is a trial. Drag along an axis to keep only those that pass there."
    caption += " A constraint is met at or below 0." * context.view.has_constraints
    charts = _charts({"": partial(parallel, context, names, 0)}) if len(names) > 1 else {}
    yield View("parallel", "Parallel coordinates", caption + some, charts)


def _of_cost(context: ReportContext) -> Iterator[View]:
    title = f"Best value against {printable(plural(context.view.unit))} spent"
    caption = "Each mark is a trial, at what the whole study had spent when it stopped."
    charts = _charts(
        {name: partial(progress, context, i) for name, i in _objectives(context).items()}
    )
    yield View("progress", title, caption, charts, scalable=True)

    caption = "Each bar is one stay of a trial on a worker. Gaps are idle time."
    yield View("timeline", "Workers", caption, _charts({"": partial(timeline, context)}))


def _charts(makers: dict[str, Callable[[], Chart]]) -> dict[str, Chart]:
    charts = {}
    for name, make in makers.items():
        with suppress(NoResultError):
            charts[name] = make()
    return charts


def _objectives(context: ReportContext) -> dict[str, int]:
    if not context.several:
        return {"value": 0}
    indexes = range(min(len(context.view.directions), MOST_OBJECTIVES))
    return {f"objective {index}": index for index in indexes}


def _importance_chart(
    context: ReportContext, importances: Importances, objective_index: int
) -> Chart:
    try:
        return importance_bars(importances.of(context.view, objective_index))
    except NoResultError as error:
        return Chart([], [str(error)])


def _some_of(names: Sequence[str]) -> str:
    some = f" These are the first {_MOST_PARAMETERS} of {len(names):,} parameters."
    return some if len(names) > _MOST_PARAMETERS else ""


def _curves_caption(context: ReportContext) -> str:
    parts = ["A mark shows where each trial stands, and in what state."]
    parts += ["A star is on the report that won."] * bool(context.leaders)
    if context.view.forks:
        parts.append("A child's curve leaves its donor's at a diamond.")
    if context.marks:
        kind = (
            "boundaries"
            if context.scheduler and capabilities_of(context.scheduler).forks
            else "rungs"
        )
        kind = f"the scheduler's {kind}" if context.scheduler else "where the scheduler acted"
        parts.append(f"Dotted lines are {kind}.")
    if (replicates := context.view.settings.replicates) > 1:
        parts.append(f"A band spans a trial's {replicates} seeds.")
    return " ".join(parts)
