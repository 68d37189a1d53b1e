"""How numbers and users' text read in reasons and messages."""

from collections.abc import Iterable, Sequence
from itertools import groupby

_MOST_LISTED = 8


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
    """Return, for ascending numbers, such words as "trial 3" or "trials 0 to 4, 7 and 9"."""
    parts: list[str] = []
    for _, pairs in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        run = [number for _, number in pairs]
        parts += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else map(str, run)
    if len(parts) > _MOST_LISTED:
        return f"trials {', '.join(parts[:_MOST_LISTED])} and others ({len(numbers):,} in all)"
    listed = " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
    return f"trial {listed}" if len(numbers) == 1 else f"trials {listed}"
