"""The command that forecasts the best values at a large size."""

from dataclasses import asdict

import click

from forktune.cli.common import from_source, json_option, open_source, print_json
from forktune.core.sizes import Size

size_option = click.option(
    "--size", "pairs", multiple=True, metavar="KEY=NUMBER", help="One key of the size. Repeat it."
)


def size_from(pairs: tuple[str, ...], usual: Size | None) -> Size | None:
    """Return `usual` with the keys that `--size` gave, or None if it gave none."""
    size = dict(usual or {})
    for pair in (each for given in pairs for each in given.split(",")):
        key, _, text = pair.partition("=")
        try:
            number = float(text)
        except ValueError:
            raise click.UsageError(f"Give --size as KEY=NUMBER, not {pair!r}.") from None
        size[key.strip()] = int(number) if number.is_integer() else number
    return size if pairs else None


@click.command()
@from_source
@size_option
@click.option("--confidence", type=float, default=0.9, show_default=True, help="Of the intervals.")
@json_option
def extrapolate(
    source: str, name: str | None, pairs: tuple[str, ...], confidence: float, as_json: bool
) -> None:
    """Forecast the best values at the target, or at --size, from the sizes that were trained."""
    with open_source(source, name) as study:
        forecast = study.extrapolate(size_from(pairs, study.target), confidence)
    if as_json:
        print_json(asdict(forecast))
    else:
        click.echo(forecast)


COMMANDS = [extrapolate]
