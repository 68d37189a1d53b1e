"""A choice that is a tuple, list or dict, in a form that can be hashed and stored."""

import ast
from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Any

from forktune.core.stored import Stored


class Compound(Stored, frozen=True, eq=False):
    """Holds its Python literal. A tuple equals a list of its items, as files have no tuples."""

    literal: str

    def __repr__(self) -> str:
        return self.literal

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Compound) and _identity(self.literal) == _identity(other.literal)

    def __hash__(self) -> int:
        return hash(_identity(self.literal))


def as_given(value: Any) -> Any:
    """Return a parameter's value as the user wrote it. A compound one is a new copy."""
    return ast.literal_eval(value.literal) if isinstance(value, Compound) else value


def all_as_given(params: Mapping[str, Any]) -> dict[str, Any]:
    return {name: as_given(value) for name, value in params.items()}


@lru_cache(maxsize=2**14)
def _identity(literal: str) -> Hashable:
    def frozen(value: Any) -> Hashable:
        if isinstance(value, dict):
            return frozenset((key, frozen(item)) for key, item in value.items())
        if isinstance(value, list | tuple):
            return tuple(map(frozen, value))
        return repr(value) if isinstance(value, bool) else (type(value) is str, value)

    return frozen(ast.literal_eval(literal))
