"""A sweep's distributions, each as a space, and as a way to draw where that is not uniform."""

import math
from collections.abc import Mapping
from random import Random
from typing import Any, NamedTuple

from forktune.core import checks
from forktune.core.checks import Scalar
from forktune.core.errors import InvalidArgumentError
from forktune.core.space import Categorical, Float, Int, Numeric, Space

# Each with its keys and their defaults. None is required.
_RANGE: dict[str, Any] = {"min": None, "max": None}
_PLAIN: dict[str, dict[str, Any]] = {
    "uniform": _RANGE,
    "log_uniform": _RANGE,
    "log_uniform_values": _RANGE,
    "normal": {"mu": 0, "sigma": 1},
    "log_normal": {"mu": 0, "sigma": 1},
    "beta": {"a": 1, "b": 1},
}
_KEYS: dict[str, dict[str, Any]] = {
    **_PLAIN,
    **{f"q_{name}": keys | {"q": 1} for name, keys in _PLAIN.items()},
    "int_uniform": _RANGE,
    "inv_log_uniform": _RANGE,
    "inv_log_uniform_values": _RANGE,
    "constant": {"value": None},
    "categorical": {"values": None, "probabilities": ()},
    "categorical_w_probabilities": {"values": None, "probabilities": None},
}
# A space has ends, so a normal distribution is cut this many deviations from its mean.
_DEVIATIONS = 4


class Distribution(NamedTuple):
    name: str
    keys: dict[str, Any]

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> "Distribution":
        name = given.get("distribution") or _implied_by(given)
        if name not in list(_KEYS):
            raise InvalidArgumentError(checks.unknown("distribution", str(name), _KEYS))
        for key in given.keys() - {"distribution", *_KEYS[name]}:
            raise InvalidArgumentError(checks.unknown(f"key of {name}", str(key), _KEYS[name]))
        for key in _KEYS[name].keys() - given.keys():
            if _KEYS[name][key] is None:
                raise InvalidArgumentError(f"{name} needs the key {key!r}.")
        keys = {key: given.get(key, default) for key, default in _KEYS[name].items()}
        for key in keys.keys() & {"min", "max", "mu", "sigma", "a", "b", "q"}:
            (checks.finite if key in ("min", "max", "mu") else checks.positive)(key, keys[key])
        return cls(name, keys)

    @property
    def is_shaped(self) -> bool:
        """Whether draws differ from those that its space alone would give."""
        is_bell = self.name.endswith(("normal", "beta"))
        return bool(is_bell or "q" in self.keys or self.keys.get("probabilities"))

    def space(self) -> Space:
        keys = self.keys
        if "value" in keys:
            return Categorical((keys["value"],))
        if "values" in keys:
            return self._choices()
        if self.name == "int_uniform":
            return Int(keys["min"], keys["max"])
        low, high = self._ends()
        if (q := keys.get("q")) is None:
            return Float(low, high, log="log" in self.name)
        low, high = (round(round(end / q) * q, 12) for end in (low, high))
        if isinstance(q, int):
            is_log = "log" in self.name and q == 1 and low > 0
            return Int(int(low), int(high), step=q, log=is_log)
        return Float(low, high, step=q)

    def draw(self, rng: Random, space: Space) -> Scalar:
        keys = self.keys
        if not isinstance(space, Numeric):
            return rng.choices(space.options, keys["probabilities"])[0]
        if "a" in keys:
            return space.fit(rng.betavariate(keys["a"], keys["b"]))
        if "mu" in keys:
            drawn = rng.gauss(keys["mu"], keys["sigma"])
            return space.fit(math.exp(drawn) if "log" in self.name else drawn)
        low, high = self._ends()
        return space.fit(Float(low, high, log="log" in self.name).from_unit(rng.random()))

    def _choices(self) -> Categorical:
        space, weights = Categorical(self.keys["values"]), self.keys["probabilities"]
        if weights and not (
            isinstance(weights, list)
            and len(weights) == len(space.choices)
            and math.isclose(sum(checks.finite("probabilities", p, minimum=0) for p in weights), 1)
        ):
            raise checks.refuse("probabilities", "one for each value, and sum to 1", weights)
        return space

    def _ends(self) -> tuple[float, float]:
        keys = self.keys
        if "a" in keys:
            return 0.0, 1.0
        if "mu" in keys:
            low, high = (keys["mu"] + side * _DEVIATIONS * keys["sigma"] for side in (-1, 1))
        else:
            low, high = keys["min"], keys["max"]
        if low > high:
            raise InvalidArgumentError(f"min ({low}) is above max ({high}). Swap them.")
        if "log" not in self.name or self.name.endswith("_values"):
            return low, high
        if max(-low, high) > 700:
            raise InvalidArgumentError(
                f"its ends are exponents. For values, use {self.name}_values."
            )
        low, high = (-high, -low) if self.name.startswith("inv") else (low, high)
        return math.exp(low), math.exp(high)


def _implied_by(given: Mapping[str, Any]) -> str:
    if "value" in given or "values" in given:
        return "constant" if "value" in given else "categorical"
    if not given.keys() & _RANGE.keys():
        raise InvalidArgumentError("it needs value, values, min and max, or a distribution.")
    is_whole = all(type(given.get(end)) is int for end in _RANGE)
    return "int_uniform" if is_whole else "uniform"
