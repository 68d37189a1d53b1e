"""The commands that train a trial's recipe again: as it was, stretched, or on fresh seeds."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import click

from forktune.cli.common import json_option, print_json, study_file_argument
from forktune.cli.sizes import size_from, size_option
from forktune.cli.study_file import StudyFile
from forktune.core.errors import NoResultError
from forktune.core.wording import printable, show_values
from forktune.running.objective import Objective
from forktune.running.options import WHERE_TO_TRAIN
from forktune.study import Study, load

F = TypeVar("F", bound=Callable[..., Any])


def _trains_again(command: F) -> F:
    for decorator in (
        json_option,
        click.option("--workers", type=int, help="In place of the file's."),
        size_option,
        click.option("--horizon", type=int, help="Stretch the schedule to so many steps."),
        click.argument("trial", type=click.IntRange(min=0), required=False),
        study_file_argument,
    ):
        command = decorator(command)
    return command


@contextmanager
def _opened(
    file: str, horizon: int | None, pairs: tuple[str, ...], workers: int | None
) -> Iterator[tuple[Study, Objective, dict[str, Any]]]:
    study_file = StudyFile.read(file)
    objective, given = study_file.objective(), study_file.run_options()
    options = {name: value for name, value in given.items() if name in WHERE_TO_TRAIN}
    options |= {"horizon": horizon, "size": size_from(pairs, None)}
    options |= {} if workers is None else {"workers": workers}
    with load(study_file.name, study_file.storage) as study:
        yield study, objective, {"progress": True} | options


def _shown(result: Any) -> dict[str, Any]:
    return {each.name: getattr(result, each.name) for each in fields(result) if each.repr}


@click.command()
@_trains_again
@click.option("--save", "folder", metavar="FOLDER", help="A new folder for the weights.")
def replay(trial: int | None, folder: str | None, as_json: bool, **how: Any) -> None:
    """Train the schedule of TRIAL, by default the best, again from step 0."""
    if folder and Path(folder).exists():
        raise click.UsageError(f"{folder} exists already. Name a new folder.")
    with _opened(**how) as (study, objective, options):
        result = study.replay(objective, trial, **options)
    if as_json:
        print_json(_shown(result) | {"reports": result.reports})
    else:
        click.echo(printable(f"The replay scored {show_values(result.values)}."))
    if folder:
        _keep(result.checkpoints, Path(folder))


def _keep(checkpoints: tuple[str | None, ...], folder: Path) -> None:
    for index, checkpoint in enumerate(checkpoints):
        if not checkpoint:
            raise NoResultError("The replay saved no weights, so there are none to keep.")
        place = folder / (f"checkpoint-{index}" if len(checkpoints) > 1 else "checkpoint")
        if Path(checkpoint).is_dir():
            shutil.copytree(checkpoint, place)
        else:
            place.mkdir(parents=True)
            shutil.copy2(checkpoint, place)


@click.command()
@_trains_again
@click.option("--seeds", type=int, default=5, show_default=True, help="How many fresh ones.")
@click.option("--confidence", type=float, default=0.95, show_default=True, help="Of the interval.")
def validate(trial: int | None, seeds: int, confidence: float, as_json: bool, **how: Any) -> None:
    """Train the schedule of TRIAL, by default the best, on seeds that tuning never used."""
    with _opened(**how) as (study, objective, options):
        result = study.validate(objective, trial, seeds=seeds, confidence=confidence, **options)
    if as_json:
        print_json(_shown(result))
    else:
        click.echo(result)


COMMANDS = [replay, validate]
