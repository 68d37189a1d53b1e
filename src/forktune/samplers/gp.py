"""Bayesian optimisation with a Gaussian process."""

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
class GpSampler(JointSampler):
    """Models the objective with a Gaussian process, and tries where it expects most improvement.

    It suits few, costly trials of a smooth objective. With several objectives it improves the
    volume under the Pareto front. A failed trial counts as the worst, and a running one as if it
    gave what the model expects, which spreads parallel trials. It models at most 200 trials.

    Jones et al., "Efficient Global Optimization of Expensive Black-Box Functions", 1998.

    >>> import forktune as ft
    >>> study = ft.Study("bowl", storage=":memory:", sampler=ft.GpSampler())
    >>> _ = study.run(lambda t: (t.suggest_float("x", 0, 10) - 3) ** 2, trials=20, progress=False)
    >>> round(study.best.params["x"], 1)
    3.0
    """

    stored_name = "GpSampler"
    revision = 3

    def _propose(
        self, study: StudyView, trial: TrialView, evidence: "Evidence", rng: "Generator"
    ) -> "Array":
        from forktune.samplers.models import surrogate

        return surrogate.propose(evidence, rng)
