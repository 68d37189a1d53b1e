"""How numbers and users' text read in reasons and messages."""

from collections.abc import Iterable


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
