"""Sending an objective to workers."""

import io
import marshal
import sys
from collections.abc import Callable
from importlib import import_module
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from forktune.core.errors import InvalidArgumentError
from forktune.running.objective import Objective
from forktune.storage.saved_state import TodaysUnpickler
from forktune.storage.torch_storages import SeenStorages

HOW_TO_SEND = (
    "Make files, locks and connections inside the objective, keep its module importable, "
    "or use executor='inline'."
)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._storages = SeenStorages()

    def reducer_override(self, value: object) -> object:
        if earlier := self._storages.reduce(value):
            return earlier
        # cloudpickle knows no subclass of a module, and PyTorch's backends are such.
        is_special = isinstance(value, ModuleType) and type(value) is not ModuleType
        if is_special and sys.modules.get(name := getattr(value, "__name__", "")) is value:
            return import_module, (name,)
        # cloudpickle drops the file name from code, which would leave tracebacks without lines.
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        reduced = super().reducer_override(value)
        # It drops a class's qualified name too, by which saved state finds a nested one.
        if isinstance(value, type) and isinstance(reduced, tuple) and len(reduced) > 2:
            reduced[2][0]["__qualname__"] = value.__qualname__
        return reduced


class _ScriptUnpickler(TodaysUnpickler):
    def _is_same_script(self, names: dict[str, Any]) -> bool:
        return True


def unpack(packed: bytes) -> Any:
    """Load code that was sent, and define the script's part of it in this process's `__main__`.

    The standard pickle can then find those classes and functions, as it does in the script.
    """
    unpickler = _ScriptUnpickler(io.BytesIO(packed))
    loaded = unpickler.load()
    for made in unpickler.made:
        if made.__module__ == "__main__" and made.__qualname__.isidentifier():
            vars(sys.modules["__main__"]).setdefault(made.__qualname__, made)
    return loaded


def pack(objective: Objective, worker_setup: Callable[[], object] | None) -> bytes:
    """Return the two pickled together, or raise with how to make them picklable."""
    packed = io.BytesIO()
    try:
        _Pickler(packed).dump((objective, worker_setup))
    except Exception as error:
        raise InvalidArgumentError(
            f"The objective cannot be sent to a worker process: {error}. {HOW_TO_SEND}"
        ) from error
    return packed.getvalue()
