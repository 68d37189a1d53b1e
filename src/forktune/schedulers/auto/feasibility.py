"""The chance that parameters meet the constraints, judged by the nearest trials that know."""

import heapq
import math
from collections.abc import Mapping

from forktune.core.checks import Scalar
from forktune.core.records import TrialView
from forktune.core.space import Numeric
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.schedulers.auto.budget import reached
from forktune.schedulers.auto.constants import Constants


class Feasibility:
    """An index of the root trials that have set a constraint."""

    def __init__(self) -> None:
        self._measured: set[int] = set()
        self._complete: set[int] = set()
        self._stopped_early: set[int] = set()

    @staticmethod
    def of(study: StudyView) -> "Feasibility":
        return study.index(Feasibility, Feasibility)

    def update(self, study: StudyView, trial: TrialView) -> None:
        is_known = trial.counts and trial.parent is None and bool(trial.constraints)
        is_complete = trial.state is TrialState.COMPLETE and trial.source != "added"
        is_short = trial.state in (TrialState.PAUSED, TrialState.PRUNED)
        is_short &= reached(study, trial) < (study.horizon or 0)
        for members, belongs in [
            (self._measured, is_known),
            (self._complete, is_known and is_complete),
            (self._stopped_early, is_known and is_short),
        ]:
            (members.add if belongs else members.discard)(trial.number)

    @property
    def comes_late(self) -> bool:
        """Whether only trials that ran to their end have constraints."""
        return bool(self._complete) and not self._stopped_early

    def chances(
        self, study: StudyView, candidates: list[Mapping[str, Scalar]], constants: Constants
    ) -> list[float]:
        """Each trial votes, the more the nearer it is. From afar, the odds are even."""
        voters = [study.trials[n] for n in heapq.nlargest(constants.most_known, self._measured)]
        found = []
        for params in candidates:
            weights = [(constants.width / _distance(voter, params)) ** 4 for voter in voters]
            met = (weight for weight, voter in zip(weights, voters, strict=True) if voter.feasible)
            found.append((math.fsum(met) + 0.5) / (math.fsum(weights) + 1) if voters else 1.0)
        return found


def _distance(trial: TrialView, params: Mapping[str, Scalar]) -> float:
    """Return the root of the mean square over the parameters, each in shares of its range."""
    gaps = []
    for name, space in trial.spaces.items():
        own, other = trial.params[name], params.get(name)
        if isinstance(space, Numeric) and isinstance(other, int | float):
            gaps.append(space.to_unit(space.fit(other)) - space.to_unit(own))  # type: ignore[arg-type]
        else:
            gaps.append(float(own != other))
    return max(math.hypot(*gaps) / math.sqrt(len(gaps)), 1e-6) if gaps else 1.0
