"""Differential evolution with Hyperband."""

from dataclasses import dataclass

from forktune.core.sampler import Sampler
from forktune.samplers.dehb import DehbSampler
from forktune.schedulers.hyperband import HyperbandPruner


@dataclass(frozen=True)
class Dehb(HyperbandPruner):
    """`HyperbandPruner`, whose new trials are bred from the best at the rungs. It needs a horizon.

    The breeding is its sampler's, `DehbSampler`, so a study that names another loses it.

    Awad et al., "DEHB: Evolutionary Hyperband for Scalable, Robust and Efficient Hyperparameter
    Optimization", 2021.

    >>> import forktune as ft
    >>> def train(trial):
    ...     floor = (trial.suggest_float("x", 0, 10) - 3) ** 2
    ...     for step in trial.steps():
    ...         trial.report(floor + 1 / step, step)
    >>> study = ft.Study("dehb", storage=":memory:", horizon=9, scheduler=ft.Dehb())
    >>> _ = study.run(train, trials=60, progress=False)
    >>> round(study.best.params["x"])
    3
    """

    stored_name = "Dehb"
    revision = 1

    def default_sampler(self) -> Sampler:
        return DehbSampler(
            min_resource=self.min_resource,
            reduction_factor=self.reduction_factor,
            objective_index=self.objective_index,
        )
