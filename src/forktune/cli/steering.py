"""The commands that change a stored study by hand. All work while a run is live."""

from contextlib import suppress
from pathlib import Path

import click

from forktune.analysis.facts import latest_space, names_in
from forktune.cli.common import PATH, from_source, json_option, locate, open_source, print_json
from forktune.cli.study_file import StudyFile
from forktune.core.checks import Scalar
from forktune.core.results import numbered
from forktune.core.space import Numeric, Space
from forktune.core.wording import count, printable, show_trials
from forktune.operations.cleaning import disk_use
from forktune.operations.steering import Steering
from forktune.reader import driver_of
from forktune.study import Study
from forktune.study import delete as delete_study
from forktune.study import rename as rename_study
from forktune.ui.tables import aligned

_TRIAL = click.IntRange(min=0)
_again_option = click.option("--again", is_flag=True, help="Do it though it was done before.")


@click.command()
@from_source
@click.argument("trial", type=_TRIAL, required=False)
def stop(source: str, name: str | None, trial: int | None) -> None:
    """Prune TRIAL. With no TRIAL, have every live run save and end."""
    with open_source(source, name) as study:
        study.stop(trial)
    if trial is None:
        _say("Live runs will save and end at their trials' next reports.")
    else:
        _say(f"Stopped trial {trial}. `forktune resume` would have it go on.")


@click.command()
@from_source
@click.argument("trial", type=_TRIAL)
def resume(source: str, name: str | None, trial: int) -> None:
    """Have a paused or pruned TRIAL train to the horizon, ahead of all others."""
    with open_source(source, name) as study:
        study.resume(trial)
        restarts = not any(study.lineage(trial)[-1].checkpoints)
    _say(
        f"Trial {trial} is first in line." + " It has no checkpoint, so it starts again." * restarts
    )


@click.command()
@from_source
@click.argument("trials", type=_TRIAL, nargs=-1, required=True)
@click.option("--reason", help="Why, for the record.")
def discard(source: str, name: str | None, trials: tuple[int, ...], reason: str | None) -> None:
    """Throw out TRIALS and their descendants: they stop, and count for nothing."""
    with open_source(source, name) as study:
        numbers = study.discard(trials, reason)
    _say(f"Discarded {show_trials(numbers)}." if numbers else "They were discarded already.")


@click.command()
@from_source
@click.argument("trials", type=_TRIAL, nargs=-1, required=True)
def restore(source: str, name: str | None, trials: tuple[int, ...]) -> None:
    """Undo the discarding of TRIALS."""
    with open_source(source, name) as study:
        numbers = study.restore(trials)
    _say(f"Restored {show_trials(numbers)}." if numbers else "They were not discarded.")


@click.command()
@from_source
@click.argument("trial", type=_TRIAL)
@click.argument("changes", nargs=-1, metavar="[NAME=VALUE]...")
@click.option(
    "--step", type=int, help="The checkpoint's step.  [default: the last before the horizon]"
)
@_again_option
def fork(
    source: str,
    name: str | None,
    trial: int,
    changes: tuple[str, ...],
    step: int | None,
    again: bool,
) -> None:
    """Queue a child of TRIAL with some parameters changed, and print its number."""
    with open_source(source, name) as study:
        with driver_of(study).reading() as view:
            spaces, known = dict(numbered(view, trial).spaces), len(view.trials)
        params: dict[str, Scalar] = {}
        for change in changes:
            key, equals, text = change.partition("=")
            if not equals or key in params:
                raise click.UsageError(f"Give each change once, as NAME=VALUE, not {change!r}.")
            params[key] = _value(text, spaces.get(key))
        child = study.lineage(study.fork(trial, params, step=step, again=again))[-1]
        unit = study.unit
    click.echo(child.number)
    if child.number < known:
        _say(f"That fork exists already, and is {child.state}. Pass --again for another.")
    else:
        _say(f"It starts from {unit} {child.start_step} of trial {trial}, when a run has a worker.")


@click.command("import")
@from_source
@click.argument("file", type=PATH, metavar="FILE.csv")
@click.option(
    "--value",
    "values",
    multiple=True,
    metavar="COLUMN",
    help="The scores' column.  [default: value]",
)
@click.option(
    "--ignore", "ignored", multiple=True, metavar="COLUMN", help="A column that is no parameter."
)
@click.option(
    "--choices", multiple=True, metavar="NAME", help="A parameter that mixes words and numbers."
)
@click.option(
    "--decimal", type=click.Choice(["point", "comma"]), help="If the file does not show which."
)
@_again_option
def import_results(
    source: str,
    name: str | None,
    file: str,
    values: tuple[str, ...],
    ignored: tuple[str, ...],
    choices: tuple[str, ...],
    decimal: str | None,
    again: bool,
) -> None:
    """Add results from elsewhere, all or none. They rank, and teach the sampler.

    FILE has a row for each trial: a plain table, Optuna's trials_dataframe, or an export.
    """
    from forktune.cli.csv_results import Options, read_results

    study, declared = _open_or_create(source, name)
    with study:
        with driver_of(study).reading() as view:
            names = names_in(trial.spaces for trial in view.trials)
            found = {key: space for key in names if (space := latest_space(view.trials, key))}
            options = Options(
                values=values,
                ignored=ignored,
                choices=choices,
                decimal_comma=None if decimal is None else decimal == "comma",
                spaces=found | declared,
            )
            imported, known = read_results(Path(file), view, options), len(view.trials)
        numbers = Steering(driver_of(study)).add(imported.results, again=again)
    new = [number for number in numbers if number >= known]
    said = [f"Added {show_trials(new)}." if new else "Added nothing.", *imported.notes]
    if old := len(numbers) - len(new):
        said.append(f"The study had {count(old, 'row')} already. Pass --again to repeat them.")
    _say(" ".join(said))


@click.command()
@from_source
@click.option("--paused", is_flag=True, help="Those of paused trials too, which then start again.")
@click.option("--dry-run", is_flag=True, help="Only show what is kept, and what would go.")
@json_option
def clean(source: str, name: str | None, paused: bool, dry_run: bool, as_json: bool) -> None:
    """Delete the checkpoints that are kept only in case, and show what the others are for."""
    with open_source(source, name) as study:
        deleted = study.clean(paused=paused, dry_run=dry_run)
        kept = disk_use(driver_of(study))
    if as_json:
        uses = {"kept": [use._asdict() for use in kept]} if dry_run else {}
        print_json({"would_delete" if dry_run else "deleted": deleted} | uses)
        return
    click.echo(f"{'Would delete' if dry_run else 'Deleted'} {count(deleted, 'checkpoint')}.")
    rows = [[use.purpose, str(use.checkpoints), f"{use.bytes / 1e6:,.1f}"] for use in kept]
    for line in aligned([["kept for", "checkpoints", "MB"], *rows]) if rows else ():
        click.echo(line, err=not dry_run)


@click.command()
@from_source
@click.option("--yes", is_flag=True, help="Do not ask first.")
def delete(source: str, name: str | None, yes: bool) -> None:
    """Delete a study and its managed checkpoints."""
    with open_source(source, name) as study, driver_of(study).reading() as view:
        name, trials, checkpoints = view.name, len(view.trials), len(view.managed)
    what = f"study {name!r}, with {count(trials, 'trial')} and {count(checkpoints, 'checkpoint')}"
    if not yes:
        click.confirm(printable(f"Delete {what}?"), abort=True, err=True)
    delete_study(name, locate(source)[0])
    _say(f"Deleted {what}.")


@click.command()
@from_source
@click.argument("new")
def rename(source: str, name: str | None, new: str) -> None:
    """Give a study the name NEW."""
    with open_source(source, name) as study:
        name = study.name
    storage, named_in_file = locate(source)
    rename_study(name, new, storage)
    reminder = f" Change the name in {source} too, or it will start a new study."
    _say(f"Renamed {name!r} to {new!r}." + reminder * (named_in_file == name))


def _open_or_create(source: str, name: str | None) -> tuple[Study, dict[str, Space]]:
    """A study file's study need not have run yet. Also return the spaces that the file declares."""
    if name is None and locate(source)[1] is not None:
        file = StudyFile.read(source)
        return file.open(), file.space
    return open_source(source, name), {}


def _value(text: str, space: Space | None) -> Scalar:
    if space and not isinstance(space, Numeric):
        for option in space.options:
            if text == option or (
                not isinstance(option, str) and text.lower() == str(option).lower()
            ):
                return option
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def _say(message: str) -> None:
    click.echo(printable(message), err=True)


COMMANDS = [stop, resume, discard, restore, fork, import_results, clean, delete, rename]
