"""A study file's `[space]`, and the grid that it spans."""

from collections.abc import Iterator, Mapping
from typing import Any

from forktune.cli.plugin_tables import SAMPLERS, SPACES, build, kind_of, lower_keys
from forktune.core import checks
from forktune.core.checks import Scalar
from forktune.core.errors import InvalidArgumentError
from forktune.core.space import MAX_CHOICES, Numeric, Space
from forktune.programs.space import ConditionalSpace


def read_space(table: object) -> ConditionalSpace:
    if not isinstance(table, dict):
        raise checks.refuse("space", "a table of parameters", table)
    spaces, conditions, names = {}, {}, dict(_flattened(table))
    for name, given in names.items():
        entry = lower_keys(f"space.{name}", given) if isinstance(given, dict) else given
        if isinstance(entry, dict) and "when" in entry:
            when = entry.pop("when")
            conditions[name] = dict(_dotted(when, names)) if isinstance(when, dict) else when
        spaces[name] = build(f"space.{name}", entry, SPACES)
    return ConditionalSpace(spaces, conditions)


def with_grid(sampler: object, space: Mapping[str, Space]) -> object:
    """Return a sampler's table. A grid takes each list that it lacks from the space."""
    table = lower_keys("sampler", sampler) if isinstance(sampler, dict) else {"type": sampler}
    kind, listed = table.get("type"), table.get("grid", {})
    if not (isinstance(kind, str) and isinstance(listed, dict) and space):
        return sampler
    if kind_of("sampler", kind, SAMPLERS) is not SAMPLERS["grid"]:
        return sampler
    rest = {name: _points(name, each) for name, each in space.items() if name not in listed}
    return table | {"grid": listed | rest}


def _flattened(table: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """TOML reads `model.lr = {...}` as a table inside a table."""
    for name, entry in table.items():
        if isinstance(entry, dict) and entry and all(isinstance(e, dict) for e in entry.values()):
            yield from ((f"{name}.{inner}", value) for inner, value in _flattened(entry))
        else:
            yield name, entry


def _dotted(when: dict[str, Any], names: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, wanted in when.items():
        if isinstance(wanted, dict) and name not in names:
            yield from _dotted({f"{name}.{inner}": each for inner, each in wanted.items()}, names)
        else:
            yield name, wanted


def _points(name: str, space: Space) -> list[Scalar]:
    if not isinstance(space, Numeric):
        return list(space.options)
    if space.low == space.high:
        return [space.low]
    if space.step is None or space.last_index() >= MAX_CHOICES:
        raise InvalidArgumentError(
            f"space.{name} has too many values for a grid. Give it a step, make it categorical, "
            f"or list its values in [sampler], as grid = {{ {name} = [...] }}."
        )
    return [space.at_index(index) for index in range(space.last_index() + 1)]
