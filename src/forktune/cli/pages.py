"""The commands that show a study as a page, or write it to a file. None imports a user's code."""

from contextlib import ExitStack
from pathlib import Path

import click

from forktune.cli.common import PATH, F, locate, open_source
from forktune.core.errors import InvalidArgumentError
from forktune.core.wording import count, printable
from forktune.reader import driver_of
from forktune.ui import export as exporting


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
        study = studies[0]
        database = driver_of(study).log.path
        if database and target.exists() and target.samefile(database):
            raise InvalidArgumentError(f"{out} is the study's database. Name another file.")
        if kind == ".html":
            from forktune.report.page import write_report

            write_report(list(map(driver_of, studies)), target)
            click.echo(printable(f"Wrote the report to {out}."), err=True)
            return
        trials, objectives = study.trials, len(study.directions)
    if kind == ".json":
        target.write_text(exporting.strict_json(trials) + "\n")
    else:
        rows = exporting.report_rows if reports else exporting.trial_rows
        exporting.write_csv(target, rows(trials, objectives))
    click.echo(printable(f"Wrote {count(len(trials), 'trial')} to {out}."), err=True)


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
def dashboard(
    source: str, names: tuple[str, ...], host: str, port: int | None, allowed: tuple[str, ...]
) -> None:
    """Serve the report, and keep it up to date as the study runs.

    The page lists the database's studies. With --study given several times, it compares those.
    """
    from forktune.dashboard.server import serve
    from forktune.dashboard.shelf import Shelf

    storage, own = locate(source)
    shelf = Shelf(storage, source, names or ([own] if own else []))
    serve(shelf, host, port, allowed, announce=click.echo)


COMMANDS = [export, dashboard]
