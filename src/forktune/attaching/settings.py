"""Telling settings from progress, in a state that holds both.

Three states are compared: the *donor's* as it was built, this trial's *own* as it was built, and
the one that was *saved*. What training has not changed is a setting, and is this trial's own. What
it has changed is progress, and comes from the checkpoint.
"""

import copy
import math
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass
from numbers import Number
from typing import Any, TypeAlias

from forktune.attaching.shards import is_sharded

# A longer list is data, and no setting.
_LONGEST_SETTING = 1000

# Given its key, and the donor's and the own value as built: is it a setting that training scales?
Scales: TypeAlias = Callable[[object, Any, Any], bool]


class Misfit(Exception):
    """A checkpoint does not fit what was built. `sizes` are the saved and own ones that differ."""

    def __init__(self, cause: str, sizes: Iterable[tuple[int, int]] = ()) -> None:
        super().__init__(cause)
        self.sizes = [(saved, own) for saved, own in sizes if saved != own]

    def culprits(self, changes: Mapping[str, tuple[Any, Any]], tuned: Set[float]) -> list[str]:
        """Return the changed parameters to blame. `tuned` are values known to be settings."""
        whole = {name: pair for name, pair in changes.items() if not isinstance(pair[0], float)}
        in_proportion = [
            name
            for name, (old, new) in whole.items()
            if type(old) is type(new) is int
            and any(saved * new == own * old for saved, own in self.sizes)
        ]
        unexplained = [name for name, (_, new) in changes.items() if new not in tuned]
        return in_proportion or list(whole) or unexplained or list(changes)


@dataclass(frozen=True)
class Opaque:
    """Stands for what cannot be a setting. Checkpoints name this class."""

    shape: tuple[int, ...] | None = None


def outline(state: Any) -> Any:
    """Return a copy of all in a state that could be a setting, and the shapes of the rest."""
    if state is None or isinstance(state, Number | str):
        return state
    if isinstance(state, Mapping | list | tuple) and len(state) > _LONGEST_SETTING:
        return Opaque((len(state),))
    if isinstance(state, dict):
        outlined = copy.copy(state)
        for key, value in state.items():
            outlined[key] = outline(value)
        return outlined
    if type(state) in (list, tuple):
        return type(state)(map(outline, state))
    if _is_scalar_array(state) and not is_sharded(state):
        return copy.deepcopy(state.detach() if hasattr(state, "detach") else state)
    return Opaque(tuple(state.shape) if hasattr(state, "shape") else None)


def merged(saved: Any, donor: Any, own: Any, scales: Scales, path: tuple[object, ...] = ()) -> Any:
    """Return the saved state, with the own settings in the place of the donor's."""
    if is_same(saved, donor) and is_same(own, own):
        return copy.deepcopy(own)
    if all(isinstance(each, dict) for each in (saved, donor, own)):
        result = copy.copy(saved)
        for key in saved.keys() & donor.keys() & own.keys():
            result[key] = merged(saved[key], donor[key], own[key], scales, (*path, key))
        return result
    if None not in (shapes := (_shape(donor), _shape(own))) and shapes[0] != shapes[1]:
        raise _other_shape(".".join(map(str, path)) or "the state", *shapes)
    if all(type(each) in (list, tuple) for each in (saved, donor, own)) and len(saved) == len(own):
        members = zip(saved, donor, own, strict=True)
        return type(saved)(merged(*each, scales, path) for each in members)
    if all(map(_is_number, (saved, donor, own))) and scales(path[-1] if path else "", donor, own):
        return rescaled(saved, donor, own)
    return saved


def rescaled(saved: Any, donor: Any, own: Any) -> Any:
    """Return the own value, cut or raised by as much as training had the donor's."""
    if is_same(own, donor) or not donor:
        return saved
    return round(own * saved / donor) if isinstance(own, int) else own * (saved / donor)


def is_same(one: Any, other: Any) -> bool:
    """Return whether two states are equal, and hold nothing but what could be a setting."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(is_same(one[key], other[key]) for key in one)
    if type(one) in (list, tuple) and type(other) in (list, tuple):
        return len(one) == len(other) and all(map(is_same, one, other))
    if _is_number(one) and _is_number(other):
        return bool(_plain(one) == _plain(other))
    return (one is None or isinstance(one, str)) and type(one) is type(other) and one == other


def require_same_shapes(saved: Mapping[Any, Any], own: Mapping[Any, Any]) -> None:
    """Raise `Misfit` unless both have the same names, and each name the same shape or None."""
    for name in (*saved, *own):
        if name not in own:
            raise Misfit(f"{name} was saved, and is now missing")
        if name not in saved:
            raise Misfit(f"{name} is new")
        if None not in (saved[name], own[name]) and tuple(saved[name]) != tuple(own[name]):
            raise _other_shape(name, saved[name], own[name])


def _other_shape(name: str, saved: Any, own: Any) -> Misfit:
    cause = f"{name} was saved with shape {tuple(saved)}, and is now {tuple(own)}"
    return Misfit(cause, zip(saved, own, strict=False))


def _shape(outlined: Any) -> tuple[int, ...] | None:
    if type(outlined) in (list, tuple):
        return (len(outlined),)
    return None if (shape := getattr(outlined, "shape", None)) is None else tuple(shape)


def _is_scalar_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "item") and math.prod(value.shape) == 1


def _is_number(value: Any) -> bool:
    return isinstance(value, Number) or _is_scalar_array(value)


def _plain(number: Any) -> Any:
    return number.item() if hasattr(number, "item") else number
