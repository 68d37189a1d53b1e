"""How numbers and users' text read in reasons and messages."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from itertools import groupby

_MOST_LISTED = 8


class Caution(str):
    """A built-in scheduler's or sampler's warning, which has a code of its own."""

    code: str

    def __new__(cls, code: str, text: str) -> "Caution":
        caution = super().__new__(cls, text)
        caution.code = code
        return caution


def show(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def show_values(values: Iterable[float]) -> str:
    return ", ".join(map(show, values))


def printable(text: str) -> str:
    """Control characters are spelt out, so that no name can move the cursor or recolour."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def at_step(unit: str, step: int) -> str:
    """How a built-in scheduler's reason begins. `explain` puts its own words in its place."""
    return f"At {unit} {step}, "


def ordinal(place: int) -> str:
    suffix = "th" if 11 <= place % 100 <= 13 else {1: "st", 2: "nd", 3: "rd"}.get(place % 10, "th")
    return f"{place}{suffix}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 or noun.endswith("s") else f"{number:,} {noun}s"


def show_trials(numbers: Sequence[int]) -> str:
    return show_numbers("trial", numbers)


def show_numbers(noun: str, numbers: Sequence[int]) -> str:
    """Return, for ascending numbers, such words as "trial 3" or "trials 0 to 4, 7 and 9"."""
    parts: list[str] = []
    for _, pairs in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        run = [number for _, number in pairs]
        parts += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else map(str, run)
    noun = count(len(numbers), noun).partition(" ")[2]
    if len(parts) > _MOST_LISTED:
        first = ", ".join(parts[: _MOST_LISTED - 1])
        return f"{noun} {first}, … {parts[-1]} ({len(numbers):,} in all)"
    return f"{noun} {' and '.join(filter(None, [', '.join(parts[:-1]), parts[-1]]))}"


def show_constraints(constraints: Mapping[str, float]) -> str:
    """Return those that are not met, as in "latency = 3.5"."""
    broken = (f"{name} = {show(value)}" for name, value in constraints.items() if not value <= 0)
    return printable(", ".join(broken))


def as_argument(value: object) -> str:
    """Return a parameter's value as a program is given it."""
    if isinstance(value, float) and -math.inf < value < 0:
        return format(Decimal(repr(value)), "f")  # argparse takes -5e-05 for an option.
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, separators=(",", ":"))
    if value is None or isinstance(value, bool):
        return "" if value is None else str(value).lower()
    return str(value)
