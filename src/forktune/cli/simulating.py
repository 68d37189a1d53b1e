"""`forktune simulate`."""

import tomllib
from typing import Any

import click

from forktune import simulation
from forktune.cli import plugin_tables
from forktune.cli.common import from_source, json_option, open_source, print_json
from forktune.core.errors import InvalidArgumentError
from forktune.simulation import Simulation

_AS_A_TABLE = "a name, or a table such as '{type = \"asha\", reduction_factor = 4}'"
_COUNT = click.IntRange(min=1)


@click.command()
@from_source
@click.option("--scheduler", default="auto", show_default=True, help=f"Either {_AS_A_TABLE}.")
@click.option("--sampler", help="Let this choose among the runs, rather than take them in order.")
@click.option("--workers", type=_COUNT, default=1, show_default=True)
@click.option("--trials", type=_COUNT, help="Start at most this many.")
@click.option("--budget", type=_COUNT, help="Train at most this many steps.")
@click.option("--resume-cost", type=float, default=0, help="The time of a resume, in steps.")
@click.option("--checkpoints/--no-checkpoints", default=True, help="Whether trials can pause.")
@click.option("--seed", type=click.IntRange(min=0), default=0)
@json_option
def simulate(
    source: str,
    name: str | None,
    scheduler: str,
    sampler: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Say what another scheduler would have saved on the recorded runs."""
    options["scheduler"] = _plugin("--scheduler", scheduler, plugin_tables.SCHEDULERS)
    if sampler is not None:
        options["sampler"] = _plugin("--sampler", sampler, plugin_tables.SAMPLERS)
    with open_source(source, name) as study:
        result = simulation.simulate(study, **options)
    print_json(_figures(result)) if as_json else click.echo(result)


def _plugin(option: str, text: str, kinds: plugin_tables.Kinds) -> Any:
    try:
        table = tomllib.loads(f"it = {text}")["it"] if text.lstrip().startswith("{") else text
    except tomllib.TOMLDecodeError:
        raise InvalidArgumentError(f"{option} must be {_AS_A_TABLE}, not {text!r}.") from None
    return plugin_tables.build(option, table, kinds)


def _figures(result: Simulation) -> dict[str, Any]:
    figures = {key: value for key, value in vars(result).items() if key not in ("study", "ticks")}
    return figures | {
        key: figures[key] and figures[key]._asdict() for key in ("best", "recorded_best")
    }
