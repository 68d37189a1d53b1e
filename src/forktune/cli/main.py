"""The `forktune` command."""

import signal
import warnings
from typing import Any

import click
from click.shell_completion import get_completion_class

from forktune import __version__
from forktune.cli import (
    importing,
    job_scripts,
    pages,
    reading,
    recipe,
    running,
    simulating,
    sizes,
    steering,
)
from forktune.core.errors import ForktuneError, StaleAttemptError
from forktune.core.wording import printable


class _Stale(click.ClickException):
    exit_code = 3


class _Commands(click.Group):
    """A command group that shows errors and warnings as plain messages, never as tracebacks."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except StaleAttemptError as error:
            raise _Stale(_safe(error)) from error
        except BrokenPipeError:
            raise  # click ends quietly when a reader such as `head` leaves.
        except (ForktuneError, OSError) as error:
            raise click.ClickException(_safe(error)) from error
        except KeyboardInterrupt:
            ctx.exit(128 + signal.SIGINT)


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the completion script for SHELL: eval "$(forktune completion bash)"."""
    completer = get_completion_class(shell)
    assert completer is not None
    click.echo(completer(main, {}, "forktune", "_FORKTUNE_COMPLETE").source())


@click.group(
    cls=_Commands,
    commands=[
        *running.COMMANDS,
        *job_scripts.COMMANDS,
        *reading.COMMANDS,
        *pages.COMMANDS,
        *steering.COMMANDS,
        importing.import_results,
        *sizes.COMMANDS,
        *recipe.COMMANDS,
        simulating.simulate,
        completion,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit status: 0 done, 1 error, 2 wrong usage, 3 stale attempt, 130 Ctrl-C, 143 SIGTERM.",
)
@click.version_option(__version__, prog_name="forktune")
def main() -> None:
    """Tune hyperparameters with trials that can be pruned, paused, resumed and forked.

    SOURCE is a study file (.toml) or a database. Results go to stdout, and all else to stderr.
    """


def _safe(message: object) -> str:
    return "\n".join(map(printable, str(message).split("\n")))


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo(f"Warning: {_safe(message)}", err=True)
