"""Between Hydra's overrides and a study's parameters."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import (
    ChoiceSweep,
    IntervalSweep,
    Override,
    Quote,
    QuotedString,
    RangeSweep,
)

# Text that Hydra reads back as the same text.
_WORD = re.compile(r"(?!(true|false|null|inf|nan)$)[a-z_][\w./-]*", re.ASCII | re.IGNORECASE)


@dataclass
class Overrides:
    """By name, which is an override's key without a leading "+". A later one wins."""

    # As entries of a study file's [space], and the keys that set them.
    space: dict[str, Any] = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict)
    # The overrides that every job gets as they are.
    fixed: dict[str, str] = field(default_factory=dict)

    def search(self, key: str, entry: object) -> None:
        name = key.lstrip("+")
        self.space[name], self.keys[name] = entry, key
        self.fixed.pop(name, None)

    def read(self, lines: Iterable[str], loader: ConfigLoader, *, is_grid: bool) -> None:
        for override in OverridesParser.create(loader).parse_overrides(list(lines)):
            key = override.get_key_element()
            if override.is_sweep_override():
                self.search(key, _entry(override, is_grid=is_grid))
                continue
            name = key.lstrip("+~")
            self.space.pop(name, None)
            # One line may delete a key, and the next add it again.
            self.fixed[key if override.is_delete() else name] = override.input_line or key


def _entry(override: Override, *, is_grid: bool) -> dict[str, Any]:
    sweep = override.value()
    tags: set[str] = getattr(sweep, "tags", set())
    frozen = {"frozen": "frozen" in tags} if tags & {"frozen", "unfrozen"} else {}
    if isinstance(sweep, IntervalSweep):
        bounds = {"low": sweep.start, "high": sweep.end}
        return {"type": _type_of(bounds.values()), **bounds, "log": "log" in tags, **frozen}
    if isinstance(sweep, RangeSweep) and sweep.step > 0 and not (is_grid or sweep.shuffle):
        # As in the Optuna sweeper, the stop is among the values, but not in a grid.
        bounds = {"low": sweep.start, "high": sweep.stop, "step": sweep.step}
        return {"type": _type_of(bounds.values()), **bounds, **frozen}
    # Never shuffled, so that a rerun has the same space.
    if isinstance(sweep, RangeSweep | ChoiceSweep):
        choices: Iterable[Any] = sweep.list if isinstance(sweep, ChoiceSweep) else sweep.range()
    else:
        choices = override.sweep_iterator()
    return {"type": "categorical", "choices": list(map(_plain, choices)), **frozen}


def _type_of(bounds: Iterable[object]) -> str:
    return "int" if all(isinstance(each, int) for each in bounds) else "float"


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return value.text if isinstance(value, QuotedString) else value


def as_text(value: Any) -> str:
    """Return a value in the grammar of overrides.

    >>> as_text([1e-05, None, "sgd", "1", "a, b", {"on": True}])
    "[1e-05,null,sgd,'1','a, b',{on:True}]"
    """
    if isinstance(value, list | tuple):
        return f"[{','.join(map(as_text, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{as_text(item)}' for key, item in value.items())}}}"
    if isinstance(value, str) and not _WORD.fullmatch(value):
        return QuotedString(value, Quote.single).with_quotes()
    return "null" if value is None else str(value)
