"""`Forecast`: what `Study.extrapolate` returns."""

from dataclasses import dataclass, field
from typing import Any

from forktune.core.sizes import Size, show_size
from forktune.core.wording import count, printable


@dataclass(frozen=True, kw_only=True)
class Forecast:
    """The best values at a size that need never have been trained. Print it for a summary."""

    size: Size
    params: dict[str, Any]
    """The values with the least expected loss there."""
    intervals: dict[str, tuple[float, float]]
    """For each number, the range that holds its best value, at the `confidence`."""
    exponents: dict[str, dict[str, float]]
    """For each number and each key of the size, the power of the key that its best value follows.
    For a number on a linear scale, that is its relative change at the sizes that were trained."""
    value: float
    """The score that is expected with `params`."""
    value_interval: tuple[float, float]
    confidence: float
    trials: int
    """How many trials it rests on."""
    trends: dict[str, str] = field(repr=False)
    """For each parameter, in words, whether it moves with size."""
    notes: tuple[str, ...] = field(repr=False)
    """What would narrow it, and anything that calls for care."""

    def __str__(self) -> str:
        rows = [[*map(printable, row)] for row in rows_of(self)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        title = f"Forecast for {show_size(self.size)}, from {count(self.trials, 'trial')}:"
        return "\n".join([title, *table, *map(printable, self.notes)])


def rows_of(forecast: Forecast) -> list[tuple[str, str, str, str]]:
    """Return a forecast as a table, the header first."""
    low, high = forecast.value_interval
    return [
        ("", "best", f"{100 * forecast.confidence:g}% interval", ""),
        *(
            (name, brief(value), _span(forecast.intervals.get(name)), forecast.trends[name])
            for name, value in forecast.params.items()
        ),
        ("score", f"{forecast.value:.4g}", f"{low:.4g} to {high:.4g}", ""),
    ]


def brief(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    if 1e3 <= abs(value) < 1e9:
        return f"{float(f'{value:.3g}'):.0f}"
    return f"{value:.4g}" if 0.99 < value < 1 else f"{value:.3g}"


def _span(interval: tuple[float, float] | None) -> str:
    return " to ".join(map(brief, interval or ()))
