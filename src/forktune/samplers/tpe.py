"""The tree-structured Parzen estimator."""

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
class TpeSampler(JointSampler):
    """Draws near the best trials, and keeps the draw that is least like all the others.

    It is multivariate: a draw starts from one good trial, whole. Trials rank by how far they got
    and then by value, or with several objectives by Pareto front. Failed and running trials count
    among the others, which keeps it off failed regions and spreads parallel trials.

    Bergstra et al., "Algorithms for Hyper-Parameter Optimization", 2011; Watanabe,
    "Tree-Structured Parzen Estimator: Understanding Its Algorithm Components", 2023.

    >>> import forktune as ft
    >>> study = ft.Study("bowl", storage=":memory:", sampler=ft.TpeSampler())
    >>> _ = study.run(lambda t: (t.suggest_float("x", 0, 10) - 3) ** 2, trials=40, progress=False)
    >>> round(study.best.params["x"])
    3
    """

    stored_name = "TpeSampler"
    revision = 3

    def _propose(
        self, study: StudyView, trial: TrialView, evidence: "Evidence", rng: "Generator"
    ) -> "Array":
        from forktune.samplers.models import parzen

        return parzen.propose(evidence, rng)
