"""Describing a constructor's arguments as JSON that is the same in every process."""

import dataclasses
import hashlib
import inspect
from argparse import Namespace
from collections.abc import Callable, Mapping, Set
from functools import partial
from types import SimpleNamespace
from typing import Any

import msgspec

from forktune.core import checks
from forktune.core.compound import as_given
from forktune.core.errors import InvalidArgumentError

# A longer argument, such as a table of data, is stored as a digest.
_MOST_CHARACTERS = 4096


def bound(
    initializer: Callable[..., None], positional: tuple[Any, ...], named: dict[str, Any]
) -> dict[str, Any]:
    """Return the arguments of a call to `__init__` by name, with defaults for those left out."""
    if not inspect.isfunction(initializer):
        return {}
    signature = inspect.signature(initializer)
    try:
        call = signature.bind(None, *positional, **named)
    except TypeError:
        # Either `__init__` is about to refuse them, or this is a copy, which gets the original's.
        return {}
    call.apply_defaults()
    found: dict[str, Any] = {}
    for name, value in list(call.arguments.items())[1:]:
        kind = signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_KEYWORD:
            found |= sorted(value.items())
        elif kind is not inspect.Parameter.VAR_POSITIONAL or value:
            found[name] = value
    return found


def describe(value: object, substitute: Callable[[object], object]) -> Any:
    """Return `value` as JSON. `substitute` may first replace it, and each value within it.

    A function or class is described by its name, and any other object that is not data by its
    type. Addresses and the order of sets, which differ between processes, are left out.
    """
    try:
        return checks.plain("An argument", _as_data(value, substitute))
    except (InvalidArgumentError, RecursionError):
        return _type_of(value)


def describe_as_format_1(value: object) -> Any:
    """Return `value` as JSON if all of it is data, and otherwise the name of its type."""
    try:
        return checks.plain("An argument", msgspec.to_builtins(value))
    except (TypeError, InvalidArgumentError):
        return _type_of(value)


def abridged(described: Any) -> Any:
    """Return a description, or a digest of it if it is long."""
    if len(text := ascii(described)) <= _MOST_CHARACTERS:
        return described
    return f"<digest {hashlib.blake2b(text.encode(), digest_size=8).hexdigest()}>"


def _as_data(value: Any, substitute: Callable[[object], object]) -> Any:
    within = partial(_as_data, substitute=substitute)
    value = as_given(substitute(value))
    if inspect.isroutine(value) or inspect.isclass(value):
        return f"<{value.__qualname__}>"
    if isinstance(value, partial):
        return within({"function": value.func, "args": value.args, "keywords": value.keywords})
    if isinstance(value, Namespace | SimpleNamespace):
        return within(vars(value))
    if dataclasses.is_dataclass(value):
        return within({each.name: getattr(value, each.name) for each in dataclasses.fields(value)})
    if isinstance(value, Mapping):
        return {str(within(key)): within(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(within, value))
    if isinstance(value, Set):
        return sorted(map(within, value), key=ascii)
    if isinstance(value, range):
        return repr(value)
    if hasattr(value, "__fspath__"):
        return str(value)
    if hasattr(value, "tolist"):
        return within(value.tolist())
    return describe_as_format_1(value)


def _type_of(value: object) -> str:
    return f"<{type(value).__qualname__}>"
