"""Identifying the code of a run, so that an edited objective's scores do not mix in silence."""

import dis
import hashlib
import subprocess
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType

from forktune import __version__
from forktune.core.settings import CodeVersion
from forktune.running.objective import ExternalObjective, Objective
from forktune.running.script.plain_data import plain_data, script_arguments
from forktune.running.script.user_code import is_user_module

# Bytecode differs between versions of Python, so only the same version's can be compared. The
# number rises with each change to what a fingerprint covers.
_KIND = f"{sys.implementation.cache_tag}-2"
_LARGEST_TABLE = 1000

# For each objective's fingerprint after a run, the one from before it.
_BEFORE_IT_RAN: dict[str, str] = {}


@contextmanager
def code_version(
    objective: Objective, limits: Collection[object], *, with_commit: bool
) -> Iterator[CodeVersion]:
    """Yield the version for a run. What the objective itself changes meanwhile is no edit."""
    is_program = isinstance(objective, ExternalObjective)
    folder = objective.folder if isinstance(objective, ExternalObjective) else _folder_of(objective)
    is_apart = is_program or hasattr(objective, "ignores_script_arguments")
    arguments = () if is_apart else script_arguments(limits)
    before = _digest(objective)
    before = _BEFORE_IT_RAN.get(before, before)
    fingerprint = f"program:{before}" if is_program else f"{_KIND}:{_hashed([before, arguments])}"
    try:
        commit = _commit(folder) if with_commit else None
        yield CodeVersion(
            fingerprint, commit, __version__, getattr(objective, "is_unchanged", False)
        )
    finally:
        if not is_program:
            _BEFORE_IT_RAN[_digest(objective)] = before


def _digest(objective: Objective) -> str:
    if isinstance(objective, ExternalObjective):
        return _hashed(objective.definition())
    return _hashed(_definition(objective))


def _hashed(parts: list[object]) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=8).hexdigest()


def _definition(objective: object) -> list[object]:
    """Return the code of the objective and of all the user's own that it names, and their data.

    Comments, docstrings, layout and the place of the file are no part of it.
    """
    parts: list[object] = []
    names: set[str] = set()
    seen: dict[int, object] = {}
    pending = [objective]
    for value in pending:
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, FunctionType) and is_user_module(value.__module__):
            codes = list(_with_inner_code(value.__code__))
            parts += map(_instructions, codes)
            names.update(name for code in codes for name in code.co_names)
            pending += (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
            pending += _named_by(value, codes)
        pending += _code_within(value)
    return [*parts, *(plain_data(value, names) for value in pending)]


def _code_within(value: object) -> list[object]:
    if isinstance(value, FunctionType):
        cells = [found for cell in value.__closure__ or () for found in _content(cell)]
        # Another library's decorator holds the user's function in a cell, beside its own data.
        return cells if is_user_module(value.__module__) else [*filter(callable, cells)]
    if isinstance(value, dict | list | tuple):  # Such as a table of models by name.
        items = islice(value.values() if isinstance(value, dict) else value, _LARGEST_TABLE)
        return [type(value), *(x for x in items if isinstance(x, type | FunctionType | partial))]
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, type):
        if not is_user_module(value.__module__):
            return []
        return [*value.__bases__, *(each for each in vars(value).values() if _is_written(each))]
    return [type(value)]


def _is_written(member: object) -> bool:
    """Whether it is code from the class's body, rather than data, or what a decorator made up."""
    if isinstance(member, FunctionType):
        return member.__code__.co_filename != "<string>"
    return isinstance(member, type | staticmethod | classmethod | property)


def _content(cell: CellType) -> list[object]:
    with suppress(ValueError):
        return [cell.cell_contents]
    return []


def _named_by(function: FunctionType, codes: list[CodeType]) -> Iterator[object]:
    """Yield the globals that it names, and what it names in the user's modules among them."""
    names = list(dict.fromkeys(name for code in codes for name in code.co_names))
    scopes = [function.__globals__]
    for scope in scopes:
        for name in filter(scope.__contains__, names):
            if not isinstance(value := scope[name], ModuleType):
                yield None if name.startswith("__") else value
            elif is_user_module(value.__name__) and all(vars(value) is not s for s in scopes):
                scopes.append(vars(value))


def _with_inner_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner_code(constant)


def _instructions(code: CodeType) -> list[object]:
    """Jumps are left without their targets, which move with the layout."""
    return [
        (each.opname, None if each.opcode in dis.hasjrel else plain_data(each.argval))
        for each in dis.get_instructions(code)
        if each.opname not in ("NOP", "EXTENDED_ARG")
    ]


def _folder_of(objective: object) -> Path:
    module = sys.modules.get(getattr(objective, "__module__", ""))
    file = getattr(module, "__file__", None) if module and is_user_module(module.__name__) else None
    return Path(file).parent if file else Path()


def _commit(folder: Path) -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "-C", str(folder), "rev-parse", "HEAD"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    return None
