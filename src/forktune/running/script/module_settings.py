"""Carrying to workers what a script has set in the user's modules, such as `config.rows = 5`."""

import sys
from argparse import Namespace
from dataclasses import dataclass, field
from enum import Enum, EnumType
from pathlib import PurePath
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from forktune.running.script.user_code import is_user_module

_MOST_ITEMS = 10_000
_DEEPEST = 4
_SCALARS = (type(None), bool, int, float, complex, str, bytes, range)
_CONTAINERS = (list, tuple, set, frozenset)


@dataclass
class Attributes:
    """The attributes of a module, class or object: its data, and the objects that hold more."""

    data: dict[str, Any] = field(default_factory=dict)
    holders: dict[str, "Attributes"] = field(default_factory=dict)
    # The names of all else, which cannot be carried.
    others: set[str] = field(default_factory=set)


def capture() -> dict[str, Attributes]:
    modules = {name: module for name, module in sys.modules.copy().items() if is_user_module(name)}
    main = sys.modules["__main__"]
    return {name: _read(module, name, 0) for name, module in modules.items() if module is not main}


def apply(holder: object, attributes: Attributes, path: str) -> list[str]:
    """Give a freshly imported module the driver's data. Return the names that still differ."""
    own = vars(holder)
    for name, value in attributes.data.items():
        if isinstance(old := own.get(name), dict | list | set) and type(old) is type(value):
            old.clear()  # In place, since functions may hold it as a default or in a closure.
            old.extend(value) if isinstance(old, list) else old.update(value)
        elif name not in own or type(old) is not type(value) or old != value:
            # A frozen dataclass refuses `setattr`, and a class has no writable `__dict__`.
            setattr(holder, name, value) if isinstance(holder, type) else own.update({name: value})
    left = [name for name in (*attributes.others, *attributes.holders) if _is_data(own.get(name))]
    differing = [f"{path}.{name}" for name in sorted(left) if not name.startswith("_")]
    for name, inner in attributes.holders.items():
        if hasattr(own.get(name), "__dict__"):
            differing += apply(own[name], inner, f"{path}.{name}")
    return differing


def _read(holder: object, module: str, depth: int) -> Attributes:
    found = Attributes()
    for name, value in list(vars(holder).items()):
        if name.startswith("__") or isinstance(value, ModuleType | FunctionType):
            continue
        if _is_data(value):
            found.data[name] = value
        elif depth < _DEEPEST and _holds_settings(value, module):
            found.holders[name] = _read(value, module, depth + 1)
        else:
            found.others.add(name)
    return found


def _holds_settings(value: object, module: str) -> bool:
    if isinstance(value, Enum | EnumType):
        return False
    if isinstance(value, type):
        return value.__module__ == module
    is_own = is_user_module(type(value).__module__) and hasattr(value, "__dict__")
    return is_own or isinstance(value, Namespace | SimpleNamespace)


def _is_data(value: object) -> bool:
    """Whether it is made of Python's own types alone, and is small enough to be a setting."""
    pending = [value]
    for item in pending:
        if type(item) is dict or type(item) in _CONTAINERS:
            if len(pending) + len(item) > _MOST_ITEMS:  # type: ignore[arg-type]
                return False
            pending += [*item, *item.values()] if isinstance(item, dict) else item  # type: ignore[arg-type]
        elif type(item) not in _SCALARS and not isinstance(item, PurePath):
            return False
    return True
