"""The sampler that comes with `Auto`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from forktune.core.records import TrialView
from forktune.core.view import StudyView
from forktune.samplers.joint import JointSampler

if TYPE_CHECKING:
    from numpy.random import Generator

    from forktune.numerics.arrays import Array
    from forktune.samplers.models.evidence import Evidence


@dataclass(frozen=True, kw_only=True)
class AutoSampler(JointSampler):
    """Keeps the most promising of a few random draws, by how trials ranked at `Auto`'s rungs.

    It leans on its model only gently, as what learns fastest is often not what ends best. While
    no trial has reported before the horizon, it is `GpSampler`.
    """

    def _propose(
        self, study: StudyView, trial: TrialView, evidence: "Evidence", rng: "Generator"
    ) -> "Array":
        from forktune.samplers.models import screening

        if rungs := screening.RungScores.of(study).among(evidence):
            return screening.propose(evidence, rungs, rng)

        from forktune.samplers.models import surrogate

        return surrogate.propose(evidence, rng)
