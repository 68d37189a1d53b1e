"""What `Study.advise` returns."""

from dataclasses import dataclass
from typing import Literal

from forktune.core.wording import printable


@dataclass(frozen=True, slots=True)
class Finding:
    """One thing that a study shows about its set-up. Later versions may add kinds."""

    kind: Literal[
        "failures",
        "bound",
        "overfitting",
        "still_improving",
        "early_ranks",
        "noise",
        "stalled",
        "no_effect",
    ]
    evidence: str
    """What was seen, with its numbers."""
    advice: str
    """The change to make."""
    parameter: str | None = None

    def __str__(self) -> str:
        return printable(f"{self.evidence} {self.advice}")
