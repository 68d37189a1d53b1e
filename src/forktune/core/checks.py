"""Turn what users pass into plain Python values, or say why not."""

import difflib
import math
import operator
import reprlib
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from forktune.core.compound import Compound
from forktune.core.errors import InvalidArgumentError

MAX_REPLICATES = 1_000
MAX_WORKERS = 10_000

# The value of a parameter.
Scalar: TypeAlias = bool | int | float | str | Compound | None

_DEEPEST_CHOICE, _LONGEST_CHOICE = 10, 10_000

# The key under which the log spells NaN and the infinities, which JSON lacks.
FLOAT_KEY = "$float"


def refuse(name: str, wanted: str, value: object) -> InvalidArgumentError:
    return InvalidArgumentError(f"{name} must be {wanted}, not {reprlib.repr(value)}.")


def unknown(what: str, name: str, known: Collection[str]) -> str:
    """Names a misspelling, and what was most likely meant."""
    # difflib misses two swapped letters in a short name.
    swapped = [each for each in known if sorted(each) == sorted(name)]
    nearest = swapped or difflib.get_close_matches(name.lower(), list(known), n=1, cutoff=0.5)
    advice = f"Did you mean {nearest[0]!r}?" if nearest else f"Known: {', '.join(known) or 'none'}."
    return f"Unknown {what}: {name!r}. {advice}"


def real(name: str, value: Any) -> float:
    """Any number, NumPy scalars and one-element tensors included. NaN and infinities pass."""
    if type(value) is float:
        return value
    if not isinstance(value, str | bytes | bool):
        try:
            return float(value)
        except (TypeError, ValueError, OverflowError, RuntimeError):
            pass
    raise refuse(name, "a number", value)


def finite(name: str, value: Any, *, minimum: float | None = None) -> float:
    number = real(name, value)
    if not math.isfinite(number):
        raise refuse(name, "a finite number", value)
    if minimum is not None and number < minimum:
        raise refuse(name, f"at least {minimum:g}", value)
    return number


def positive(name: str, value: Any) -> float:
    number = finite(name, value)
    if number <= 0:
        raise refuse(name, "above 0", value)
    return number


def cost(value: Any) -> float | None:
    return None if value is None else finite("cost", value, minimum=0)


def whole(name: str, value: Any, *, minimum: int | None = None, maximum: int | None = None) -> int:
    """An integer. A float that is one passes too, since step counts are often written 1e6."""
    if type(value) is not int:
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        try:
            value = operator.index(None if isinstance(value, bool) else value)  # type: ignore[arg-type]
        except TypeError:
            raise refuse(name, "a whole number", value) from None
    if minimum is not None and value < minimum:
        raise refuse(name, f"at least {minimum}", value)
    if maximum is not None and value > maximum:
        raise refuse(name, f"at most {maximum:,}", value)
    return int(value)


def optional_whole(name: str, value: Any, *, minimum: int) -> int | None:
    return None if value is None else whole(name, value, minimum=minimum)


def flag(name: str, value: Any) -> bool:
    value = _native(value)
    if not isinstance(value, bool):
        raise refuse(name, "True or False", value)
    return value


def text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise refuse(name, "a string", value)
    try:
        return value.encode().decode()
    except UnicodeEncodeError:
        raise refuse(name, "valid Unicode text", value) from None


def label(name: str, value: Any) -> str:
    if not (checked := text(name, value)):
        raise refuse(name, "a non-empty string", value)
    return checked


def one_of(name: str, value: Any, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise refuse(name, " or ".join(map(repr, choices)), value)
    return text(name, value)


def number_or_text(typed: str) -> int | float | str:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(typed)
    return typed


def scalar(name: str, value: Any) -> Scalar:
    native = _native(value)
    if native is None or isinstance(native, bool):
        return native
    if isinstance(native, str):
        return text(name, native)
    if isinstance(native, int):
        return int(native)
    if isinstance(native, float):
        return float(native)
    raise refuse(name, "None, a boolean, a number or a string", value)


def parameter(name: str, value: Any) -> Scalar:
    """As `scalar`, but it may also be a tuple, list or dict of such values."""
    if isinstance(value, Compound):
        return value
    if not isinstance(value, list | tuple | Mapping):
        return scalar(name, value)
    if len(literal := repr(_literal(name, value, _DEEPEST_CHOICE))) > _LONGEST_CHOICE:
        raise refuse(name, f"at most {_LONGEST_CHOICE:,} characters long", value)
    return Compound(literal)


def _literal(name: str, value: Any, depth: int) -> Any:
    if not depth:
        raise InvalidArgumentError(f"{name} is nested over {_DEEPEST_CHOICE} deep.")
    if isinstance(value, Mapping):
        keys = (text(f"Each key in {name}", key) for key in value)
        return {key: _literal(name, value[key], depth - 1) for key in keys}
    if isinstance(value, list | tuple):
        items = [_literal(name, item, depth - 1) for item in value]
        return items if isinstance(value, list) else tuple(items)
    item = scalar(f"Each item of {name}", value)
    return finite(f"Each item of {name}", item) if isinstance(item, float) else item


def parameters(name: str, value: Any) -> dict[str, Scalar]:
    if not isinstance(value, Mapping):
        raise refuse(name, "a dict from parameter names to values", value)
    return {
        key_name("A parameter's name", key): parameter(f"Parameter {key!r}", item)
        for key, item in value.items()
    }


def metrics(value: Any) -> dict[str, float]:
    if not isinstance(value, Mapping):
        raise refuse("metrics", "a dict from names to numbers", value)
    return {
        key_name("A metric's name", key): real(f"Metric {key!r}", item)
        for key, item in value.items()
    }


def constraints(value: Any) -> dict[str, float]:
    if not isinstance(value, Mapping):
        raise refuse("constraints", "a dict from names to numbers", value)
    checked = {}
    for key, item in value.items():
        name = key_name("A constraint's name", key)
        checked[name] = real(f"Constraint {name!r}", item)
        if math.isnan(checked[name]):
            raise refuse(f"Constraint {name!r}", "a number, above 0 if it is broken", item)
    return checked


def key_name(name: str, value: Any) -> str:
    if label(name, value) == FLOAT_KEY:
        raise refuse(name, "a name that is not reserved", value)
    return label(name, value)


def plain(name: str, value: Any) -> Any:
    """A deep copy made of JSON's types, so that it reads back from the log unchanged."""
    value = _native(value)
    if isinstance(value, Mapping):
        if FLOAT_KEY in value:
            raise InvalidArgumentError(f"{name} uses the reserved key {FLOAT_KEY!r}. Rename it.")
        return {text(f"Each key in {name}", key): plain(name, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(name, item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return scalar(name, value)
    raise refuse(name, "made of numbers, strings, booleans, None, lists and dicts", value)


def objective_values(value: Any, objectives: int) -> tuple[float, ...]:
    """One float for each objective, from a number or a sequence of them."""
    if type(value) is float and objectives == 1:
        return (value,)
    value = _native(value)
    items = value if isinstance(value, list | tuple) else [value]
    values = tuple(real("The value", item) for item in items)
    if len(values) != objectives:
        raise InvalidArgumentError(
            f"Got {len(values)} value(s), but the study has {objectives} objective(s). "
            "Give one number for each direction."
        )
    return values


def _native(value: Any) -> Any:
    """NumPy's and PyTorch's scalars and arrays as Python's."""
    return value.tolist() if hasattr(value, "tolist") and not isinstance(value, type) else value
