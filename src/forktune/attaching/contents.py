"""Telling whether two states hold the same, wherever their tensors lie."""

import copyreg
import hashlib
import sys
from collections.abc import Iterator, Mapping, Set
from typing import Any

_PLAIN = (type(None), bool, int, float, complex, str, bytes)


def fingerprint(value: object) -> str:
    """Return a digest of its contents. Its pickle will not do, as PyTorch's holds addresses."""
    digest = hashlib.sha256()
    for piece in _pieces(value, frozenset()):
        digest.update(piece.encode(errors="replace") if isinstance(piece, str) else piece)
    return digest.hexdigest()


def _pieces(value: Any, within: frozenset[int]) -> Iterator[Any]:
    if type(value) in _PLAIN or id(value) in within:
        yield f"{value!r}," if type(value) in _PLAIN else "cycle,"
    elif hasattr(value, "__qualname__"):
        yield f"{value.__qualname__},"
    elif (data := _bytes_of_array(value)) is not None:
        yield from (f"{value.dtype}{tuple(value.shape)}", data)
    elif isinstance(value, Set):
        yield from sorted(map(fingerprint, value))
    else:
        yield "("
        for member in _members(value):
            yield from _pieces(member, within | {id(value)})
        yield ")"


def _members(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return [member for item in value.items() for member in item]
    if isinstance(value, list | tuple):
        return list(value)
    reduce = copyreg.dispatch_table.get(type(value))
    try:
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
    except TypeError:  # Such as a module, which only cloudpickle can save.
        return [type(value)]
    if isinstance(reduced, str):
        return [reduced]
    return [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]


def _bytes_of_array(value: Any) -> Any:
    """Return the data of a dense tensor or array, and None for anything else."""
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch and type(value) in (torch.Tensor, torch.nn.Parameter):
        if value.layout != torch.strided or value.is_quantized or value.is_meta:
            return None
        return value.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy()
    if numpy and isinstance(value, numpy.ndarray) and not value.dtype.hasobject:
        return value.tobytes()
    return None
