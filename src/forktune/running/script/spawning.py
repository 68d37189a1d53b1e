"""Letting an objective start processes by spawn, though its script has no `__main__` guard.

Python runs the script again in such a child, to find its classes and functions. That would start
the study again, so the child is sent those definitions instead.
"""

import ast
import inspect
import linecache
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FunctionType
from typing import Any

from forktune.core.errors import ForktuneError


def refuse_a_rerun_script() -> None:
    process = sys.modules.get("multiprocessing.process")
    if process and getattr(process.current_process(), "_inheriting", False):
        raise ForktuneError(
            "A new process is running this script again to import it, and must not join the study. "
            'Put the call of run under `if __name__ == "__main__":`.'
        )


def is_guarded() -> bool:
    """Whether a child could run the script again without reaching the line that is now running."""
    frame, outermost = inspect.currentframe(), None
    while frame := frame and frame.f_back:
        outermost = frame if frame.f_globals is vars(sys.modules["__main__"]) else outermost
    if outermost is None or "__file__" not in outermost.f_globals:
        return True
    with suppress(SyntaxError, ValueError):
        script = ast.parse("".join(linecache.getlines(outermost.f_code.co_filename)))
        return any(
            isinstance(node, ast.If)
            and "__name__" in ast.unparse(node.test)
            and node.lineno <= outermost.f_lineno <= (node.end_lineno or 0)
            for node in ast.walk(script)
        )
    return True


@contextmanager
def sending_definitions() -> Iterator[None]:
    """Within the block, spawned children get the script's definitions and do not run it."""
    from multiprocessing import spawn

    original = spawn.get_preparation_data

    def without_the_script(name: str) -> dict[str, Any]:
        data = {k: v for k, v in original(name).items() if not k.startswith("init_main_from")}
        return data | {"forktune": _Definitions()}

    spawn.get_preparation_data = without_the_script
    try:
        yield
    finally:
        spawn.get_preparation_data = original


class _Definitions:
    """Unpickling it in a child defines the script's classes and functions there."""

    def __reduce__(self) -> tuple[Any, ...]:
        from forktune.running.script.packing import unpack
        from forktune.storage.saved_state import copy_of

        own = [
            value
            for value in vars(sys.modules["__main__"]).values()
            if isinstance(value, type | FunctionType) and value.__module__ == "__main__"
        ]
        copy = copy_of(own, whole=True) or copy_of(list(filter(copy_of, own)))
        return unpack, (copy,)
