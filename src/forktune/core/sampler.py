"""The interface that samplers implement."""

from abc import ABC, abstractmethod

from forktune.core.checks import Scalar
from forktune.core.plugin import Plugin
from forktune.core.records import TrialView
from forktune.core.space import Space
from forktune.core.view import StudyView


class Sampler(Plugin, ABC):
    """Chooses the parameters of new trials. It only reads, and runs outside the study's lock."""

    @abstractmethod
    def sample(self, study: StudyView, trial: TrialView, name: str, space: Space) -> Scalar:
        """A value in `space`. Draw from `study.rng(trial.number, name)` to be reproducible."""
