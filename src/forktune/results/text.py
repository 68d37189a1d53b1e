"""Formatting users' text and numbers for a terminal."""

from collections.abc import Iterable, Mapping, Sequence

from forktune.core.view import StudyView
from forktune.core.wording import count, printable


def aligned(rows: Iterable[Sequence[str]]) -> list[str]:
    """Return rows as lines with padded columns. Nothing is cut, so that they also suit grep."""
    from rich.cells import cell_len

    rows = list(rows)
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell + " " * (width - cell_len(cell))
            for cell, width in zip(row, widths, strict=True)
            if width
        ).rstrip()
        for row in rows
    ]


def short(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else printable(str(value))


def params_text(params: Mapping[str, object]) -> str:
    return " ".join(f"{printable(name)}={short(value)}" for name, value in params.items())


def counts_text(view: StudyView) -> str:
    """Return the study's counts, such as "3 complete, 2 pruned; 2 forks; 120 epochs"."""
    states = ", ".join(
        f"{len(trials)} {state}" for state, trials in view.by_state.items() if trials
    )
    if view.discarded:
        states += f" ({view.discarded} discarded)"
    forks = [count(view.forks, "fork")] if view.forks else []
    return printable("; ".join([states or "no trials", *forks, count(view.steps_spent, view.unit)]))


def plural(noun: str) -> str:
    return count(2, noun).partition(" ")[2]
