"""Identifying the code of a run, so that an edited objective's scores do not mix in silence."""

import dis
import hashlib
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType

from forktune import __version__
from forktune.core.settings import CodeVersion
from forktune.workers.objective import ExternalObjective, Objective
from forktune.workers.user_code import is_user_module

_CONSTANT = (bool, int, float, str)
_LARGEST_TABLE = 1000


def code_version(objective: Objective, *, with_commit: bool) -> CodeVersion:
    if isinstance(objective, ExternalObjective):
        parts, folder, kind = objective.definition(), objective.folder, "program"
    else:
        # Bytecode differs between versions of Python, so only the same version's can be compared.
        parts, folder = _definition(objective), _folder_of(objective)
        kind = sys.implementation.cache_tag
    digest = hashlib.blake2b(ascii(parts).encode(), digest_size=8).hexdigest()
    return CodeVersion(f"{kind}:{digest}", _commit(folder) if with_commit else None, __version__)


def _definition(objective: object) -> list[object]:
    """Return the code of the objective and of all the user's own that it names, and its CONSTANTS.

    Comments, docstrings, layout and the place of the file are no part of it.
    """
    parts: list[object] = []
    seen: dict[int, object] = {}
    pending = [objective]
    for value in pending:
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, FunctionType) and is_user_module(value.__module__):
            codes = list(_with_inner_code(value.__code__))
            defaults = (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
            parts += [*map(_instructions, codes), _constants(defaults)]
            for name, named in _named_by(value, codes):
                if name.isupper() and isinstance(named, (*_CONSTANT, tuple, frozenset)):
                    parts.append((name, *_constants([named])))
                pending.append(named)
        pending += _code_within(value)
    return parts


def _code_within(value: object) -> list[object]:
    if isinstance(value, FunctionType):  # A decorator holds its function in a cell.
        return [found for cell in value.__closure__ or () for found in _content(cell)]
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


def _named_by(function: FunctionType, codes: list[CodeType]) -> Iterator[tuple[str, object]]:
    """Yield the globals that it names, and what it names in the user's modules among them."""
    names = list(dict.fromkeys(name for code in codes for name in code.co_names))
    scopes = [function.__globals__]
    for scope in scopes:
        for name in filter(scope.__contains__, names):
            if not isinstance(value := scope[name], ModuleType):
                yield name, value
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
        (each.opname, None if each.opcode in dis.hasjrel else _constants([each.argval]))
        for each in dis.get_instructions(code)
        if each.opname not in ("NOP", "EXTENDED_ARG")
    ]


def _constants(values: Iterable[object]) -> list[object]:
    def plain(value: object) -> object:
        if isinstance(value, frozenset):
            return sorted(map(ascii, value))
        if isinstance(value, tuple):
            return _constants(value)
        return value if isinstance(value, _CONSTANT) else None

    return list(map(plain, values))


def _folder_of(objective: object) -> Path:
    module = sys.modules.get(getattr(objective, "__module__", ""))
    file = getattr(module, "__file__", None) if module and is_user_module(module.__name__) else None
    return Path(file).parent if file else Path()


def _commit(folder: Path) -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "-C", str(folder), "rev-parse", "HEAD"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    return None
