"""The sampler that comes with `Auto`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from forktune.core.records import TrialView
from forktune.core.view import StudyView
from forktune.numerics.allowance import in_cost
from forktune.numerics.early_doubt import EarlyDoubt
from forktune.samplers.joint import JointSampler

if TYPE_CHECKING:
    from numpy.random import Generator

    from forktune.numerics.arrays import Array
    from forktune.samplers.models.evidence import Evidence

# A Gaussian process is the better model of few trials, and too slow for many.
_MOST_FOR_GP = 100
# TPE follows the trials that got furthest, so it misleads until some have got to the end.
_COMPLETE_BEFORE_TPE = 10


@dataclass(frozen=True, kw_only=True)
class AutoSampler(JointSampler):
    """Keeps the most promising of a few random draws, by how trials ranked at `Auto`'s rungs.

    It leans on its model only gently, as what learns fastest is often not what ends best, and less
    on the low rungs if the study shows that they mislead. Later it draws around the leaders too.
    Under `max_cost` or `timeout` it prefers cheap trials at first. Once ten trials are complete,
    `TpeSampler` proposes a growing share, which homes in. While no trial has reported before the
    horizon, it is `GpSampler` for 100 trials, and then `TpeSampler`.
    """

    stored_name = "AutoSampler"
    revision = 3

    def _propose(
        self, study: StudyView, trial: TrialView, evidence: "Evidence", rng: "Generator"
    ) -> "Array":
        import numpy as np

        from forktune.samplers.models import parzen, screening
        from forktune.samplers.models.evidence import COMPLETE

        scores = screening.RungScores.of(study)
        if rungs := scores.among(evidence):
            if rng.random() * (evidence.reached == COMPLETE).sum() < _COMPLETE_BEFORE_TPE:
                doubt, costs = EarlyDoubt.of(study), None
                if allowance := in_cost(study):
                    trials = (study.trials[number] for number in evidence.trials)
                    costs = np.array([allowance.to_train(t, study.horizon or 1) for t in trials])
                leaders = [leader.trial for leader in doubt.leaders()]
                progress = (scores.full_runs(evidence), doubt.level(study), leaders)
                situation = screening.Situation(rungs, *progress, allowance, costs)
                return screening.propose(evidence, situation, rng)
        elif len(evidence) < _MOST_FOR_GP:
            from forktune.samplers.models import surrogate

            return surrogate.propose(evidence, rng)
        return parzen.propose(evidence, rng)
