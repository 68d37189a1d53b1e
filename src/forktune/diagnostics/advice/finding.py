"""What `Study.advise` returns."""

from dataclasses import dataclass

from forktune.core.wording import printable
from forktune.diagnostics.codes import FindingKind


@dataclass(frozen=True, slots=True)
class Finding:
    """One thing that a study shows about its set-up. Later versions may add kinds."""

    kind: FindingKind
    """Its code, which `silence` takes."""
    evidence: str
    """What was seen, with its numbers."""
    advice: str
    """The change to make."""
    parameter: str | None = None

    def __str__(self) -> str:
        return printable(f"{self.evidence} {self.advice}")
