"""Pickling code without the data around it.

cloudpickle stores a function with every global that it reads. Models get shared, and a script's
globals hold its tokens and its data sets, so here they are left out.
"""

import io
import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from types import CellType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle

# Among a pickled function's globals, it says that the rest are to be found in its module.
LEFT_OUT = "__forktune_left_out__"
# Shorter texts, such as "relu", occur in the globals and in a class by chance.
_SHORTEST_SECRET = 8
_MOST_ITEMS, _DEEPEST = 200, 3
# A worker is sent only the globals that code reads, so keys and data sets are also told by sight.
_LIKE_A_KEY = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{12}|[A-Za-z]{24}")
_LARGEST_CONSTANT_BYTES = 2**17
_NAMING = ("__module__", "__qualname__", "__slots__", "__annotations__", "_abc_impl")


class PicklerWithoutGlobals(cloudpickle.Pickler):  # type: ignore[misc]
    """Of a function's globals, it stores only the modules, classes and functions."""

    def reducer_override(self, value: object) -> Any:
        reduced = super().reducer_override(value)
        if isinstance(value, FunctionType) and isinstance(reduced, tuple):
            names, slots = reduced[1][1], reduced[2][1]
            home = getattr(sys.modules.get(names.get("__name__", "")), "__dict__", {})
            # Generated functions, such as those of a named tuple, have globals of their own.
            if home is value.__globals__ or names.get("__name__") == "__main__":
                names[LEFT_OUT] = True
                slots["__globals__"] = {
                    name: used
                    for name, used in slots["__globals__"].items()
                    if _is_code(used) or not (name in home and home[name] is used)
                }
        return reduced


class _CopyPickler(PicklerWithoutGlobals):
    """It also drops the class attributes, defaults and closures that were filled from outside.

    A copy can do without them, since it is only used where the real definition is missing.
    """

    def reducer_override(self, value: object) -> Any:
        reduced = super().reducer_override(value)
        if isinstance(value, FunctionType) and isinstance(reduced, tuple):
            slots = reduced[2][1]
            defaults, keywords = slots["__defaults__"] or (), slots["__kwdefaults__"] or {}
            needed = [index + 1 for index, each in enumerate(defaults) if self._is_private(each)]
            slots["__defaults__"] = defaults[max(needed, default=0) :] or None
            slots["__kwdefaults__"] = self._public(keywords) or None
            slots["__closure__"] = slots["__closure__"] and tuple(
                CellType() if self._is_private(cell) else cell for cell in slots["__closure__"]
            )
        elif isinstance(value, type) and isinstance(reduced, tuple) and len(reduced) > 2:
            members = reduced[2][0]
            for name in members.keys() - self._public(members).keys() - {*_NAMING}:
                del members[name]
        return reduced

    def _public(self, values: dict[str, object]) -> dict[str, object]:
        return {name: value for name, value in values.items() if not self._is_private(value)}

    def _is_private(self, value: object) -> bool:
        """Whether it is one of the script's globals, or quotes one or the environment."""
        if value is None or isinstance(value, int | float) or _is_code(value):
            return False
        if not isinstance(value, str | tuple) and any(value is each for each in _script_data()):
            return True
        try:
            _DataPickler(file := _SmallFile()).dump(value)
        except _PrivateError:
            return True
        return any(text in file.getvalue() for text in self._texts_outside)

    @cached_property
    def _texts_outside(self) -> set[bytes]:
        found = (text for each in (*os.environ.values(), *_script_data()) for text in _texts(each))
        return {text for text in found if len(text) >= _SHORTEST_SECRET}


class _PrivateError(Exception):
    pass


class _SmallFile(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > _LARGEST_CONSTANT_BYTES:
            raise _PrivateError
        return super().write(data)


class _DataPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles data without the code that it refers to, and refuses a key."""

    def persistent_id(self, value: object) -> int | None:
        if isinstance(value, str) and _LIKE_A_KEY.search(value):
            raise _PrivateError
        return 0 if isinstance(value, type | FunctionType | ModuleType) else None


def bare_copy(definition: object) -> bytes | None:
    """Return a class or function by value, or None if it cannot be pickled."""
    return pickled_or_none(_CopyPickler, definition)


def pickled_or_none(pickler: type[cloudpickle.Pickler], value: object) -> bytes | None:
    copy = io.BytesIO()
    try:
        pickler(copy).dump(value)
    except Exception:
        return None
    return copy.getvalue()


class BorrowedGlobals(dict[str, Any]):
    """The globals of code whose own script is not running: it reads those of the one that is."""

    def __missing__(self, name: str) -> Any:
        if name in (running := vars(sys.modules["__main__"])):
            return running[name]
        if hasattr(sys.modules["builtins"], name):
            raise KeyError(name)
        raise NameError(
            f"The saved model's code reads the global {name!r}, and a model is saved without its "
            f"script's globals. Define {name} here, or import that script before loading."
        )


def _is_code(value: object) -> bool:
    if isinstance(value, type | FunctionType | ModuleType):
        return True
    # Whatever a library holds under its own name, such as math.exp, is pickled by that name.
    module = getattr(value, "__module__", type(value).__module__) if callable(value) else None
    if not isinstance(module, str) or module == "__main__":
        return False
    return getattr(sys.modules.get(module), str(getattr(value, "__name__", "")), None) is value


def _script_data() -> list[object]:
    names = vars(sys.modules["__main__"]).copy()
    return [value for name, value in names.items() if not name.startswith("__")]


def _texts(value: object, depth: int = 0) -> Iterator[bytes]:
    if isinstance(value, str | bytes):
        yield value if isinstance(value, bytes) else value.encode(errors="surrogatepass")
    elif isinstance(value, Namespace | SimpleNamespace):
        yield from _texts(vars(value), depth)
    elif isinstance(value, dict | list | tuple) and depth < _DEEPEST:
        for each in islice(value.values() if isinstance(value, dict) else value, _MOST_ITEMS):
            yield from _texts(each, depth + 1)
