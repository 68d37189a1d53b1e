"""The base of samplers that choose all of a trial's parameters at once, from a model."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from forktune.core import checks
from forktune.core.checks import Scalar
from forktune.core.records import TrialView
from forktune.core.space import Space
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.numerics.trial_cache import TrialCache
from forktune.samplers import guidance
from forktune.samplers.random_search import RandomSampler
from forktune.samplers.tried_points import untried

if TYPE_CHECKING:
    from numpy.random import Generator

    from forktune.numerics.arrays import Array
    from forktune.samplers.models.evidence import Evidence

_STOPPED = (TrialState.COMPLETE, TrialState.PRUNED, TrialState.PAUSED, TrialState.FAILED)


@dataclass(frozen=True)
class _Proposal:
    spaces: Mapping[str, Space] = field(default_factory=dict)
    params: Mapping[str, Scalar] = field(default_factory=dict)

    def agrees_with(self, params: Mapping[str, Scalar]) -> bool:
        return all(self.params.get(name, value) == value for name, value in params.items())


@dataclass(frozen=True, kw_only=True)
class JointSampler(RandomSampler):
    """Proposes a whole trial when its first parameter is asked for, and keeps the rest for it.

    The first `startup_trials`, and a parameter that no stopped trial has had, are drawn at random.
    No point of a discrete space is repeated while another is untried. Some trials are drawn near
    the defaults, or the best trials of the studies in `learn_from`.
    """

    uses_learn_from = True

    startup_trials: int = 10

    def __post_init__(self) -> None:
        vars(self)["startup_trials"] = checks.whole(
            "startup_trials", self.startup_trials, minimum=1
        )

    def sample(self, study: StudyView, trial: TrialView, name: str, space: Space) -> Scalar:
        return untried(study, trial, name, space, self._draw(study, trial, name, space))

    def guide(self, study: StudyView, trial: TrialView, name: str) -> str | None:
        return guidance.guide_of(study, trial, name)

    def cautions_after(self, study: StudyView, trial: TrialView) -> list[str]:
        return super().cautions_after(study, trial) + guidance.cautions_about_sources(study, trial)

    def _draw(self, study: StudyView, trial: TrialView, name: str, space: Space) -> Scalar:
        guide = self.guide(study, trial, name)
        if guide and (found := guidance.guided_value(study, trial, guide, name, space)):
            return found[0]
        if sum(len(study.by_state[state]) for state in _STOPPED) >= self._startup(study):
            cache: TrialCache[_Proposal] = study.index((_Proposal, self), TrialCache)
            proposal = cache.by_trial.get(trial.number)
            if proposal is None or proposal.spaces.get(name, space) != space:
                proposal = self._propose_for(study, trial, {**trial.spaces, name: space})
                cache.by_trial[trial.number] = proposal
            if proposal.spaces.get(name) == space:
                return proposal.params[name]
        return super().sample(study, trial, name, space)

    def _startup(self, study: StudyView) -> int:
        return self.startup_trials

    @abstractmethod
    def _propose(
        self, study: StudyView, trial: TrialView, evidence: "Evidence", rng: "Generator"
    ) -> "Array":
        """Return a legal row, with a value in every column."""

    def _propose_for(
        self, study: StudyView, trial: TrialView, spaces: Mapping[str, Space]
    ) -> _Proposal:
        from numpy.random import default_rng

        from forktune.numerics.arrays import default_float_errors
        from forktune.samplers.models.history import History

        with default_float_errors():
            evidence = History.of(study).evidence(trial, spaces)
        # Trials from before a constraint say nothing of where it is met.
        if (evidence.violations < math.inf).sum() < self._startup(study) or not evidence.encoding:
            return _Proposal()

        @default_float_errors()
        def propose(evidence: "Evidence") -> _Proposal:
            rng = default_rng(study.rng(trial.number, "propose").getrandbits(64))
            row = self._propose(study, trial, evidence, rng)
            return _Proposal(evidence.encoding.spaces, evidence.encoding.params(row))

        # Unbound first, so that a trial that was cut off between two parameters gets the same.
        if (proposal := propose(evidence)).agrees_with(trial.params):
            return proposal
        return propose(replace(evidence, encoding=evidence.encoding.bound_to(trial.params)))
