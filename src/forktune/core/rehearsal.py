"""What the fold knows of the rehearsal, which checks that a resumed trial trains as if unbroken."""

from dataclasses import dataclass, field

from forktune.core.events import Rehearsed, SideRunEnded, StretchChosen
from forktune.core.records import Attempt


@dataclass(slots=True)
class Rehearsal:
    # The report interval that is trained again on the side.
    stretch: StretchChosen | None = None
    # Every side run of the study. Their ids name the replicate after the trial's last.
    attempts: list[Attempt] = field(default_factory=list)
    # How those of `stretch` ended.
    side_runs: list[SideRunEnded] = field(default_factory=list)
    # The verdict that stands, and all that were ever given.
    verdict: Rehearsed | None = None
    verdicts: list[Rehearsed] = field(default_factory=list)
    # The stretch that the last verdict was of.
    judged: StretchChosen | None = None
    # How often a paused trial has been woken.
    wakes: int = 0
    # By trial and replicate, the attempts made before it was told to start again from 0.
    afresh: dict[int, tuple[int, ...]] = field(default_factory=dict)

    @property
    def is_running(self) -> bool:
        return bool(self.attempts) and self.attempts[-1].open

    @property
    def has_failed(self) -> bool:
        return self.verdict is not None and self.verdict.outcome == "unfaithful"
