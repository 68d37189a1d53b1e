"""Trials as JSON and as CSV."""

import csv
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from forktune.analysis.facts import names_in
from forktune.core.results import FrozenTrial

_STARTS_A_FORMULA = ("=", "+", "-", "@")


def strict_json(value: object) -> str:
    # msgspec turns NaN and infinities into null; json escapes what a terminal might obey.
    return json.dumps(msgspec.json.decode(msgspec.json.encode(value)))


def trial_rows(trials: Sequence[FrozenTrial], objectives: int) -> Iterator[list[Any]]:
    params = names_in(trial.params for trial in trials)
    attrs = names_in(trial.attrs for trial in trials)
    constraints = names_in(trial.constraints for trial in trials)
    metrics = names_in(map(last_metrics, trials))
    yield [
        *("number", "state", *value_columns(objectives), "parent", "start_step", "last_step"),
        *(f"params.{name}" for name in params),
        *(f"attrs.{name}" for name in attrs),
        *("checkpoint", "reason", "step", "seconds", "cost", "discarded"),
        *(f"metrics.{name}" for name in metrics),
        *(f"constraints.{name}" for name in constraints),
    ]
    for trial in trials:
        yield [
            *(trial.number, trial.state, *(trial.values or [None] * objectives)),
            *(trial.parent, trial.start_step, max(trial.reports, default=None)),
            *map(trial.params.get, params),
            *map(trial.attrs.get, attrs),
            *(trial.checkpoint, trial.reason, trial.step),
            *(round(trial.seconds, 6), round(trial.cost, 9), trial.discarded),
            *map(last_metrics(trial).get, metrics),
            *map(trial.constraints.get, constraints),
        ]


def last_metrics(trial: FrozenTrial) -> dict[str, float]:
    """Return the latest value of each metric, up to the step that the trial is scored at."""
    until = (
        named for step, named in trial.metrics.items() if trial.step is None or step <= trial.step
    )
    return {name: value for named in until for name, value in named.items()}


def report_rows(trials: Sequence[FrozenTrial], objectives: int) -> Iterator[list[Any]]:
    yield ["number", "replicate", "step", *value_columns(objectives)]
    for trial in trials:
        for replicate, reports in enumerate(trial.replicate_reports):
            for step, value in reports.items():
                yield [trial.number, replicate, step, *([value] if objectives == 1 else value)]


def write_csv(path: Path, rows: Iterator[list[Any]]) -> None:
    # Without the byte-order mark, Excel misreads whatever is not ASCII.
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file).writerows([_cell(value) for value in row] for row in rows)


def value_columns(objectives: int) -> list[str]:
    return ["value"] if objectives == 1 else [f"value_{index}" for index in range(objectives)]


def _cell(value: object) -> object:
    """Return a CSV cell. Text that a spreadsheet would run as a formula gets an apostrophe."""
    if isinstance(value, list | dict):
        return strict_json(value)
    if isinstance(value, str) and (
        value.lstrip().startswith(_STARTS_A_FORMULA) or value[:1] in ("\t", "\r")
    ):
        return f"'{value}"
    return value
