"""`ask`, `report` and `tell`: one request for each process, for job scripts."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from forktune.cli.common import print_json, study_file_argument
from forktune.cli.study_file import StudyFile
from forktune.core import checks
from forktune.core.capabilities import ScriptedSchedulerCapability
from forktune.core.errors import InvalidArgumentError, NotReady
from forktune.core.scheduler import capabilities_of
from forktune.core.settings import Limits
from forktune.programs.objective import describe_start
from forktune.programs.space import parameters_for
from forktune.running.limits import limits_for_asking
from forktune.storage import MEMORY
from forktune.study import Study, ask_tell, driver_of, load
from forktune.study.named_attempts import NamedAttempt, find_attempt
from forktune.trial import attempt_of

F = TypeVar("F", bound=Callable[..., Any])

# So that -0.5 and -inf are values, not options.
_NEGATIVE_NUMBERS = {"ignore_unknown_options": True}


def _names_an_attempt(command: F) -> F:
    for decorator in (
        click.option(
            "--constraint",
            "constraints",
            multiple=True,
            metavar="NAME=VALUE",
            help="Set a constraint first. It is met at or below 0. May be repeated.",
        ),
        click.option("--replicate", type=int, help="As ask gave it. A fan needs it."),
        click.option("--attempt", type=int, help="As ask gave it, so that a stale job is refused."),
        click.argument("trial", type=click.IntRange(min=0)),
        study_file_argument,
    ):
        command = decorator(command)
    return command


@click.command()
@study_file_argument
@click.option(
    "--lease", type=float, metavar="S", help="Give the work to another after S silent seconds."
)
@click.option("--token", help="Any unique text. Asking again with it gives the same work.")
def ask(file: str, lease: float | None, token: str | None) -> None:
    """Print the next piece of work as JSON: new, resumed or forked.

    With none, "trial" is null, and "status" is "wait" (ask again later) or "done".
    """
    study_file = _stored(file)
    seconds = None if lease is None else checks.positive("lease", lease)
    with study_file.open() as study:
        try:
            trial = ask_tell.ask(driver_of(study), _limits(study, study_file), seconds, token)
        except NotReady:
            print_json({"trial": None, "status": "wait"})
            return
        if trial is None:
            print_json({"trial": None, "status": "done"})
            return
        try:
            params = parameters_for(attempt_of(trial), study_file.space)
        except InvalidArgumentError as error:
            study.tell(trial, error=str(error))
            raise
        work = {
            "trial": trial.number,
            "params": params,
            "attempt": attempt_of(trial).id.number,
        }
        print_json(work | describe_start(trial))


@click.command(context_settings=_NEGATIVE_NUMBERS)
@_names_an_attempt
@click.argument("step", type=int)
@click.argument("values", type=float, nargs=-1, required=True, metavar="VALUE...")
@click.option("--checkpoint", metavar="REF", help="What to start from, to carry on from this step.")
@click.option("--cost", type=float, help="The cost since the last report. By default, its seconds.")
def report(
    step: int, values: tuple[float, ...], checkpoint: str | None, cost: float | None, **name: Any
) -> None:
    """Record a step's value, and print the decision.

    Train on if it is "continue". After any other, the attempt is over and needs no tell.
    """
    with _attempt(**name) as (_, attempt):
        decision = attempt.report(values, step, checkpoint, cost)
    word = type(decision).__name__.lower() if decision.stops else "continue"
    print_json({"decision": word, "reason": decision.reason})


@click.command(context_settings=_NEGATIVE_NUMBERS)
@_names_an_attempt
@click.argument("values", type=float, nargs=-1, metavar="[VALUE...]")
@click.option("--failed", metavar="REASON", help="End it as failed.")
def tell(values: tuple[float, ...], failed: str | None, **name: Any) -> None:
    """End a trial with VALUE, or else with its last report."""
    if values and failed is not None:
        raise click.UsageError("Give a VALUE or --failed, not both.")
    with _attempt(**name) as (study, attempt):
        attempt.tell(values or None, failed)
        trial = study.lineage(attempt.id.trial)[-1]
    print_json({"trial": trial.number, "state": trial.state, "value": trial.value})


@contextmanager
def _attempt(
    file: str, trial: int, attempt: int | None, replicate: int | None, constraints: tuple[str, ...]
) -> Iterator[tuple[Study, NamedAttempt]]:
    study_file, given = _stored(file), dict(map(_constraint, constraints))
    with load(study_file.name, study_file.storage) as study:
        limits = _limits(study, study_file)
        found = find_attempt(driver_of(study), trial, replicate, attempt, limits)
        found.set_constraints(given)
        yield study, found


def _constraint(text: str) -> tuple[str, float]:
    name, _, number = text.rpartition("=")
    try:
        return name, float(number)
    except ValueError:
        raise click.UsageError(f"--constraint takes NAME=NUMBER, not {text!r}.") from None


def _stored(file: str) -> StudyFile:
    if (study_file := StudyFile.read(file)).storage == MEMORY:
        raise InvalidArgumentError(
            f"{file} keeps its study in memory, which ends with each command."
        )
    return study_file


def _limits(study: Study, study_file: StudyFile) -> Limits:
    driver = driver_of(study)
    recipe = driver.settings.scheduler
    scheduler = driver.plugins.scheduler_if_known(recipe)
    if (
        not scheduler
        or capabilities_of(scheduler).scripted is ScriptedSchedulerCapability.UNSUPPORTED
    ):
        raise InvalidArgumentError(
            f"This study's scheduler, {recipe.name}, cannot be made again from the log, so scripts "
            "cannot drive it. Use ask and tell in Python, or name a built-in one in [scheduler]."
        )
    return limits_for_asking(
        driver, *(study_file.keys.get(key) for key in ("trials", "budget", "max_forks", "max_cost"))
    )


COMMANDS = [ask, report, tell]
