"""What a script has set up around its objective, and setting a worker up the same way."""

import io
import logging
import pickle
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Self

from forktune.running.script import library_settings, module_settings
from forktune.running.script.import_hooks import when_imported


@dataclass(frozen=True)
class LoggerSettings:
    level: int
    propagate: bool
    disabled: bool
    # The lowest level that its handlers take, or None if it has none.
    handled_from: int | None


@dataclass(frozen=True)
class Surroundings:
    argv: list[str]
    script_file: str | None
    script_module: str | None
    recursion_limit: int
    loggers: dict[str, LoggerSettings]
    logging_disabled: int
    warning_filters: list[bytes]
    libraries: dict[str, bytes]
    modules: dict[str, module_settings.Attributes]

    @classmethod
    def of_this_process(cls) -> Self:
        main, manager = sys.modules["__main__"], logging.root.manager
        loggers = {"root": logging.root} | manager.loggerDict.copy()
        return cls(
            sys.argv,
            getattr(main, "__file__", None),
            getattr(getattr(main, "__spec__", None), "name", None),
            sys.getrecursionlimit(),
            {k: _settings_of(v) for k, v in loggers.items() if isinstance(v, logging.Logger)},
            manager.disable,
            [each for each in map(_pickled, warnings.filters) if each],
            library_settings.capture(),
            module_settings.capture(),
        )

    def enter(self, on_difference: Callable[[list[str]], None]) -> None:
        """Set this worker up, before the objective is loaded. It imports nothing."""
        sys.argv = self.argv
        sys.setrecursionlimit(self.recursion_limit)
        # Empty, until the objective's own classes and functions are loaded into it.
        main = sys.modules["__main__"] = ModuleType("__main__")
        main.__spec__ = ModuleSpec(self.script_module, None) if self.script_module else None
        if self.script_file:
            main.__file__ = self.script_file

        def carry(module: ModuleType) -> None:
            name = module.__name__
            if differing := module_settings.apply(module, self.modules[name], name):
                on_difference(differing)

        when_imported(dict.fromkeys(self.modules, carry))

    def settle(self, ordinal: int) -> None:
        """Finish once the objective is loaded, since what it imports may have changed these."""
        when_imported(
            {
                name: partial(library_settings.apply, settings=settings, ordinal=ordinal)
                for name, settings in self.libraries.items()
            }
        )
        for pickled in reversed(self.warning_filters):
            with suppress(Exception):
                action, message, category, module, line = _LoadedOnly(io.BytesIO(pickled)).load()
                message, module = (
                    getattr(each, "pattern", each) or "" for each in (message, module)
                )
                warnings.filterwarnings(action, message, category, module, line)


class _LoadedOnly(pickle.Unpickler):
    """A filter is no reason to import the library whose warnings it is about."""

    def find_class(self, module: str, name: str) -> Any:
        return getattr(sys.modules[module], name)


def _settings_of(logger: logging.Logger) -> LoggerSettings:
    levels = [each.level for each in logger.handlers if not isinstance(each, logging.NullHandler)]
    return LoggerSettings(
        logger.level, logger.propagate, logger.disabled, min(levels, default=None)
    )


def _pickled(value: object) -> bytes | None:
    with suppress(Exception):
        return pickle.dumps(value)
    return None
