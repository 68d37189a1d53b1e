"""The commands that show a study as a page, or write it to a file. None imports a user's code."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

import click

from forktune.cli import actions
from forktune.cli.common import PATH, F, locate, open_source
from forktune.core.errors import InvalidArgumentError
from forktune.core.wording import count, printable
from forktune.results.export import strict_json, write_csv
from forktune.results.masking import Mask
from forktune.results.table import file_columns, report_columns
from forktune.storage import MEMORY
from forktune.study import driver_of


def _from_studies(command: F) -> F:
    text = "Which study, if SOURCE holds several. Repeat it to compare them."
    named = click.option("--study", "names", metavar="NAME", multiple=True, help=text)(command)
    return click.argument("source", type=PATH)(named)


@click.command()
@_from_studies
@click.argument("out", type=PATH)
@click.option("--reports", is_flag=True, help="In a CSV, a row for each report, not each trial.")
def export(source: str, names: tuple[str, ...], out: str, reports: bool) -> None:
    """Write the report to OUT.html, or the trials to OUT.csv or OUT.json.

    With --study given several times, the report compares those studies.
    """
    target = Path(out)
    if (kind := target.suffix.lower()) not in (".html", ".csv", ".json"):
        raise InvalidArgumentError(f"{out} must end in .html, .csv or .json.")
    if reports and kind != ".csv":
        raise InvalidArgumentError(f"--reports is for a .csv. Leave it out for {out}.")
    if len(set(names)) > 1 and kind != ".html":
        raise InvalidArgumentError(f"{out} holds one study. Give one --study, or export to .html.")
    with ExitStack() as stack:
        studies = [
            stack.enter_context(open_source(source, n)) for n in dict.fromkeys(names or [None])
        ]
        driver = driver_of(studies[0])
        database = driver.log.path
        if database and target.exists() and target.samefile(database):
            raise InvalidArgumentError(f"{out} is the study's database. Name another file.")
        if kind == ".html":
            from forktune.report.page import write_report

            write_report(list(map(driver_of, studies)), target, _study_file(source))
            click.echo(printable(f"Wrote the report to {out}."), err=True)
            return
        with driver.reading() as view:
            if kind == ".json":
                mask, locate = Mask.of(view), driver.store.locate
                trials = [mask.frozen(view, trial.number, locate) for trial in view.trials]
                target.write_text(strict_json(trials) + "\n")
            elif reports:
                write_csv(target, report_columns(view))
            else:
                write_csv(target, file_columns(view, driver.store.locate))
            click.echo(printable(f"Wrote {count(len(view.trials), 'trial')} to {out}."), err=True)


@click.command()
@_from_studies
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help="The port to listen on.  [default: 8321, or any other if that is taken]",
)
@click.option(
    "--allow-host",
    "allowed",
    metavar="NAME",
    multiple=True,
    help="Another name that browsers reach it by, such as a proxy's. May be repeated.",
)
@click.option("--read-only", is_flag=True, help="Have no buttons that change a study.")
def dashboard(
    source: str,
    names: tuple[str, ...],
    host: str,
    port: int | None,
    allowed: tuple[str, ...],
    read_only: bool,
) -> None:
    """Watch a study as it runs, and steer it, in a browser.

    The page lists the database's studies, and waits for one that does not exist yet. With --study
    given several times, it compares those.
    """
    from forktune.report.dashboard.server import serve
    from forktune.report.dashboard.shelf import Shelf

    storage, own = locate(source)
    if storage == MEMORY:
        raise InvalidArgumentError("No other process can see a study in memory. Name a database.")
    first = names or ([own] if own else [])
    shelf = Shelf(storage, first, _study_file(source), steerable=not read_only)

    def announce(address: str) -> None:
        click.echo(address)
        if shelf.awaited:
            click.echo(printable(f"{shelf.awaited} The page waits for it."), err=True)

    steer = None if read_only else partial(actions.steer, storage)
    serve(shelf, steer, host, port, allowed, announce)


def _study_file(source: str) -> str | None:
    return source if locate(source)[1] else None


COMMANDS = [export, dashboard]
