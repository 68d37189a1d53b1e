"""Random search."""

from dataclasses import dataclass

from forktune.core.checks import Scalar
from forktune.core.records import TrialView
from forktune.core.sampler import Sampler
from forktune.core.space import Space
from forktune.core.view import StudyView
from forktune.samplers.tried_points import caution_if_used_up


@dataclass(frozen=True)
class RandomSampler(Sampler):
    """Draws each parameter on its own, uniformly on its linear or log scale.

    A value depends only on the study's seed, the trial's number and the parameter's name and
    space: not on other parameters, other trials or the number of workers. So in a small discrete
    space it repeats points, which the other samplers avoid.
    """

    stored_name = "RandomSampler"
    uses_learn_from = False
    revision = 1

    def cautions_after(self, study: StudyView, trial: TrialView) -> list[str]:
        return caution_if_used_up(study, trial)

    def sample(self, study: StudyView, trial: TrialView, name: str, space: Space) -> Scalar:
        return space.from_unit(study.rng(trial.number, "sample", name).random())
