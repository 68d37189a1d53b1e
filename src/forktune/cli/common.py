"""What the commands share: their options, finding a study, and printing."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import click

from forktune.cli.study_file import STUDY_FILES, StudyFile
from forktune.core.errors import StorageError
from forktune.results.export import strict_json
from forktune.storage import hide_passwords, study_names
from forktune.study import Study, load

F = TypeVar("F", bound=Callable[..., Any])

PATH = click.Path(readable=False)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
study_file_argument = click.argument("file", type=PATH, metavar="STUDY.toml")


def from_source(command: F) -> F:
    """Add the argument SOURCE, and the option that picks one of its studies."""
    text = "Which study, if SOURCE holds several."
    named = click.option("--study", "name", metavar="NAME", help=text)(command)
    return click.argument("source", type=PATH)(named)


def locate(source: str) -> tuple[str, str | None]:
    """Return the storage that SOURCE stands for, and its study's name if it is a study file."""
    if source.lower().endswith(STUDY_FILES) and "://" not in source:
        file = StudyFile.read(source)
        return file.storage, file.name
    return source, None


def open_source(source: str, name: str | None) -> Study:
    storage, own_name = locate(source)
    if (name := name or own_name) is None and len(names := study_names(storage)) > 1:
        listed = ", ".join(map(repr, names))
        raise StorageError(
            f"{hide_passwords(source)} holds several studies: {listed}. Pick one with --study."
        )
    return load(name, storage)


def print_json(value: object) -> None:
    click.echo(strict_json(value))


def print_lines(lines: Iterable[str]) -> None:
    click.echo("\n".join(lines))
