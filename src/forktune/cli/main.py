"""The `forktune` command."""

import json
import signal
import warnings
from typing import Any

import click
import msgspec

from forktune.core.errors import ForktuneError, StorageError
from forktune.core.wording import count, printable
from forktune.storage import study_names
from forktune.study import Study, load


class _Commands(click.Group):
    """Mistakes and warnings come as plain messages, never as tracebacks."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except ForktuneError as error:
            raise click.ClickException(_safe(error)) from error
        except KeyboardInterrupt:
            ctx.exit(128 + signal.SIGINT)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="forktune", prog_name="forktune")
def main() -> None:
    """Tune hyperparameters with trials that can be pruned, paused, resumed and forked."""


_study_option = click.option(
    "--study", "name", metavar="NAME", help="Which study, if SOURCE holds several."
)


@main.command()
@click.argument("source")
@_study_option
@click.option("--json", "as_json", is_flag=True, help="Print the trials as a JSON list.")
def show(source: str, name: str | None, as_json: bool) -> None:
    """List the trials of the study in the database SOURCE. It only reads."""
    from forktune.ui.tables import study_lines

    with _open(source, name) as study:
        if as_json:
            # msgspec turns NaN and infinities into null; json escapes what a terminal might obey.
            click.echo(json.dumps(msgspec.json.decode(msgspec.json.encode(study.trials))))
        else:
            with study._driver.reading() as view:
                scheduler = study._driver.plugins.scheduler_if_known(view.settings.scheduler)
                click.echo("\n".join(study_lines(view, scheduler)))


@main.command()
@click.argument("source")
@click.argument("trial", type=click.IntRange(min=0), required=False)
@_study_option
def explain(source: str, trial: int | None, name: str | None) -> None:
    """Tell how TRIAL, by default the best, came about and why it ended as it did."""
    with _open(source, name) as study:
        click.echo(study.explain(trial))


@main.command()
@click.argument("source")
@_study_option
def verify(source: str, name: str | None) -> None:
    """Ask the scheduler for each decision again, and name the first that differs."""
    with _open(source, name) as study:
        click.echo(f"Replayed {count(study.verify(), 'decision')}: none differs from the log.")


@main.command()
def demo() -> None:
    """Watch population-based training tune a small neural network.

    The study is stored in forktune-demo.db. Interrupt it and run it again: it continues.
    """
    try:
        from forktune.cli.demo import run_demo
    except ModuleNotFoundError as error:
        raise click.ClickException(
            f"The demo needs {error.name}, from the extra 'demo'. In a clone of forktune, run: "
            "pip install '.[demo]'"
        ) from error
    run_demo()


def _open(source: str, name: str | None) -> Study:
    if name is None and len(names := study_names(source)) > 1:
        listed = ", ".join(map(repr, names))
        raise StorageError(f"{source} holds several studies: {listed}. Pick one with --study.")
    return load(name, source)


def _safe(message: object) -> str:
    return "\n".join(map(printable, str(message).split("\n")))


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo(f"Warning: {_safe(message)}", err=True)
