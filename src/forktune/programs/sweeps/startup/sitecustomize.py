"""Python runs this as a sweep's program starts. It prints each value logged for the metric.

The program's interpreter may not have forktune, so this uses only the standard library.
"""

import itertools
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import wraps
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any


class _WandbFinder:
    """Finds `wandb` as Python would, and listens to it once it is loaded."""

    def __init__(self, metric: str) -> None:
        self._metric = metric
        self._steps = itertools.count(int(os.environ["FORKTUNE_START_STEP"]) + 1)
        self._out = os.dup(1)  # W&B redirects the program's own.

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "wandb" else None
        if spec and spec.loader and spec.origin:
            load = spec.loader.exec_module

            def load_and_listen(module: Any) -> None:
                load(module)
                self._listen(import_module("wandb.sdk.wandb_run").Run, "log", is_report=True)
                summary = import_module("wandb.sdk.wandb_summary").SummaryDict
                for method in ("update", "__setitem__", "__setattr__"):
                    self._listen(summary, method, is_report=False)

            spec.loader.exec_module = load_and_listen  # type: ignore[method-assign]
        return spec

    def _listen(self, kind: type, method: str, *, is_report: bool) -> None:
        original = getattr(kind, method)

        @wraps(original)
        def heard(owner: Any, *given: Any, **named: Any) -> Any:
            answer = original(owner, *given, **named)
            data = given[0] if given else named.get("data")
            data = {data: given[1]} if method.startswith("__") else data
            for value in _values(data, self._metric):
                step = f" at step {next(self._steps)}" if is_report else ""
                os.write(self._out, f"\nThe sweep's metric is {_number(value)}{step}\n".encode())
            return answer

        setattr(kind, method, heard)


def _values(data: object, metric: str) -> Iterator[object]:
    """W&B joins the keys of nested dicts with dots."""
    for key, value in data.items() if isinstance(data, Mapping) else ():
        if key == metric and value is not None:
            yield value
        elif metric.startswith(f"{key}."):
            yield from _values(value, metric.removeprefix(f"{key}."))


def _number(value: Any) -> str:
    with suppress(TypeError, ValueError, RuntimeError):
        return repr(float(value.item() if hasattr(value, "item") else value))
    return f"a_{type(value).__name__}"


if __name__ == "sitecustomize" and "FORKTUNE_SWEEP_METRIC" in os.environ:
    sys.meta_path.insert(0, _WandbFinder(os.environ["FORKTUNE_SWEEP_METRIC"]))
    # This file hides any that the environment has.
    sys.path[:] = [each for each in sys.path if each != os.path.dirname(__file__)]  # noqa: PTH120
    if (hidden := PathFinder.find_spec(__name__)) and hidden.loader:
        from importlib.util import module_from_spec

        hidden.loader.exec_module(module_from_spec(hidden))
