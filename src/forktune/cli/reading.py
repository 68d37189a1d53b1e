"""The commands on a stored study. All but `clean` only read, and none imports a user's code."""

from pathlib import Path

import click

from forktune.cli.common import (
    PATH,
    from_source,
    json_option,
    locate,
    open_source,
    print_json,
    print_lines,
)
from forktune.core.errors import InvalidArgumentError
from forktune.core.wording import count, printable
from forktune.reader import driver_of
from forktune.storage import study_names
from forktune.study import load
from forktune.ui import export as exporting
from forktune.ui import tables
from forktune.ui.status import best_text
from forktune.ui.text import counts_text

_trial_argument = click.argument("trial", type=click.IntRange(min=0), required=False)


@click.command()
@from_source
@json_option
def show(source: str, name: str | None, as_json: bool) -> None:
    """List the trials."""
    with open_source(source, name) as study:
        if as_json:
            print_json(study.trials)
            return
        with driver_of(study).reading() as view:
            scheduler = driver_of(study).plugins.scheduler_if_known(view.settings.scheduler)
            print_lines(tables.study_lines(view, scheduler))


@click.command()
@from_source
@json_option
def best(source: str, name: str | None, as_json: bool) -> None:
    """Print the best trial, or with several objectives the Pareto front."""
    with open_source(source, name) as study:
        several = len(study.directions) > 1
        trials = study.pareto_front if several else [study.best]
        if as_json:
            print_json(trials if several else trials[0])
            return
        for trial in trials:
            print_lines(tables.result_lines(trial, study.schedule(trial.number), study.unit))


@click.command()
@from_source
@_trial_argument
@json_option
def explain(source: str, name: str | None, trial: int | None, as_json: bool) -> None:
    """Tell why TRIAL, by default the best, ended as it did."""
    with open_source(source, name) as study:
        number = study.best.number if trial is None else trial
        lines = study.explain(number).split("\n")
    print_json({"trial": number, "story": lines}) if as_json else print_lines(lines)


@click.command()
@from_source
@_trial_argument
@json_option
def lineage(source: str, name: str | None, trial: int | None, as_json: bool) -> None:
    """Draw the family tree of TRIAL, by default the best.

    Its own line is starred. The JSON is that line, from the root down.
    """
    with open_source(source, name) as study:
        line = study.lineage(trial)
        if as_json:
            print_json(line)
            return
        with driver_of(study).reading() as view:
            print_lines(tables.tree_lines(view, [ancestor.number for ancestor in line]))


@click.command()
@from_source
@json_option
def verify(source: str, name: str | None, as_json: bool) -> None:
    """Replay every decision, and name the first that differs."""
    with open_source(source, name) as study:
        checked = study.verify()
    if as_json:
        print_json({"decisions": checked})
    else:
        click.echo(f"Replayed {count(checked, 'decision')}: none differs from the log.")


@click.command()
@from_source
@click.argument("out", type=PATH)
@click.option("--reports", is_flag=True, help="In a CSV, a row for each report, not each trial.")
def export(source: str, name: str | None, out: str, reports: bool) -> None:
    """Write the report to OUT.html, or the trials to OUT.csv or OUT.json."""
    target = Path(out)
    if (kind := target.suffix.lower()) not in (".html", ".csv", ".json"):
        raise InvalidArgumentError(f"{out} must end in .html, .csv or .json.")
    if reports and kind != ".csv":
        raise InvalidArgumentError(f"--reports is for a .csv. Leave it out for {out}.")
    with open_source(source, name) as study:
        database = driver_of(study).log.path
        if database and target.exists() and target.samefile(database):
            raise InvalidArgumentError(f"{out} is the study's database. Name another file.")
        if kind == ".html":
            from forktune.report.page import write_report

            write_report(driver_of(study), target)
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
@from_source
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
    source: str, name: str | None, host: str, port: int | None, allowed: tuple[str, ...]
) -> None:
    """Serve the report, and keep it up to date as the study runs."""
    from forktune.dashboard.server import serve

    with open_source(source, name) as study:
        serve(driver_of(study), host, port, allowed, announce=click.echo)


@click.command()
@from_source
@json_option
def clean(source: str, name: str | None, as_json: bool) -> None:
    """Delete the checkpoints that are kept only for future forks."""
    with open_source(source, name) as study:
        deleted = study.clean()
    if as_json:
        print_json({"deleted": deleted})
    else:
        click.echo(f"Deleted {count(deleted, 'checkpoint')}.")


@click.command()
@click.argument("source", type=PATH)
@json_option
def studies(source: str, as_json: bool) -> None:
    """List the studies in a database."""
    storage, _ = locate(source)
    records, rows = [], [["study", "scheduler", "result", "trials"]]
    for name in study_names(storage):
        with load(name, storage) as study, driver_of(study).reading() as view:
            scheduler = view.settings.scheduler.name
            rows.append([printable(name), printable(scheduler), best_text(view), counts_text(view)])
            records.append(
                {
                    "name": name,
                    "directions": view.directions,
                    "scheduler": scheduler,
                    "trials": len(view.trials),
                    "steps": view.steps_spent,
                }
            )
    print_json(records) if as_json else print_lines(tables.aligned(rows))


COMMANDS = [show, best, explain, lineage, verify, export, dashboard, clean, studies]
