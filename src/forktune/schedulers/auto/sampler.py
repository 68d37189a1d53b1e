"""The sampler that comes with `Auto`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from forktune.core.records import TrialView
from forktune.core.view import StudyView
from forktune.samplers.joint import JointSampler
from forktune.schedulers.auto.constants import Constants
from forktune.schedulers.auto.forecast import Forecast, Scope

if TYPE_CHECKING:
    from numpy.random import Generator

    from forktune.numerics.arrays import Array
    from forktune.samplers.models.evidence import Evidence


@dataclass(frozen=True, kw_only=True)
class AutoSampler(JointSampler):
    """Keeps the most promising of a few random draws, by what `Auto` expects of similar trials.

    It leans on its model only gently, as what learns fastest is often not what ends best. The more
    of the run's limit is spent, the more it draws around the leaders. Under `max_cost` or `timeout`
    it prefers cheap trials at first. Once ten trials are complete, `TpeSampler` proposes a growing
    share, which homes in. While no trial has reported before the horizon, it is `GpSampler` for 100
    trials, and then `TpeSampler`. Once one has, half of `startup_trials` are enough.
    """

    stored_name = "AutoSampler"
    revision = 5
    constants: ClassVar[Constants] = Constants()

    def _startup(self, study: StudyView) -> int:
        return -(-self.startup_trials // 2) if self._has_curves(study) else self.startup_trials

    def _has_curves(self, study: StudyView) -> bool:
        return bool(study.horizon and Forecast.of(study, self.constants, Scope()).curves)

    def _propose(
        self, study: StudyView, trial: TrialView, evidence: "Evidence", rng: "Generator"
    ) -> "Array":
        from forktune.samplers.models import parzen
        from forktune.samplers.models.evidence import COMPLETE
        from forktune.schedulers.auto.screening import Screening

        tuned = self.constants
        if self._has_curves(study):
            if rng.random() * (evidence.reached == COMPLETE).sum() < self.startup_trials:
                return Screening(study, evidence, tuned).propose(rng)
        elif len(evidence) < tuned.most_for_gp:
            from forktune.samplers.models import surrogate

            return surrogate.propose(evidence, rng)
        return parzen.propose(evidence, rng)
