"""Which views a study's page has, in what order, and what is said above each."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from forktune.analysis.facts import metric_names
from forktune.analysis.importance import Importance, evidence, importance, varied
from forktune.core.errors import NoResultError
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import printable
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
from forktune.report.scene import Scene
from forktune.ui.text import plural

_MOST_PARAMETERS = 12
_MOST_METRICS = 6
# With more, the fit would keep the page waiting.
_MOST_PARAMETERS_WEIGHED = 60


@dataclass
class View:
    """Its reader chooses among its `charts`, if there are several."""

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
    """Keeps each fit for as long as the trials behind it stand."""

    _fits: dict[int, tuple[object, Importance]] = field(default_factory=dict)

    def of(self, view: StudyView, objective_index: int) -> Importance:
        trials = evidence(view)
        if len(varied(trials)) > _MOST_PARAMETERS_WEIGHED:
            raise NoResultError("There are too many parameters for a page: use study.importance().")
        basis = [(trial.number, trial.state, trial.last_step) for trial in trials]
        if objective_index not in self._fits or self._fits[objective_index][0] != basis:
            self._fits[objective_index] = (basis, importance(view, objective_index))
        return self._fits[objective_index][1]


def views(scene: Scene, importances: Importances) -> list[View]:
    every = [*_of_training(scene), *_of_parameters(scene, importances), *_of_cost(scene)]
    return [view for view in every if view.charts]


def _of_training(scene: Scene) -> Iterator[View]:
    caption = "No complete trial beats a starred one in every objective."
    yield View("pareto", "Pareto front", caption, _charts({"": partial(pareto, scene)}))

    measures = {name: Measure(index) for name, index in _objectives(scene).items()}
    for name in metric_names(scene.view)[:_MOST_METRICS]:
        measures[f"metric: {printable(name)}"] = Measure(metric=name)
    charts = _charts({name: partial(curves, scene, each) for name, each in measures.items()})
    yield View("curves", "Learning curves", _curves_caption(scene), charts, True, scalable=True)

    caption = (
        "Each row is a trial. It branches from its donor at a diamond, which tells what changed."
    )
    yield View("tree", "Family tree", caption, _charts({"": partial(tree, scene)}), True)

    names = mutated(scene)
    caption = f"Each parameter that forks changed, along the {scene.lineages_name}."
    charts = _charts({"": partial(schedule, scene, names[:_MOST_PARAMETERS])})
    yield View("schedule", "Schedule", caption + _some_of(names), charts, True)


def _of_parameters(scene: Scene, importances: Importances) -> Iterator[View]:
    names, objectives = varied(scene.view.trials), _objectives(scene)
    if len(names) > 1 and scene.scores:
        caption = "Each parameter's share in how the trials ranked, its interactions included."
        charts = {name: _weigh(scene, importances, index) for name, index in objectives.items()}
        yield View("importance", "Parameter importance", caption, charts)
    some = _some_of(names)
    if some:
        with suppress(NoResultError):
            names = list(importances.of(scene.view, 0).shares)
            some = f" These are the {_MOST_PARAMETERS} that matter most, of {len(names):,}."
    names = names[:_MOST_PARAMETERS]

    caption = "The value against each parameter."
    if len(scene.scores) > len(scene.view.by_state[TrialState.COMPLETE]):
        caption += " A trial that is not complete is drawn at its last report."
    caption += " A fork owes part of its value to its donor." * bool(scene.view.forks)
    charts = _charts({name: partial(slices, scene, names, i) for name, i in objectives.items()})
    yield View("slices", "Slices", caption + some, charts, scalable=True)

    caption = "Each line is a trial. Drag along an axis to keep only those that pass there."
    charts = _charts({"": partial(parallel, scene, names, 0)}) if len(names) > 1 else {}
    yield View("parallel", "Parallel coordinates", caption + some, charts)


def _of_cost(scene: Scene) -> Iterator[View]:
    title = f"Best value against {printable(plural(scene.view.unit))} spent"
    caption = "Each mark is a trial, at what the whole study had spent when it stopped."
    charts = _charts({name: partial(progress, scene, i) for name, i in _objectives(scene).items()})
    yield View("progress", title, caption, charts, scalable=True)

    caption = "Each bar is one stay of a trial on a worker. Gaps are idle time."
    yield View("timeline", "Workers", caption, _charts({"": partial(timeline, scene)}))


def _charts(makers: dict[str, Callable[[], Chart]]) -> dict[str, Chart]:
    charts = {}
    for name, make in makers.items():
        with suppress(NoResultError):
            charts[name] = make()
    return charts


def _objectives(scene: Scene) -> dict[str, int]:
    if not scene.several:
        return {"value": 0}
    indexes = range(min(len(scene.view.directions), MOST_OBJECTIVES))
    return {f"objective {index}": index for index in indexes}


def _weigh(scene: Scene, importances: Importances, objective_index: int) -> Chart:
    try:
        return importance_bars(importances.of(scene.view, objective_index))
    except NoResultError as error:
        return Chart([], [str(error)])


def _some_of(names: Sequence[str]) -> str:
    some = f" These are the first {_MOST_PARAMETERS} of {len(names):,} parameters."
    return some if len(names) > _MOST_PARAMETERS else ""


def _curves_caption(scene: Scene) -> str:
    parts = ["A mark shows where each trial stands, and in what state."]
    if scene.view.forks:
        parts.append("A child's curve leaves its donor's at a diamond.")
    if scene.marks:
        kind = "boundaries" if scene.scheduler and scene.scheduler.forks else "rungs"
        kind = f"the scheduler's {kind}" if scene.scheduler else "where the scheduler acted"
        parts.append(f"Dotted lines are {kind}.")
    if (replicates := scene.view.settings.replicates) > 1:
        parts.append(f"A band spans a trial's {replicates} seeds.")
    return " ".join(parts)
