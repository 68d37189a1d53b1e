"""The sampler that comes with `Auto`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from forktune.core.records import TrialView
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.samplers.joint import JointSampler

if TYPE_CHECKING:
    from numpy.random import Generator

    from forktune.numerics.arrays import Array
    from forktune.samplers.models.evidence import Evidence

# A Gaussian process is the better model of few trials, and too slow for many.
_MOST_FOR_GP = 100
# TPE follows the trials that got furthest, so it misleads until some have got to the end.
_COMPLETE_BEFORE_TPE = 6


@dataclass(frozen=True, kw_only=True)
class AutoSampler(JointSampler):
    """Keeps the most promising of a few random draws, by how trials ranked at `Auto`'s rungs.

    It leans on its model only gently, as what learns fastest is often not what ends best. Once six
    trials are complete, `TpeSampler` proposes a growing share, which homes in. While no trial has
    reported before the horizon, it is `GpSampler` for 100 trials, and then `TpeSampler`.
    """

    stored_name = "AutoSampler"
    revision = 1

    def _propose(
        self, study: StudyView, trial: TrialView, evidence: "Evidence", rng: "Generator"
    ) -> "Array":
        from forktune.samplers.models import parzen, screening

        if rungs := screening.RungScores.of(study).among(evidence):
            if rng.random() * len(study.by_state[TrialState.COMPLETE]) < _COMPLETE_BEFORE_TPE:
                return screening.propose(evidence, rungs, rng)
        elif len(evidence) < _MOST_FOR_GP:
            from forktune.samplers.models import surrogate

            return surrogate.propose(evidence, rng)
        return parzen.propose(evidence, rng)
