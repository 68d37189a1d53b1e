"""What schedulers and samplers share: how the log names them."""

import dataclasses
from typing import Any

import msgspec

from forktune.core import checks
from forktune.core.errors import InvalidArgumentError
from forktune.core.settings import Recipe, Settings


class Plugin:
    def check(self, settings: Settings) -> None:
        """Raise `InvalidArgumentError` if it cannot serve such a study. Called when one opens."""

    def recipe(self) -> Recipe:
        """Its class and, for a dataclass, its fields. A change in either is recorded in the log."""
        kind = type(self)
        built_in = kind.__module__.startswith("forktune.")
        name = kind.__name__ if built_in else f"{kind.__module__}.{kind.__qualname__}"
        return Recipe(name, {field: _describe(getattr(self, field)) for field in _arguments(self)})


def _arguments(plugin: object) -> list[str]:
    if not dataclasses.is_dataclass(plugin):
        return []
    return [field.name for field in dataclasses.fields(plugin) if field.init]


def _describe(value: object) -> Any:
    if isinstance(value, Plugin):
        value = value.recipe()
    try:
        return checks.plain("argument", msgspec.to_builtins(value))
    except (TypeError, InvalidArgumentError):
        return f"<{type(value).__qualname__}>"
