"""The interface that samplers implement."""

from abc import ABC, abstractmethod

from forktune.core.checks import Scalar
from forktune.core.plugin import Plugin
from forktune.core.records import TrialView
from forktune.core.space import Space
from forktune.core.view import StudyView


class Sampler(Plugin, ABC):
    """Chooses the parameters of new trials. It only reads, and runs outside the study's lock."""

    # Whether it will run out, so that a run needs no other limit.
    finite: bool = False
    # If not, a study with `learn_from` says so.
    uses_learn_from: bool = True

    @abstractmethod
    def sample(self, study: StudyView, trial: TrialView, name: str, space: Space) -> Scalar:
        """Return a value in `space`. Draw from `study.rng(trial.number, name)`."""

    def guide(self, study: StudyView, trial: TrialView, name: str) -> str | None:
        """Return what `sample` draws this trial near, such as "the defaults", for the record."""
        return None

    def reserve(self, study: StudyView) -> int | None:
        """Return a number for the trial about to be made, which `sample` reads as `trial.ticket`.

        It runs inside the lock, so parallel trials can be given distinct points. Keep it quick.
        """
        return None

    def ran_out(self, study: StudyView) -> str | None:
        """Return the reason that it has nothing left to try, or None. It runs inside the lock."""
        return None
