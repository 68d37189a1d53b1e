"""Parameter spaces: the one owner of bounds, grids and types."""

import math
import reprlib
from collections.abc import Iterable, Mapping
from fractions import Fraction
from itertools import islice
from typing import Any, TypeAlias

from msgspec import UNSET, UnsetType
from msgspec.structs import force_setattr

from forktune.core import checks
from forktune.core.checks import Scalar
from forktune.core.compound import Compound
from forktune.core.errors import InvalidArgumentError
from forktune.core.stored import Stored

MAX_CHOICES = 10_000
MAX_PARAMS = 1_000

_SINGLE_PRECISION = 2.0**-23


class _Space(Stored, frozen=True, omit_defaults=True, tag_field="type"):
    pass


class _Range(_Space, frozen=True):
    """The points from `low` to `high`, on a grid if there is a `step`."""

    low: float
    high: float
    step: float | None = None
    log: bool = False
    frozen: bool | None = False
    default: float | None = None

    def _check_range(self) -> None:
        force_setattr(self, "log", checks.flag("log", self.log))
        if self.frozen is not None or not isinstance(self, Int):
            force_setattr(self, "frozen", checks.flag("frozen", self.frozen))
        if self.low > self.high:
            raise InvalidArgumentError(f"low ({self.low}) is above high ({self.high}). Swap them.")
        if self.log and self.low <= 0:
            raise InvalidArgumentError(
                f"a log range needs low above 0, not {self.low}. Raise low or drop log=True."
            )

    @property
    def mutable(self) -> bool:
        """Whether a fork may change it."""
        return not self.frozen

    @property
    def has_default(self) -> bool:
        return self.default is not None

    def from_unit(self, unit: float) -> float:
        """Return the value at a place in [0, 1]. Uniform places give its distribution."""
        if self.step is not None and not self.log:
            return self.at_index(int(Fraction(unit) * (self.last_index() + 1)))
        low, high = self.scaled_ends()
        place = low * (1 - unit) + high * unit
        return self.fit(math.exp(min(place, high)) if self.log else place)

    def to_unit(self, value: float) -> float:
        low, high = self.scaled_ends()
        place = math.log(self.fit(value)) if self.log else self.fit(value)
        # Halved, so that the widest ranges do not overflow.
        width = high / 2 - low / 2
        return (place / 2 - low / 2) / width if width else 0.5

    def fit(self, value: float) -> float:
        """Return the nearest value that is in range and on the grid."""
        value = min(max(value, self.low), self.high)
        return float(value) if self.step is None else self.at_index(self._index(value))

    def neighbour(self, value: float, *, upward: bool) -> float:
        """Return the next value of the space in one direction, or `value` at that bound."""
        if self.step is None:
            return self.fit(math.nextafter(value, math.inf if upward else -math.inf))
        return self.at_index(self._index(value) + (1 if upward else -1))

    def admit(self, value: Any) -> float:
        """Return `value` as this space's type. Raise if it is outside by more than rounding."""
        number = value if type(value) is int else checks.finite("the value", value)
        fitted = self.fit(number)
        if abs(fitted - number) > self._rounding_error(number):
            grid = "" if self.step is None else f" in steps of {self.step}"
            raise InvalidArgumentError(f"{value!r} is not in [{self.low}, {self.high}]{grid}.")
        return fitted

    def _rounding_error(self, number: float) -> float:
        """Return how far from the space a computed value, such as 3 * 0.1, may have landed."""
        if isinstance(number, int):
            return 0.0
        size = abs(number) if self.log else max(abs(number), abs(self.low), abs(self.high))
        finest = self.step or self.high / 2 - self.low / 2
        # Single precision is allowed for, unless the space tells such near values apart.
        single = min(_SINGLE_PRECISION * abs(number), 1e-4 * finest)
        return max(1e-14 * size, single, 1e-9 * (self.step or 0))

    def scaled_ends(self) -> tuple[float, float]:
        """Return the values that 0 and 1 stand for, on the linear or log scale."""
        # Half a step beyond each end gives the end points their fair share.
        margin = (self.step or 0) / 2
        low, high = self.low - margin, self.fit(self.high) + margin
        return (math.log(low), math.log(high)) if self.log else (low, high)

    def last_index(self) -> int:
        return (_exact(self.high) - _exact(self.low)) // _exact(self.step)

    def _index(self, value: float) -> int:
        return round((_exact(value) - _exact(self.low)) / _exact(self.step))

    def at_index(self, index: int) -> float:
        """Return the value `index` steps above `low`, and at most the last."""
        if not index:
            return self.low
        index = min(max(index, 0), self.last_index())
        return type(self.low)(_exact(self.low) + index * _exact(self.step))


class Float(_Range, frozen=True, tag="float"):
    """A real number in [low, high].

    A fork never changes a `frozen` one. `default` is the value that you would use without tuning.
    """

    def __post_init__(self) -> None:
        force_setattr(self, "low", checks.finite("low", self.low))
        force_setattr(self, "high", checks.finite("high", self.high))
        self._check_range()
        if self.step is not None:
            force_setattr(self, "step", checks.positive("step", self.step))
            if self.log:
                raise InvalidArgumentError("a log range cannot have a step. Drop one of them.")
        _check_default(self)


class Int(_Range, frozen=True, tag="int"):
    """An integer in [low, high], with `frozen` and `default` as in `Float`.

    Integers mostly set a model's shape, so `Auto` forks one only with `frozen=False`.
    """

    low: int
    high: int
    step: int = 1
    frozen: bool | None = None
    default: int | None = None

    def __post_init__(self) -> None:
        force_setattr(self, "low", checks.whole("low", self.low))
        force_setattr(self, "high", checks.whole("high", self.high))
        force_setattr(self, "step", checks.whole("step", self.step, minimum=1))
        self._check_range()
        if self.log and self.step != 1:
            raise InvalidArgumentError("a log range cannot have a step. Drop one of them.")
        _check_default(self)


class _Choice(_Space, frozen=True, kw_only=True):
    """One of a few values. They tend to set a model's shape, so they are frozen by default."""

    frozen: bool = True
    # None can be a choice, so it cannot stand for having no default.
    default: Scalar | UnsetType = UNSET

    def __post_init__(self) -> None:
        force_setattr(self, "frozen", checks.flag("frozen", self.frozen))
        if self.default is None and None not in self.options:
            force_setattr(self, "default", UNSET)
        _check_default(self)

    @property
    def has_default(self) -> bool:
        return self.default is not UNSET

    @property
    def options(self) -> tuple[Scalar, ...]:
        raise NotImplementedError

    @property
    def mutable(self) -> bool:
        """Whether a fork may change it."""
        return not self.frozen

    def from_unit(self, unit: float) -> Scalar:
        return self.options[min(int(unit * len(self.options)), len(self.options) - 1)]

    def admit(self, value: Any) -> Scalar:
        """Return the choice that equals `value`, of its own type if possible. True is never 1."""
        value = checks.parameter("the value", value)
        equal: list[Scalar] = [
            option
            for option in self.options
            if option == value and isinstance(option, bool) == isinstance(value, bool)
        ]
        if not equal and isinstance(value, float):
            equal = [option for option in self.options if is_rounding_of(value, option)][:2]
            equal = equal if len(equal) == 1 else []
        if not equal and isinstance(value, str):  # As a table or a command line has it.
            equal = [o for o in self.options if isinstance(o, Compound) and o.literal == value]
        if not equal:
            raise InvalidArgumentError(f"{value!r} is not among {reprlib.repr(self.options)}.")
        return next((option for option in equal if type(option) is type(value)), equal[0])


class Categorical(_Choice, frozen=True, tag="categorical"):
    """One of `choices`: None, booleans, numbers, strings, or tuples, lists or dicts of those.

    A fork may change it only with `frozen=False`.
    """

    choices: tuple[Scalar, ...]

    def __post_init__(self) -> None:
        given: object = self.choices
        # A set's order differs between processes, and with it every draw.
        if not isinstance(given, Iterable) or isinstance(given, str | bytes | set | frozenset):
            raise checks.refuse("choices", "a list or tuple", given)
        choices = tuple(map(_choice, islice(given, MAX_CHOICES + 1)))
        if not choices:
            raise InvalidArgumentError("choices is empty. Give at least one.")
        if len(choices) > MAX_CHOICES:
            raise InvalidArgumentError(
                f"there are more than {MAX_CHOICES:,} choices. Suggest an integer index instead."
            )
        force_setattr(self, "choices", choices)
        super().__post_init__()

    @property
    def options(self) -> tuple[Scalar, ...]:
        return self.choices


class Bool(_Choice, frozen=True, tag="bool"):
    """False or True. A fork may change it only with `frozen=False`."""

    @property
    def options(self) -> tuple[Scalar, ...]:
        return (False, True)


Numeric: TypeAlias = Float | Int
Space: TypeAlias = Float | Int | Categorical | Bool


def is_rounding_of(value: float, other: Scalar) -> bool:
    """Whether `other` is a number that `value` misses only by a rounding error."""
    is_number = isinstance(other, int | float) and not isinstance(other, bool)
    return is_number and abs(value - other) <= _SINGLE_PRECISION * abs(value) < math.inf  # type: ignore[operator]


def checked_spaces(spaces: object) -> dict[str, Space]:
    if not isinstance(spaces, Mapping):
        raise checks.refuse("space", "a dict from names to spaces", spaces)
    if len(spaces) > MAX_PARAMS:
        raise InvalidArgumentError(
            f"A trial can have {MAX_PARAMS:,} parameters, not {len(spaces):,}."
        )
    for name, space in spaces.items():
        if not isinstance(space, Space):
            raise checks.refuse(f"The space of {name!r}", "Float, Int, Categorical or Bool", space)
    return {checks.key_name("A parameter's name", name): space for name, space in spaces.items()}


def default_of(space: Space) -> Scalar:
    """Return the default of a space that has one."""
    assert space.default is not UNSET
    return space.default


def _check_default(space: _Range | _Choice) -> None:
    if space.has_default:
        try:
            force_setattr(space, "default", space.admit(space.default))
        except InvalidArgumentError as error:
            raise InvalidArgumentError(
                f"its default does not fit: {error} Widen the space, or change the default."
            ) from None


def _exact(number: float | None) -> Fraction:
    """Return the number as it was written, so that three steps of 0.1 make 0.3."""
    return Fraction(number) if isinstance(number, int) else Fraction(repr(number))


def _choice(item: Any) -> Scalar:
    try:
        choice = checks.parameter("each choice", item)
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"{error} Choose among names and look the object up.") from None
    if choice != choice:
        raise InvalidArgumentError("NaN cannot be a choice. Use None.")
    return choice
