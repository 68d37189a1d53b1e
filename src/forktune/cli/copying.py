"""`forktune copy`."""

import click

from forktune.cli.common import PATH, from_source, locate, open_source
from forktune.core.wording import count, printable
from forktune.driver.copying import copy_study
from forktune.study import driver_of


@click.command()
@from_source
@click.argument("destination", type=PATH)
@click.option("--as", "new_name", metavar="NAME", help="The copy's name, if it is to differ.")
@click.option("--checkpoints", metavar="PLACE", help="A folder or URL for the copy's checkpoints.")
def copy(
    source: str, name: str | None, destination: str, new_name: str | None, checkpoints: str | None
) -> None:
    """Copy a study and its checkpoints to DESTINATION: a database file or a postgresql:// URL.

    The original is left as it is.
    """
    with open_source(source, name) as study:
        copied = copy_study(driver_of(study), locate(destination)[0], new_name, checkpoints)
    contents = f"{count(copied.trials, 'trial')} and {count(copied.checkpoints, 'checkpoint')}"
    click.echo(printable(f"Copied {contents} to {copied.name!r} in {copied.place}."), err=True)
