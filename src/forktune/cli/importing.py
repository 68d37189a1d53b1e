"""`forktune import`: results from a table, or from another tool's export."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from forktune.cli.common import PATH, from_source, locate, open_source
from forktune.cli.study_file import StudyFile
from forktune.core.space import Space
from forktune.core.wording import count, printable, show_trials
from forktune.results.facts import latest_space, names_in
from forktune.study import Study, driver_of
from forktune.study.steering import Steering

_MARKS = {
    "point": ".",
    "comma": ",",
    "semicolon": ";",
    "tab": "\t",
    "bar": "|",
    "space": " ",
    "apostrophe": "'",
}


def _columns(option: str, name: str, text: str) -> Callable[[Any], Any]:
    return click.option(option, name, multiple=True, metavar="COLUMN", help=text)


def _mark(option: str, words: str, text: str) -> Callable[[Any], Any]:
    kind = click.Choice(words.split())
    return click.option(option, type=kind, callback=lambda _, __, word: _MARKS.get(word), help=text)


@click.command("import")
@from_source
@click.argument("file", type=PATH, metavar="FILE.csv")
@_columns("--value", "values", "The scores, one for each objective.  [default: value]")
@_columns("--param", "params", "A parameter. With any, no other column is one.")
@_columns("--ignore", "ignored", "A column to leave out.")
@_columns("--choices", "choices", "A parameter that mixes text and numbers.")
@click.option(
    "--header",
    "header_line",
    type=click.IntRange(1, 10**6),
    default=1,
    metavar="LINE",
    help="The line with the columns' names, if a title comes first.",
)
@_mark("--delimiter", "comma semicolon tab bar", "[default: the one in the header]")
@_mark("--decimal", "point comma", "[default: point]")
@_mark("--thousands", "comma point space apostrophe", "[default: none]")
@click.option("--again", is_flag=True, help="Add rows though they were added before.")
def import_results(source: str, name: str | None, file: str, again: bool, **given: Any) -> None:
    """Add results from elsewhere, all or none. They rank, and teach the sampler.

    FILE has a row for each trial: a plain table, or an export of W&B, MLflow, Ray Tune, Optuna,
    scikit-learn or forktune.
    """
    from forktune.cli.csv_results import Options, read_results

    if given["thousands"] == (given["decimal"] or "."):
        raise click.UsageError("--thousands is also the decimal mark. Pass the other as --decimal.")
    study, declared = _open_or_create(source, name)
    with study:
        with driver_of(study).reading() as view:
            names = names_in(trial.spaces for trial in view.trials)
            found = {key: space for key in names if (space := latest_space(view.trials, key))}
            options = Options(**given, spaces=found | declared)
            imported, known = read_results(Path(file), view, options), len(view.trials)
        numbers = Steering(driver_of(study)).add(imported.results, again=again)
    new = [number for number in numbers if number >= known]
    said = [f"Added {show_trials(new)}." if new else "Added nothing.", *imported.notes]
    if old := len(numbers) - len(new):
        said.append(f"The study had {count(old, 'row')} already. Pass --again to repeat them.")
    click.echo(printable(" ".join(said)), err=True)


def _open_or_create(source: str, name: str | None) -> tuple[Study, dict[str, Space]]:
    """A study file's study need not have run yet. Also return the spaces that the file declares."""
    if name is None and locate(source)[1] is not None:
        file = StudyFile.read(source)
        return file.open(), dict(file.space)
    return open_source(source, name), {}
