"""The data that an objective's scores depend on, in a form that is the same in every process."""

import sys
import zlib
from argparse import Namespace
from collections.abc import Collection, Iterable, Mapping
from enum import Enum
from itertools import islice
from pathlib import PurePath
from types import SimpleNamespace

from forktune.running.script.user_code import is_user_file, is_user_module

_DEEPEST = 4
_MOST_ITEMS = 100


def plain_data(value: object, names: Collection[str] = (), depth: int = _DEEPEST) -> object:
    """Describe numbers, text, arrays and containers of them. Anything else is None.

    Long text and large arrays are sampled. Of an object's attributes, only those count whose
    `names` the code uses.
    """
    if isinstance(value, str | bytes):
        return len(value), ascii(value[:: len(value) // _MOST_ITEMS**2 + 1])
    if isinstance(value, bool | int | float | Enum | PurePath):
        return ascii(value)
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.ndarray | numpy.generic) and not value.dtype.hasobject:
        sample = value.flat[:: value.size // _MOST_ITEMS**2 + 1]
        return value.shape, zlib.crc32(sample.tobytes())
    if not depth:
        return None
    if isinstance(value, set | frozenset):
        few = value if len(value) <= _MOST_ITEMS**2 else ()
        return len(value), sorted(ascii(plain_data(each, names, depth - 1)) for each in few)
    if isinstance(value, list | tuple):
        return len(value), [plain_data(each, names, depth - 1) for each in value[:_MOST_ITEMS]]
    items = islice(_items(value, names), _MOST_ITEMS**2 if depth == _DEEPEST else _MOST_ITEMS)
    return [(plain_data(key), plain_data(each, names, depth - 1)) for key, each in items] or None


def script_arguments(limits: Collection[object]) -> list[str]:
    """Return the arguments of the user's script, less those that only say how much to run."""
    if not is_user_file(getattr(sys.modules["__main__"], "__file__", None) or ""):
        return []
    amounts = {f"{each:g}" for each in limits if isinstance(each, int | float)}
    amounts |= {str(each) for each in limits if each is not None}
    kept: list[str] = []
    for word in sys.argv[1:]:
        if word.rpartition("=")[2] not in amounts:
            kept.append(word)
        elif "=" not in word and kept and kept[-1].startswith("-"):
            kept.pop()
    return kept


def _items(value: object, names: Collection[str]) -> Iterable[tuple[object, object]]:
    if isinstance(value, dict):
        return dict.items(value)
    kind = value if isinstance(value, type) else type(value)
    if isinstance(value, Namespace | SimpleNamespace) or is_user_module(kind.__module__):
        attributes: Mapping[str, object] = getattr(value, "__dict__", {})
        takes_all = "vars" in names or "asdict" in names
        public = ((name, each) for name, each in attributes.items() if not name.startswith("__"))
        return [(name, each) for name, each in public if takes_all or name in names]
    return ()
