"""The commands that change a stored study by hand. All work while a run is live."""

import click

from forktune.cli import actions
from forktune.cli.common import from_source, json_option, locate, open_source, print_json
from forktune.core.wording import count, printable
from forktune.results.text import aligned
from forktune.study import delete as delete_study
from forktune.study import driver_of
from forktune.study import rename as rename_study
from forktune.study.cleaning import disk_use

_TRIAL = click.IntRange(min=0)
_again_option = click.option("--again", is_flag=True, help="Do it though it was done before.")


@click.command()
@from_source
@click.argument("trial", type=_TRIAL, required=False)
def stop(source: str, name: str | None, trial: int | None) -> None:
    """Prune TRIAL. With no TRIAL, have every live run save and end."""
    with open_source(source, name) as study:
        _say(actions.stop(study, trial))


@click.command()
@from_source
@click.argument("trial", type=_TRIAL)
def resume(source: str, name: str | None, trial: int) -> None:
    """Have a paused or pruned TRIAL train to the horizon, ahead of all others."""
    with open_source(source, name) as study:
        _say(actions.resume(study, trial))


@click.command()
@from_source
@click.argument("trials", type=_TRIAL, nargs=-1, required=True)
@click.option("--reason", help="Why, for the record.")
def discard(source: str, name: str | None, trials: tuple[int, ...], reason: str | None) -> None:
    """Throw out TRIALS and their descendants: they stop, and count for nothing."""
    with open_source(source, name) as study:
        _say(actions.discard(study, trials, reason))


@click.command()
@from_source
@click.argument("trials", type=_TRIAL, nargs=-1, required=True)
def restore(source: str, name: str | None, trials: tuple[int, ...]) -> None:
    """Undo the discarding of TRIALS."""
    with open_source(source, name) as study:
        _say(actions.restore(study, trials))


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
    texts: dict[str, str] = {}
    for change in changes:
        key, equals, text = change.partition("=")
        if not equals or key in texts:
            raise click.UsageError(f"Give each change once, as NAME=VALUE, not {change!r}.")
        texts[key] = text
    with open_source(source, name) as study:
        outcome = actions.fork(study, trial, texts, step, again=again)
    click.echo(outcome.trial)
    _say(outcome.message)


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


def _say(message: str) -> None:
    click.echo(printable(message), err=True)


COMMANDS = [stop, resume, discard, restore, fork, clean, delete, rename]
