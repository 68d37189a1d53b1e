"""Trials and reports as pandas data frames."""

from collections.abc import Iterator, Sequence
from typing import Any

from forktune.analysis.facts import metric_names
from forktune.core.extras import needs_extra
from forktune.core.results import FrozenTrial
from forktune.core.view import StudyView
from forktune.ui.export import trial_rows, value_columns

with needs_extra("plots", "to_dataframe"):
    import pandas


def trial_frame(trials: Sequence[FrozenTrial], objectives: int) -> pandas.DataFrame:
    header, *rows = trial_rows(trials, objectives)
    frame = pandas.DataFrame(rows, columns=header, dtype=object)
    frame["state"] = frame["state"].map(str)
    kinds = dict.fromkeys(value_columns(objectives), "float64")
    kinds |= {"number": "int64", "start_step": "int64", "parent": "Int64", "last_step": "Int64"}
    kinds |= {"step": "Int64", "seconds": "float64", "cost": "float64", "discarded": "bool"}
    kinds |= {name: "Int64" for name in header if _has_gaps_among_integers(frame[name])}
    return frame.astype(kinds).infer_objects()


def report_frame(view: StudyView) -> pandas.DataFrame:
    values, metrics = value_columns(len(view.directions)), metric_names(view)
    kinds = dict.fromkeys(["number", "replicate", "step"], "int64")
    kinds |= dict.fromkeys([*values, *(f"metrics.{name}" for name in metrics)], "float64")
    return pandas.DataFrame(_reports(view, metrics), columns=list(kinds)).astype(kinds)


def _reports(view: StudyView, metrics: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    for trial in view.trials:
        for replicate, replica in enumerate(trial.replicas):
            for step, values in zip(replica.curve.steps, replica.curve.values, strict=True):
                named = replica.metrics.get(step, {})
                yield (trial.number, replicate, step, *values, *map(named.get, metrics))


def _has_gaps_among_integers(column: pandas.Series) -> bool:
    """Return whether a column holds integers and gaps, which pandas would turn into floats."""
    given = [value for value in column if value is not None]
    whole = all(type(value) is int and abs(value) < 2**63 for value in given)
    return whole and 0 < len(given) < len(column)
