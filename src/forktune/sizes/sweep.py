"""What the trials at all sizes have shown, as the model reads it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from forktune.core.checks import Scalar
from forktune.core.space import Space
from forktune.numerics.arrays import Array
from forktune.sizes.axes import Axes

_FEWEST_TO_COMPARE, _FACTOR = 3, 3.0


class Run(NamedTuple):
    """One trial. Less `loss` is better, and NaN is a trial that diverged or failed."""

    size: int
    params: Mapping[str, Scalar]
    loss: float
    # Whether the loss is a guess from a trial that was stopped early.
    is_rough: bool = False


@dataclass(frozen=True)
class Sweep:
    axes: Axes
    # The logarithm of each key of each size. The last is the size to forecast.
    log_sizes: Array
    rows: Array
    sizes: Array
    losses: Array
    is_rough: Array
    # Whether `losses` are the logarithms of what the trials scored.
    is_log: bool = False

    @classmethod
    def of(
        cls,
        spaces: Mapping[str, Space | None],
        sizes: Sequence[Mapping[str, float]],
        runs: Sequence[Run],
    ) -> Self:
        tried = [run.params for run in runs]
        axes = Axes.of(spaces, tried, [run.params for run in runs if run.loss == run.loss])
        losses = np.array([run.loss for run in runs], float)
        sweep = cls(
            axes,
            np.log([[float(size[key]) for key in sizes[0]] for size in sizes]),
            axes.rows(tried),
            np.array([run.size for run in runs], int),
            np.where(np.abs(losses) < 1e100, losses, np.nan),
            np.array([run.is_rough for run in runs], bool),
        )

        return sweep.on_its_scale()

    def on_its_scale(self) -> Self:
        """Take logarithms if the losses fall by factors with size, and their differences do too."""
        known = np.flatnonzero(self.counts >= _FEWEST_TO_COMPARE)
        if len(known) < 2 or not np.nanmin(self.least) > 0:
            return self
        ends = known[self.least[known].argsort()[[0, -1]]]
        (low, high), own = self.least[ends], (self.losses[self.sizes == size] for size in ends)
        near_low, near_high = (np.nanquantile(losses, 0.3) for losses in own)
        is_apart = high > _FACTOR * near_low
        if is_apart and near_high - high > (near_low - low) * (high / low) ** 0.7:
            return replace(self, losses=np.log(self.losses), is_log=True)
        return self

    def __len__(self) -> int:
        return len(self.losses)

    @property
    def counts(self) -> Array:
        """How many trials of each size have a loss."""
        return np.bincount(self.sizes[~np.isnan(self.losses)], minlength=len(self.log_sizes))

    @property
    def least(self) -> Array:
        """The least loss of each size, or NaN."""
        least = np.full(len(self.log_sizes), np.nan)
        np.fmin.at(least, self.sizes, self.losses)
        return least

    def thinned(self, most: int) -> Self:
        """Return at most so many trials. Crowded sizes keep their best, and some of the rest."""
        if len(self) <= most:
            return self
        counts = np.bincount(self.sizes)
        quota = max(q for q in range(most + 1) if q <= 1 or np.minimum(counts, q).sum() <= most)
        kept = []
        for size in np.flatnonzero(counts):
            own = np.flatnonzero(self.sizes == size)
            own = own[np.argsort(self.losses[own], kind="stable")]
            # Denser among the best, which say most about the bottom.
            taken = min(quota, len(own))
            skipped = (len(own) - taken) * np.linspace(0, 1, taken) ** 3
            kept.append(own[np.arange(taken) + skipped.astype(int)])
        at = np.sort(np.concatenate(kept))
        columns = {
            name: getattr(self, name)[at] for name in ("rows", "sizes", "losses", "is_rough")
        }
        return replace(self, **columns)
