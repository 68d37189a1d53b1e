"""Sizes: the dicts of positive numbers that say how large a trial is, such as its width."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from forktune.core import checks
from forktune.core.errors import InvalidArgumentError
from forktune.core.wording import printable, show

Size: TypeAlias = dict[str, int | float]
SizeKey: TypeAlias = tuple[float, ...]

# The one key that forktune itself acts on.
HORIZON = "horizon"
_EXAMPLE = '{"width": 256, "horizon": 40}'


def checked_size(name: str, given: object) -> Size:
    if not isinstance(given, Mapping) or not given:
        raise checks.refuse(name, f"a dict of positive numbers, such as {_EXAMPLE}", given)
    size: Size = {}
    for key, value in given.items():
        what = f"{name}[{checks.key_name(f'Each key of {name}', key)!r}]"
        number = checks.positive(what, value)
        is_whole = key == HORIZON or hasattr(value, "__index__")
        size[key] = checks.whole(what, value) if is_whole else number
    return size


def checked_sizes(given: Any) -> tuple[Size, ...]:
    if isinstance(given, Mapping | str) or not isinstance(given, Iterable):
        raise checks.refuse("sizes", f"a list of dicts, such as [{_EXAMPLE}, ...]", given)
    sizes = tuple(checked_size(f"sizes[{index}]", size) for index, size in enumerate(given))
    if len(sizes) < 2:
        raise InvalidArgumentError(
            f"sizes must list at least two sizes, not {len(sizes)}: one cannot show how the best "
            "values move."
        )
    for index, size in enumerate(sizes):
        require_same_keys(f"sizes[{index}]", size, sizes[0])
        if size in sizes[:index]:
            raise InvalidArgumentError(f"sizes lists {show_size(size)} twice. Remove one.")
    return sizes


def require_same_keys(name: str, size: Size, usual: Size) -> None:
    if size.keys() != usual.keys():
        raise InvalidArgumentError(
            f"{name} has the keys {sorted(size)}, but the study's sizes have {sorted(usual)}. "
            "Give every size the same keys."
        )


def volume(size: Size) -> float:
    """Return the logarithm of the product of its values, by which one size is the larger."""
    return math.fsum(map(math.log, size.values()))


def size_key(size: Size) -> SizeKey:
    """Return a key that tells sizes apart, and sorts the largest first. No size at all is ()."""
    return (-volume(size), *(-size[key] for key in sorted(size))) if size else ()


def distinct(sizes: Iterable[Size]) -> list[Size]:
    """Return each size once, the smallest first."""
    by_key = {size_key(size): size for size in sizes if size}
    return [by_key[key] for key in sorted(by_key, reverse=True)]


def show_size(size: Size) -> str:
    return printable(", ".join(f"{key}={show(value)}" for key, value in size.items()))
