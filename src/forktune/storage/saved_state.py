"""Pickling `state=` so that it holds data, and comes back as instances of today's classes.

A class or function of the user's script is saved by name. A copy of its code goes along, but is
used only where the name cannot be found, as when another script loads the model. No code is saved
with the script's globals.
"""

import importlib
import inspect
import io
import pickle
import sys
from contextlib import suppress
from pathlib import Path
from types import FunctionType, ModuleType
from typing import IO, Any

import cloudpickle

from forktune.storage.torch_storages import SeenStorages, load_storage, refuse_a_shard
from forktune.storage.without_globals import (
    LEFT_OUT,
    BorrowedGlobals,
    PicklerWithoutGlobals,
    bare_copy,
    pickled_or_none,
)

# A global that is larger, such as a data set, is left out of the code that a child process is sent.
_LARGEST_GLOBAL_BYTES = 4 * 2**20
_LOCALS = ".<locals>."


def dump(state: object, file: IO[bytes]) -> None:
    _StatePickler(file).dump(state)


def load(file: IO[bytes]) -> Any:
    return TodaysUnpickler(file).load()


def script_name() -> str | None:
    """Return the name under which the running script would be imported. A notebook has none."""
    main = sys.modules["__main__"]
    if spec := getattr(main, "__spec__", None):
        return str(spec.name)
    return Path(file).stem if (file := getattr(main, "__file__", None)) else None


def todays_definition(module: str, name: str, script: str | None, copy: bytes | None) -> Any:
    """Return a class or function that state was saved with. Checkpoints name this function."""
    if (found := _find(module, name, script)) is not None:
        return found
    if copy is None:
        raise AttributeError(f"the saved state needs {name}, which this script does not define")
    return TodaysUnpickler(io.BytesIO(copy), script).load()


class TodaysUnpickler(pickle.Unpickler):
    """Puts today's definitions in the place of those that cloudpickle stored by value.

    Format 1 stored all of a script's that way. The functions that it overrides are named in those
    files, so cloudpickle keeps them.
    """

    def __init__(self, file: IO[bytes], script: str | None = None) -> None:
        super().__init__(file)
        self._script = script
        self._todays: set[int] = set()
        self._borrowed: dict[int, BorrowedGlobals] = {}
        # The classes and functions that had to be made from their copies.
        self.made: list[Any] = []

    def find_class(self, module: str, name: str) -> Any:
        if module == script_name() and module not in sys.modules:
            module = "__main__"  # Saved while the script was imported, and now it is run.
        if (module, name) == ("torch.storage", "_load_from_bytes"):
            return load_storage
        found = super().find_class(module, name)
        wrapper = getattr(self, f"_on{name}", None) if module.startswith("cloudpickle") else None
        return (lambda *arguments: wrapper(found, *arguments)) if wrapper else found

    def _on_make_skeleton_class(self, make: Any, kind: Any, name: str, *rest: Any) -> Any:
        bases, members, tracker, extra = rest
        found = _find_by_last_name(members.get("__module__"), name, self._script)
        return self._either(found, make, kind, name, bases, members, _apart(tracker), extra)

    def _on_make_skeleton_enum(self, make: Any, *arguments: Any) -> Any:
        *shape, module, tracker, extra = arguments
        found = _find(module, shape[2], self._script)
        return self._either(found, make, *shape, module, _apart(tracker), extra)

    def _on_make_function(self, make: Any, code: Any, names: dict[str, Any], *rest: Any) -> Any:
        found = None
        if names.get("__name__") == "__main__" and "." not in code.co_qualname:
            found = _find("__main__", code.co_qualname, self._script)
        # A decorator's wrapper has the name of the function inside it, and is not that function.
        is_same = isinstance(found, FunctionType) and found.__code__.co_qualname == code.co_qualname
        return self._either(found if is_same else None, make, code, self._globals(names), *rest)

    def _globals(self, names: dict[str, Any]) -> dict[str, Any]:
        """Return what a function that was stored by value sees: its module as it is now."""
        module = names.get("__name__", "")
        if module == "__main__" and self._is_same_script(names):
            return vars(sys.modules[module])
        if LEFT_OUT not in names:
            return names
        if module != "__main__":
            with suppress(ImportError):
                return vars(importlib.import_module(module))
        elif script := sys.modules.get(Path(_file_name(names)).stem):
            return vars(script)
        return self._borrowed.setdefault(id(names), BorrowedGlobals(names))

    def _on_class_setstate(self, set_state: Any, made: Any, state: Any) -> Any:
        return made if id(made) in self._todays else set_state(made, state)

    def _on_function_setstate(self, set_state: Any, made: Any, state: Any) -> None:
        if id(made) not in self._todays:
            used = state[1]["__globals__"]
            state[1]["__globals__"] = {k: v for k, v in used.items() if k not in made.__globals__}
            set_state(made, state)

    def _is_same_script(self, names: dict[str, Any]) -> bool:
        return _file_name(names) == _file_name(vars(sys.modules["__main__"]))

    def _either(self, found: Any, make: Any, *arguments: Any) -> Any:
        if found is None:
            self.made.append(made := make(*arguments))
            return made
        self._todays.add(id(found))
        return found


class _CodePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        reduced = super().reducer_override(value)
        if isinstance(value, FunctionType) and isinstance(reduced, tuple):
            slots = reduced[2][1]
            slots["__globals__"] = {k: v for k, v in slots["__globals__"].items() if _is_light(v)}
        return reduced


def copy_of(definitions: object, *, whole: bool = False) -> bytes | None:
    """Return classes or functions to send to a process, or None if they cannot be pickled.

    Unless the copy is to be `whole`, it lacks the globals that are large or cannot be pickled.
    """
    return pickled_or_none(cloudpickle.Pickler if whole else _CodePickler, definitions)


class _StatePickler(PicklerWithoutGlobals):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self._storages = SeenStorages()

    def reducer_override(self, value: object) -> Any:
        if earlier := self._storages.reduce(value):
            return earlier
        refuse_a_shard(value)
        if isinstance(value, type | FunctionType):
            module, name = getattr(value, "__module__", ""), value.__qualname__
            is_local = _LOCALS in name
            is_named = isinstance(value, type) if is_local else module == "__main__"
            if is_named and _find(module, name, None) is value:
                return todays_definition, (module, name, script_name(), bare_copy(value))
        return super().reducer_override(value)


class _Scale:
    """A file that only weighs what is written to it."""

    def __init__(self) -> None:
        self._bytes = 0

    def write(self, data: bytes) -> None:
        self._bytes += memoryview(data).nbytes
        if self._bytes > _LARGEST_GLOBAL_BYTES:
            raise OverflowError


def _is_light(value: object) -> bool:
    if isinstance(value, type | FunctionType | ModuleType):
        return True
    try:
        _ByName(_Scale()).dump(value)
    except Exception:
        return False
    return True


class _ByName(cloudpickle.Pickler):  # type: ignore[misc]
    """Weighs data alone: the code that it refers to is weighed global by global."""

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, type | FunctionType) and value.__module__ == "__main__":
            return type, (None,)
        return super().reducer_override(value)


def _find(module: str, name: str, script: str | None) -> Any:
    """Return today's definition of a qualified name, or None."""
    if _LOCALS in name:
        return next((each for each in _local_classes(module) if each.__qualname__ == name), None)
    homes = [sys.modules.get(module)]
    if module == "__main__" and script and script != script_name():
        homes.insert(0, sys.modules.get(script))
    for home in filter(None, homes):
        found: Any = home
        for part in name.split("."):
            found = getattr(found, part, None)
        if getattr(found, "__qualname__", None) == name:
            return found
    return None


def _find_by_last_name(module: str | None, name: str, script: str | None) -> Any:
    """As `_find`, for a class that was stored by value, and so without its qualified name."""
    local = (each for each in _local_classes(module) if each.__name__ == name)
    if (found := next(local, None)) or module != "__main__":
        return found
    outer = (each for each in vars(sys.modules[module]).values() if _is_class_of(module, each))
    nested = (vars(each)[name] for each in outer if _is_class_of(module, vars(each).get(name)))
    found = _find(module, name, script)
    return found if isinstance(found, type) else next(nested, None)


def _local_classes(module: str | None) -> list[type]:
    """Return the classes that the functions of a module which are now running have defined."""
    found, frame = [], inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__") == module and frame.f_locals is not frame.f_globals:
            classes = (each for each in frame.f_locals.values() if _is_class_of(module, each))
            found += [each for each in classes if _LOCALS in each.__qualname__]
    return found


def _is_class_of(module: str | None, value: object) -> bool:
    return isinstance(value, type) and value.__module__ == module


def _file_name(names: dict[str, Any]) -> str:
    return Path(names.get("__file__") or "").name


def _apart(tracker: str | None) -> str | None:
    """Keep a copy apart from its original, whose methods cloudpickle would overwrite."""
    return tracker and f"copy of {tracker}"
