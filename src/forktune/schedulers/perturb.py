"""The explore step of population-based training."""

from dataclasses import KW_ONLY, dataclass
from random import Random
from statistics import NormalDist
from typing import Any

from forktune.core import checks
from forktune.core.checks import Scalar
from forktune.core.space import Bool, Categorical, Numeric
from forktune.numerics.atune import DEFAULT_PERTURB_DOWN, DEFAULT_PERTURB_UP


@dataclass(frozen=True)
class Perturb:
    """Multiplies a value by `down` or `up`, with equal chance.

    With chance `resample` it draws the value afresh instead. `noise` adds Gaussian noise, whose
    deviation is that fraction of the range, on the range's linear or log scale.

    The result is in range and on the grid, and it moves unless it is at the bound that it heads
    for: a small integer moves by one step, and zero by the factor's share of the range.

    A choice with `frozen=False` among numbers moves to the next smaller or larger one. Any other
    is drawn afresh with chance `resample`, or 1/2 if that is more.
    """

    down: float = DEFAULT_PERTURB_DOWN
    up: float = DEFAULT_PERTURB_UP
    _: KW_ONLY
    noise: float = 0.0
    resample: float = 0.0

    def __post_init__(self) -> None:
        vars(self).update(
            down=checks.positive("down", self.down),
            up=checks.positive("up", self.up),
            noise=checks.finite("noise", self.noise, minimum=0),
            resample=checks.finite("resample", self.resample, minimum=0),
        )
        if self.resample > 1:
            raise checks.refuse("resample", "a chance between 0 and 1", self.resample)

    def apply(self, value: float, space: Numeric, rng: Random) -> tuple[float, str]:
        """Return the new value, and the operation in words."""
        # Only `random()` is promised to give the same numbers in every version of Python.
        if self.resample and rng.random() < self.resample:
            return space.from_unit(rng.random()), "resampled"
        factor = self.down if rng.random() < 0.5 else self.up
        if value:
            scaled, operation = value * factor, f"x{factor:g}"
            heading = (factor - 1) * (1 if value > 0 else -1)
        else:
            heading = factor - 1
            scaled = _shifted(space, value, heading)
            operation = f"{heading:+.0%} of its range"
        if self.noise:
            shift = self.noise * NormalDist().inv_cdf(max(rng.random(), 1e-12))
            scaled, operation = _shifted(space, scaled, shift), f"{operation} and noise"
            heading = scaled - value or shift
        moved = space.fit(scaled)
        if moved == value and heading:
            moved = space.neighbour(value, upward=heading > 0)
        return moved, operation

    def apply_to_choice(
        self, value: Scalar, space: Categorical | Bool, rng: Random
    ) -> tuple[Scalar, str]:
        """Return the new choice, and the operation in words."""
        options: Any = space.options
        is_ordered = all(type(each) in (int, float) for each in (value, *options))
        if rng.random() < (self.resample if is_ordered else max(self.resample, 0.5)):
            return space.from_unit(rng.random()), "resampled"
        if not is_ordered:
            return value, "kept"
        if rng.random() < 0.5:
            return max((each for each in options if each < value), default=value), "next smaller"
        return min((each for each in options if each > value), default=value), "next larger"


def _shifted(space: Numeric, value: float, share: float) -> float:
    if not share:
        return value
    return space.from_unit(min(max(space.to_unit(value) + share, 0.0), 1.0))
