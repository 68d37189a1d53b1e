"""The commands that set up and run a study."""

import json
from importlib import resources
from pathlib import Path
from typing import Any

import click

from forktune.cli import tables
from forktune.cli.common import PATH, json_option, print_json, print_lines, study_file_argument
from forktune.cli.copying import copy
from forktune.cli.schema import study_file_schema
from forktune.cli.study_file import StudyFile
from forktune.core.errors import InvalidArgumentError
from forktune.core.wording import printable

SCHEMA_FILE = "forktune.schema.json"
_LIMITS = {"trials", "budget", "max_cost", "timeout", "patience"}


@click.command()
@click.argument("file", type=PATH, default="study.toml")
def init(file: str) -> None:
    """Write a commented study file, and its JSON Schema for editors."""
    path = Path(file)
    if path.suffix != ".toml":
        raise InvalidArgumentError(f"{file} must end in .toml.")
    if path.exists():
        raise InvalidArgumentError(f"{file} exists already. Name another file.")
    template = resources.files("forktune.cli").joinpath("template.toml").read_text()
    path.write_text(
        template.replace('"my-study"', json.dumps(path.stem, ensure_ascii=False)), "utf-8"
    )
    path.with_name(SCHEMA_FILE).write_text(json.dumps(study_file_schema(), indent=1) + "\n")
    click.echo(printable(f"Wrote {file} and {SCHEMA_FILE}. Next: forktune run {file}"), err=True)


@click.command()
def schema() -> None:
    """Print the JSON Schema of a study file."""
    click.echo(json.dumps(study_file_schema(), indent=1))


@click.command()
@study_file_argument
@click.option("--trials", type=int, help="In place of the file's.")
@click.option("--budget", type=int, help="In place of the file's.")
@click.option("--max-cost", type=float, help="In place of the file's.")
@click.option("--workers", type=int, help="In place of the file's.")
@json_option
def run(file: str, as_json: bool, **overrides: float | None) -> None:
    """Run a study file or a W&B sweep file, or carry it on, and print the best trial."""
    study_file = StudyFile.read(file)
    given: dict[str, Any] = {key: value for key, value in overrides.items() if value is not None}
    objective = study_file.objective()
    options = study_file.run_options() | given
    if (
        study_file.sweep
        and study_file.sweep.given["method"] != "grid"
        and not options.keys() & _LIMITS
    ):
        raise InvalidArgumentError(f"{file} would never end. Add run_cap, or pass --trials.")
    study_file.check_run(objective, options)
    with study_file.open() as study:
        summary = study.run(objective, **options)
        if as_json:
            print_json(summary)
        else:
            for trial in [summary.best] if summary.best else study.pareto_front:
                print_lines(tables.result_lines(trial, study.schedule(trial.number), study.unit))
    if summary.stopped_by == "failures":
        raise SystemExit(1)


@click.command()
@click.option("--pbt", is_flag=True, help="Use population-based training instead.")
def demo(pbt: bool) -> None:
    """Watch Auto(fork=True) tune a small neural network, beside searches without forks.

    The study is stored in forktune-demo.db. Interrupt it and run it again: it continues.
    """
    try:
        from forktune.cli.demo import AUTO, PBT, run_demo
    except ModuleNotFoundError as error:
        raise click.ClickException(
            f"The demo needs {error.name}, from the extra 'demo'. In a clone of forktune, run: "
            "pip install '.[demo]'"
        ) from error
    run_demo(PBT if pbt else AUTO)


COMMANDS = [init, schema, run, copy, demo]
