"""The report's views, each as a function that returns a Plotly figure. Needs the extra `plots`.

A plot that does not apply to the study raises `NoResultError`, which says why. Where a plot has a
winner, `n` puts another trial in its place.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from forktune.core import checks, lookup
from forktune.core.errors import InvalidArgumentError
from forktune.core.extras import needs_extra
from forktune.report import page
from forktune.report.context import ReportContext
from forktune.report.figures import curves as _curves
from forktune.report.figures import parallel as _parallel
from forktune.report.figures import pareto as _pareto
from forktune.report.figures import progress as _progress
from forktune.report.figures import schedule as _schedule
from forktune.report.figures import slices as _slices
from forktune.report.figures import timeline as _timeline
from forktune.report.figures import tree as _tree
from forktune.report.figures.importance import importance_bars
from forktune.results import importance as _importance
from forktune.results.facts import metric_names
from forktune.study import Study, driver_of

with needs_extra("plots", "forktune.plots"):
    from plotly.graph_objects import Figure

    from forktune.report.plotly_figure import as_figure

__all__ = [
    "family_tree",
    "importance",
    "learning_curves",
    "parallel_coordinates",
    "pareto_front",
    "progress",
    "schedule",
    "slices",
    "timeline",
    "write_report",
]


def learning_curves(
    study: Study, n: int | None = None, *, objective_index: int = 0, metric: str | None = None
) -> Figure:
    """Plot every trial's reports, or if `metric` is given, the metric of that name."""
    with _context(study, n) as context:
        if metric is not None and metric not in (known := metric_names(context.view)):
            raise InvalidArgumentError(checks.unknown("metric", str(metric), known))
        measure = _curves.Measure(lookup.objective_in(context.view, objective_index), metric)
        return as_figure(_curves.curves(context, measure))


def family_tree(study: Study, n: int | None = None) -> Figure:
    """Plot which trial was forked from which, along the step axis."""
    with _context(study, n) as context:
        return as_figure(_tree.tree(context))


def schedule(study: Study, n: int | None = None, *, params: Sequence[str] | None = None) -> Figure:
    """Plot the winner's value of each parameter that forks changed, over the population's."""
    with _context(study, n) as context:
        names = _chosen(context, params, _schedule.mutated(context))
        return as_figure(_schedule.schedule(context, names))


def progress(study: Study, *, objective_index: int = 0) -> Figure:
    """Plot the best value against the steps that the study had spent."""
    with _context(study) as context:
        return as_figure(
            _progress.progress(context, lookup.objective_in(context.view, objective_index))
        )


def timeline(study: Study, n: int | None = None) -> Figure:
    """Plot what each worker ran, and when."""
    with _context(study, n) as context:
        return as_figure(_timeline.timeline(context))


def parallel_coordinates(
    study: Study, *, params: Sequence[str] | None = None, objective_index: int = 0
) -> Figure:
    """Plot a line for each trial, through its parameters to its values."""
    with _context(study) as context:
        names = _chosen(context, params, _importance.varied(context.view.trials))
        index = lookup.objective_in(context.view, objective_index)
        return as_figure(_parallel.parallel(context, names, index))


def slices(
    study: Study, *, params: Sequence[str] | None = None, objective_index: int = 0
) -> Figure:
    """Plot the value against each parameter."""
    with _context(study) as context:
        names = _chosen(context, params, _importance.varied(context.view.trials))
        return as_figure(
            _slices.slices(context, names, lookup.objective_in(context.view, objective_index))
        )


def importance(study: Study, *, objective_index: int = 0) -> Figure:
    """Plot `study.importance()` as bars."""
    with _context(study) as context:
        found = _importance.importance(
            context.view, lookup.objective_in(context.view, objective_index)
        )
        return as_figure(importance_bars(found))


def pareto_front(study: Study) -> Figure:
    """Plot the trials in each pair of objectives, with the front starred."""
    with _context(study) as context:
        return as_figure(_pareto.pareto(context))


def write_report(study: Study, path: str | os.PathLike[str]) -> None:
    """Write the whole report to an .html file, as `forktune export` does."""
    if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() != ".html":
        raise checks.refuse("path", "a path that ends in .html", path)
    page.write_report([driver_of(_checked(study))], Path(path).expanduser())


@contextmanager
def _context(study: Study, n: int | None = None) -> Iterator[ReportContext]:
    with driver_of(_checked(study)).reading() as view:
        yield ReportContext(driver_of(study), view, None if n is None else lookup.numbered(view, n))


def _checked(study: object) -> Study:
    if not isinstance(study, Study):
        raise checks.refuse("study", "a forktune.Study", study)
    return study


def _chosen(context: ReportContext, params: object, default: list[str]) -> list[str]:
    if params is None:
        return default
    if not isinstance(params, list | tuple) or not params:
        raise checks.refuse("params", "a list of parameters' names", params)
    for name in params:
        if name not in context.param_names:
            raise InvalidArgumentError(checks.unknown("parameter", str(name), context.param_names))
    return list(params)
