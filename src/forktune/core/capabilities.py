"""What a scheduler tells the engine about itself."""

from enum import StrEnum
from typing import Any

from msgspec import Struct, structs


class FanReportMode(StrEnum):
    """Whether a scheduler can judge a trial on one aggregate of several seeds."""

    UNSUPPORTED = "unsupported"
    AGGREGATE = "aggregate"


class PopulationReportMode(StrEnum):
    """Whether paused trials wait at a barrier, to be decided together."""

    UNSUPPORTED = "unsupported"
    SYNCHRONOUS = "synchronous"


class ScriptedSchedulerCapability(StrEnum):
    """Whether a new process can make the scheduler again from the log alone."""

    UNSUPPORTED = "unsupported"
    STATELESS = "stateless"
    STATEFUL = "stateful"


class Capabilities(Struct, frozen=True, kw_only=True):
    """What a scheduler may do, and what it needs. The defaults are safe rather than cheap.

    A scheduler that only prunes declares `Capabilities(forks=False, pauses=False)`, so that no
    checkpoint is saved for it.
    """

    forks: bool | None = None
    """Whether it forks. None means that it might: checkpoints are kept, but a run is not asked
    for `max_forks`."""
    pauses: bool = True
    """Whether it pauses trials."""
    needs_resuming: bool = True
    """Whether a run must stop if the rehearsal fails. If not, its pauses and forks are refused."""
    needs_trials: bool = False
    """Whether a run must be given `trials=`, the size of the population."""
    fans: bool = False
    """Whether it can judge the aggregate of several seeds. If not, `replicates=` is refused."""
    synchronous: bool = False
    """Whether `on_population_report` decides for all members, once every one has paused."""
    scripted: ScriptedSchedulerCapability = ScriptedSchedulerCapability.UNSUPPORTED
    """Whether the `ask` and `tell` commands, each a new process, can make it again."""

    def replace(self, **changes: Any) -> "Capabilities":
        """Return a copy with some fields changed."""
        return structs.replace(self, **changes)
