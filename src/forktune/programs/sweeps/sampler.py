"""What a sweep asks of its search that no built-in sampler does: shapes, and a target."""

from collections.abc import Iterable, Mapping

from forktune.core.checks import Scalar
from forktune.core.ranking import rank_key
from forktune.core.records import TrialView
from forktune.core.sampler import Sampler
from forktune.core.settings import Settings
from forktune.core.space import Space
from forktune.core.view import StudyView
from forktune.core.wording import show
from forktune.programs.sweeps.distributions import Distribution

# A sampler that learns takes over from the distributions after this many trials.
_FIRST_TRIALS = 10


class SweepSampler(Sampler):
    stored_name = "forktune.SweepSampler"

    def __init__(
        self, inner: Sampler, shapes: Mapping[str, Distribution], target: float | None, learns: bool
    ) -> None:
        self._inner, self._shapes, self._target, self._learns = inner, shapes, target, learns
        self.finite, self.uses_learn_from = inner.finite, inner.uses_learn_from

    def sample(self, study: StudyView, trial: TrialView, name: str, space: Space) -> Scalar:
        if name in self._shapes and not (self._learns and trial.number >= _FIRST_TRIALS):
            return self._shapes[name].draw(study.rng(trial.number, "sample", name), space)
        return self._inner.sample(study, trial, name, space)

    def ran_out(self, study: StudyView) -> str | None:
        for number in study.leaders if self._target is not None else ():
            (value,), (direction,) = study.score(study.trials[number]) or (), study.directions
            if rank_key(value, direction) <= rank_key(self._target or 0, direction):
                return f"Trial {number} has reached metric.target, {show(self._target)}."
        return self._inner.ran_out(study)

    def guide(self, study: StudyView, trial: TrialView, name: str) -> str | None:
        return self._inner.guide(study, trial, name)

    def reserve(self, study: StudyView) -> int | None:
        return self._inner.reserve(study)

    def check(self, settings: Settings) -> None:
        self._inner.check(settings)

    def cautions_after(self, study: StudyView, trial: TrialView) -> Iterable[str]:
        return self._inner.cautions_after(study, trial)
