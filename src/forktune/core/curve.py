"""A trial's reports. Those from a snapshot stay packed until something reads them."""

from bisect import bisect_left
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

_encoder = msgspec.msgpack.Encoder()
_decoder = msgspec.msgpack.Decoder(tuple[list[int], list[tuple[float, ...]]])


class Point(NamedTuple):
    step: int
    values: tuple[float, ...]


class Curve:
    """Reports in the order of their steps."""

    __slots__ = ("_packed", "rewrites", "steps", "values")

    def __init__(
        self, steps: list[int] | None = None, values: list[tuple[float, ...]] | None = None
    ) -> None:
        self.steps = steps or []
        self.values = values or []
        # How often this object has had a report replaced, as a repeated step does after a crash.
        self.rewrites = 0
        # The same reports as msgpack, for as long as they do not change.
        self._packed: bytes | None = None

    @staticmethod
    def from_packed(packed: bytes) -> "Curve":
        curve = Curve.__new__(_PackedCurve)
        curve._packed, curve.rewrites = packed, 0  # noqa: SLF001
        return curve

    def __repr__(self) -> str:
        return f"Curve(steps={self.steps}, values={self.values})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Curve) and (self.steps, self.values) == (other.steps, other.values)

    def __len__(self) -> int:
        return len(self.steps)

    def at(self, step: int) -> tuple[float, ...] | None:
        steps = self.steps
        index = bisect_left(steps, step)
        return self.values[index] if index < len(steps) and steps[index] == step else None

    def first_from(self, step: int) -> Point | None:
        """The first report at or past `step`."""
        index = bisect_left(self.steps, step)
        return Point(self.steps[index], self.values[index]) if index < len(self.steps) else None

    def by_step(self) -> dict[int, Any]:
        return _by_step(self.steps, self.values)

    def put(self, step: int, values: tuple[float, ...]) -> None:
        steps, self._packed = self.steps, None
        index = bisect_left(steps, step)
        if index < len(steps) and steps[index] == step:
            self.rewrites += self.values[index] != values
            self.values[index] = values
        else:
            steps.insert(index, step)
            self.values.insert(index, values)

    def packed(self) -> bytes:
        if self._packed is None:
            self._packed = _encoder.encode((self.steps, self.values))
        return self._packed


class _PackedCurve(Curve):
    """It turns into a plain curve when read, since `__getattr__` slows every attribute."""

    __slots__ = ()

    def by_step(self) -> dict[int, Any]:
        return _by_step(*_decoder.decode(self.packed()))

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name not in ("steps", "values"):
                raise AttributeError(name)
            self.steps, self.values = _decoder.decode(self._packed)
            self.__class__ = Curve
            return getattr(self, name)


def _by_step(steps: list[int], values: list[tuple[float, ...]]) -> dict[int, Any]:
    single = values and len(values[0]) == 1
    return dict(zip(steps, [value for (value,) in values] if single else values, strict=True))
