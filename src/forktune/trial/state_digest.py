"""Short digests of training state, which are the same in any process for the same numbers.

Objects are only read, and none of their code is run: with several ranks it could wait for the rest.
"""

import sys
import sysconfig
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from numbers import Number
from types import FunctionType, MethodType, ModuleType
from typing import Any

from forktune.attaching.shards import is_sharded

LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})

_SAMPLED, _SAMPLED_OF_AN_ARRAY = 512, 64
_MOST_OBJECTS = 50_000
_LEAVES = (str, bytes, Number, type(None))
_CONTAINERS = (dict, list, tuple, deque)
_NO_ARRAYS = frozenset({*_CONTAINERS, str, bytes, bool, int, float, type(None)})
# Their objects keep what training changes where it can be read. Any other library's may not.
_TRANSPARENT = frozenset({"torch", "numpy", *sys.stdlib_module_names})


def state_digest(state: object) -> str | None:
    """Return a digest of the weights in `state`, or else of its numbers. None if it cannot tell.

    Settings are left out where possible: a state may hold a rate that training then ignores.
    """
    try:
        leaves = list(leaves_of(state))
        if weights := list(filter(is_float_array, leaves)):
            return f"weights {digest_of(weights):08x}"
        return f"plain {digest_of(leaves):08x}"
    except Exception:  # It is the user's, so it may do anything. Scores are compared instead.
        return None


def may_change_in_place(state: object) -> bool:
    """JAX's arrays never do, and to hold on to them would keep a second model in memory."""
    return "jax" not in sys.modules or not any(is_a(x, "jax", "Array") for x in leaves_of(state))


def digest_of(leaves: Iterable[Any]) -> int:
    digest = 0
    for leaf in leaves:
        sample = _sample(leaf) if is_array(leaf) else leaf
        digest = zlib.crc32(sample if type(sample) is bytes else ascii(sample).encode(), digest)
    return digest


def leaves_of(value: object) -> Iterator[Any]:
    """Yield the arrays, numbers and text in a value. Raise if it may hold more than can be read."""
    pending, seen = [value], set()
    while pending:
        if isinstance(value := pending.pop(), _LEAVES):
            yield value
        elif id(value) not in seen:
            seen.add(id(value))
            if is_array(value):
                yield value
            elif is_opaque(value) or len(seen) > _MOST_OBJECTS:
                raise TypeError("it cannot be read in full")
            else:
                pending += [part for _, part in parts_of(value)]


def parts_of(value: object, most: int = _SAMPLED) -> Iterable[tuple[object, object]]:
    """Return what a container or an object holds, by key. Of a long sequence, only a sample."""
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, list | tuple | deque):
        return [(at, value[at]) for at in range(0, len(value), len(value) // most + 1)]
    if isinstance(value, type | ModuleType | FunctionType | MethodType):
        return ()
    return list(vars(value).items()) if type(value).__dictoffset__ else ()


def is_opaque(value: object) -> bool:
    package = type(value).__module__.partition(".")[0]
    if package in _TRANSPARENT or isinstance(value, _CONTAINERS):
        return False
    return (getattr(sys.modules.get(package), "__file__", None) or "").startswith(LIBRARIES)


def is_array(value: object) -> bool:
    if type(value) in _NO_ARRAYS:  # Most are these, and looking the libraries up is slow.
        return False
    kinds = (("numpy", "ndarray"), ("torch", "Tensor"), ("jax", "Array"))
    return any(is_a(value, module, name) for module, name in kinds)


def is_float_array(value: Any) -> bool:
    return is_array(value) and "float" in str(value.dtype)


def is_a(value: object, module: str, name: str) -> bool:
    """As `isinstance`, for a class of a library that may not have been imported."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(value, kind)


def local(array: Any) -> Any:
    """Return this rank's piece of a sharded tensor, and any other as it is."""
    return array.detach().to_local() if is_sharded(array) else array


def _sample(array: Any) -> object:
    if is_a(array := local(array), "torch", "Tensor"):
        is_plain = type(array).__name__ in ("Tensor", "Parameter")
        if not is_plain or (array.numel() and not array.untyped_storage().size()):
            raise TypeError("it has no plain data here")
        array = array.detach()
    elif array.dtype == object or not getattr(array, "is_fully_addressable", True):
        raise TypeError("it holds no numbers here")
    # Along each axis, so that a large array which is not contiguous is never copied whole.
    most = max(round(_SAMPLED_OF_AN_ARRAY ** (1 / max(array.ndim, 1))), 2)
    sample = array[tuple(slice(None, None, length // most + 1) for length in array.shape)]
    return tuple(array.shape), sample.tolist()
