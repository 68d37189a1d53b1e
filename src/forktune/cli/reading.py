"""The commands that read a stored study. None imports a user's code."""

from pathlib import Path

import click

from forktune.cli import tables
from forktune.cli.common import (
    PATH,
    from_source,
    json_option,
    locate,
    open_source,
    print_json,
    print_lines,
)
from forktune.core import checks, lookup, wording
from forktune.core.errors import InvalidArgumentError
from forktune.core.wording import count, printable
from forktune.driver.expired_leases import interrupted_trials
from forktune.results import filters
from forktune.results.baseline import gain_over_baseline
from forktune.results.chronicle import Chronicle
from forktune.results.comparison import Progress, side_by_side
from forktune.results.masking import Mask
from forktune.results.parameter_formats import FORMATS
from forktune.results.table import screen_columns
from forktune.results.text import aligned, counts_text, plural
from forktune.running.display.status import best_text
from forktune.storage import hide_passwords, study_names
from forktune.study import driver_of, load

_trial_argument = click.argument("trial", type=click.IntRange(min=0), required=False)
_LAST_OF_A_SCHEDULE = (
    "Warning: it trained under a schedule, and these are only its last values. `forktune best` "
    "shows the whole schedule."
)


@click.command()
@from_source
@click.option("--sort", metavar="COLUMN", help="value is the best first. -COLUMN reverses.")
@click.option("--where", multiple=True, metavar="TEST", help="Such as 'lr<0.01 and act=relu'.")
@click.option(
    "--state",
    "states",
    multiple=True,
    type=click.Choice([*filters.STATES, "infeasible"], case_sensitive=False),
    help="Only trials in this state. May be repeated.",
)
@click.option(
    "--top", type=click.IntRange(min=1), metavar="N", help="The first N; by default the best."
)
@json_option
def show(
    source: str,
    name: str | None,
    sort: str | None,
    where: tuple[str, ...],
    states: tuple[str, ...],
    top: int | None,
    as_json: bool,
) -> None:
    """List the trials.

    A column is number, state, value, step, parent, seconds or cost, or the name of a parameter,
    metric, attribute or constraint.
    """
    with open_source(source, name) as study, driver_of(study).reading() as view:
        driver = driver_of(study)
        columns = screen_columns(view, driver.use_log(lambda: interrupted_trials(view, driver.log)))
        order = sort or ("value" if top else "trial.number")
        numbers = filters.select(view, columns, where, states, order)[:top]
        mask = Mask.of(view)
        if as_json:
            print_json([mask.frozen(view, number, driver.store.locate) for number in numbers])
        else:
            scheduler = driver.plugins.scheduler_if_known(view.settings.scheduler)
            print_lines(tables.study_lines(mask.view(view), scheduler, columns, numbers))


@click.command()
@from_source
@click.option(
    "--format",
    "form",
    type=click.Choice(list(FORMATS), case_sensitive=False),
    help="Print only its parameters, for another program to read.",
)
@click.option("--out", type=PATH, metavar="FOLDER", help="Save its weights and parameters there.")
@click.option("--trial", "number", type=click.IntRange(min=0), help="That trial, not the best.")
@json_option
def best(
    source: str,
    name: str | None,
    form: str | None,
    out: str | None,
    number: int | None,
    as_json: bool,
) -> None:
    """Print the best trial, or with several objectives the Pareto front."""
    if form and as_json:
        raise click.UsageError("Give --format or --json, not both.")
    with open_source(source, name) as study:
        several = len(study.directions) > 1 and number is None and not (form or out)
        trials = study.pareto_front if several else study.lineage(number)[-1:]
        if out:
            folder = study.save(out, trials[0].number)
            click.echo(printable(f"Saved trial {trials[0].number} in {folder}."), err=True)
        if form:
            *earlier, (_, scored_with) = study.schedule(trials[0].number)
            click.echo(FORMATS[form](trials[0].params | scored_with))
            if earlier:
                click.echo(_LAST_OF_A_SCHEDULE, err=True)
        elif as_json:
            print_json(trials if several else trials[0])
        else:
            for trial in trials:
                print_lines(tables.result_lines(trial, study.schedule(trial.number), study.unit))
            with driver_of(study).reading() as view:
                if number is None and (gain := gain_over_baseline(view)):
                    print_lines(["", gain])


@click.command()
@from_source
@json_option
def advise(source: str, name: str | None, as_json: bool) -> None:
    """Say what the study shows about its own set-up, and what to change."""
    with open_source(source, name) as study:
        findings = study.advise()
    if as_json:
        print_json(findings)
    elif findings:
        click.echo(
            "\n\n".join(f"{printable(f.evidence)}\n-> {printable(f.advice)}" for f in findings)
        )
    else:
        click.echo("No finding: nothing stands out, or there are too few trials to tell.", err=True)


@click.command()
@click.argument("sources", type=PATH, nargs=-1, required=True, metavar="SOURCE...")
@click.option(
    "--study", "names", multiple=True, metavar="NAME", help="Only these. May be repeated."
)
@json_option
def compare(sources: tuple[str, ...], names: tuple[str, ...], as_json: bool) -> None:
    """Set studies side by side, by the best that each had after the same training.

    A database stands for all of its studies.
    """
    places = [locate(source) for source in sources]
    held = [
        (name, storage)
        for storage, own in places
        for name in ([own] if own else study_names(storage))
    ]
    for name in {*names} - {name for name, _ in held}:
        raise InvalidArgumentError(checks.unknown("study", name, [name for name, _ in held]))
    chosen = [pair for pair in dict.fromkeys(held) if not names or pair[0] in names]
    if len(chosen) < 2:
        raise InvalidArgumentError("It takes two studies to compare. Name another source.")
    found = []
    for pair in chosen:
        with load(*pair) as study, driver_of(study).reading() as view:
            chronicle = Chronicle(view.settings).caught_up(view, driver_of(study).events)
            found.append(Progress.of(view, chronicle))
    rows = side_by_side(found)
    header = ["study", "scheduler", "trials", printable(plural(found[0].settings.unit))]
    lines = [[*header, *(f"best after {mark:,}" for mark in rows[0]["best_after"]), "best now"]]
    for row, (_, storage) in zip(rows, chosen, strict=True):
        if len(dict(chosen)) < len(chosen):
            row["study"] += f" ({Path(hide_passwords(storage)).name})"
        cells = (*list(row.values())[:4], *row["best_after"].values(), row["best"])
        lines.append(["" if cell is None else printable(wording.show(cell)) for cell in cells])
    print_json(rows) if as_json else print_lines(aligned(lines))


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
    with open_source(source, name) as study, driver_of(study).reading() as view:
        mask, locate = Mask.of(view), driver_of(study).store.locate
        line = [each.number for each in lookup.lineage(view, lookup.trial_or_best(view, trial))]
        if as_json:
            print_json([mask.frozen(view, number, locate) for number in line])
        else:
            print_lines(tables.tree_lines(mask.view(view), line))


@click.command()
@from_source
@json_option
def verify(source: str, name: str | None, as_json: bool) -> None:
    """Replay every decision, and name the first that differs."""
    with open_source(source, name) as study:
        checked = study.verify()
    if as_json:
        print_json(
            {"decisions": int(checked)} | ({"taken": checked.taken} if checked.taken else {})
        )
        return
    click.echo(f"Replayed {count(checked, 'decision')}: none differs from the log.")
    if checked.taken:
        click.echo(f"Took {checked.taken:,} more as recorded: a retired revision made them.")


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
    print_json(records) if as_json else print_lines(aligned(rows))


COMMANDS = [show, best, explain, lineage, verify, advise, compare, studies]
