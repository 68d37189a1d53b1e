"""TPE's two densities, and the draw that the good one favours most."""

import math
from dataclasses import dataclass

import numpy as np

from forktune.numerics.arrays import Array, evenly
from forktune.samplers.models.encoding import Encoding
from forktune.samplers.models.evidence import FAILED, Evidence

# The share of trials that count as good. A Pareto front takes more of them to describe.
_GOOD_SHARE, _GOOD_SHARE_OF_FRONTS = 0.12, 0.2
# More draws make it greedier.
_DRAWS = 12
_WIDTH_PER_SPREAD, _WIDEST = 0.7, 0.2
_MOST_GOOD = 25
_MOST_OTHERS = 500


@dataclass(frozen=True)
class _Density:
    """One kernel on each row, and a uniform one. A kernel is flat where its row has NaN."""

    encoding: Encoding
    centres: Array
    weights: Array
    widths: Array
    # The chance that a kernel gives up its own choice for a uniform one.
    choice_noise: float

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        flat = np.full((1, len(self.encoding)), np.nan)
        chosen = rng.choice(len(self.weights), count, p=self.weights)
        centres = np.vstack([self.centres, flat])[chosen]
        uniform = self.encoding.uniform(rng, count)
        numbers = centres + self.widths * rng.standard_normal(centres.shape)
        choices = np.where(rng.random(centres.shape) < self.choice_noise, uniform, centres)
        rows = np.where(self.encoding.numeric, numbers, choices)
        return self.encoding.legal(np.where(np.isnan(centres), uniform, rows))

    def log_at(self, rows: Array) -> Array:
        """Return the log density relative to the uniform one, over each row's parameters."""
        logs = self._of_numbers(rows) + self._of_choices(rows)
        logs = np.hstack([logs, np.zeros((len(rows), 1))]) + np.log(self.weights)
        peak = logs.max(axis=1)
        return np.asarray(peak + np.log(np.exp(logs - peak[:, None]).sum(axis=1)))

    def _of_numbers(self, rows: Array) -> Array:
        numeric = self.encoding.numeric
        widths = self.widths[numeric]
        x, centres = rows[:, numeric] / widths, self.centres[:, numeric] / widths
        has, centred = ~np.isnan(x), ~np.isnan(centres)
        x, centres = np.where(has, x, 0), np.where(centred, centres, 0)
        own = has * np.log(widths * math.sqrt(2 * math.pi)) + x**2 / 2
        return np.asarray(x @ centres.T - own @ centred.T - has @ (centres**2 / 2).T)

    def _of_choices(self, rows: Array) -> Array:
        logs = np.zeros((len(rows), len(self.centres)))
        for column in np.flatnonzero(self.encoding.choices):
            gaps = np.abs(rows[:, column, None] - self.centres[:, column])
            same = math.log(
                self.choice_noise + (1 - self.choice_noise) * self.encoding.choices[column]
            )
            logs += (gaps == 0) * same + (gaps > 0) * math.log(self.choice_noise)
        return logs


def propose(evidence: Evidence, rng: np.random.Generator) -> Array:
    encoding = evidence.encoding
    good, others = _densities(evidence)
    drawn = good.draw(rng, _DRAWS)
    asked = encoding.as_asked(drawn)
    ratios = good.log_at(asked) - others.log_at(asked)
    return np.asarray(drawn[np.lexsort((ratios, -evidence.penalties(asked)))[-1]])


def _densities(evidence: Evidence) -> tuple[_Density, _Density]:
    encoding, order, single = evidence.encoding, evidence.best_first, evidence.losses.shape[1] == 1
    share = _GOOD_SHARE if single else _GOOD_SHARE_OF_FRONTS
    size = min(math.ceil(share * len(order)), _MOST_GOOD, int((evidence.reached != FAILED).sum()))
    best = evidence.rows[order[:size]]
    rest = np.vstack([evidence.rows[evenly(np.sort(order[size:]), _MOST_OTHERS)], evidence.pending])
    widths, choice_noise = _widths(encoding, best, len(order)), min(2 / (size + 2), 0.9)
    weights = np.arange(size, 0, -1.0) if single else np.ones(size)
    weights = np.append(weights, weights.mean() if size else 1)
    return (
        _Density(encoding, best, weights / weights.sum(), widths, choice_noise),
        _Density(encoding, rest, np.full(len(rest) + 1, 1 / (len(rest) + 1)), widths, choice_noise),
    )


def _widths(encoding: Encoding, best: Array, trials: int) -> Array:
    """Return bandwidths from the best trials' spread, above a floor that sinks with `trials`."""
    has = ~np.isnan(best)
    counts = np.maximum(has.sum(axis=0), 1)
    middles = np.nansum(best, axis=0) / counts
    spreads = np.sqrt(np.nansum((best - middles) ** 2, axis=0) / counts)
    floor = np.maximum(1.5 / min(trials, 200), encoding.grid_gaps / 2)
    return np.asarray(np.maximum(np.minimum(_WIDTH_PER_SPREAD * spreads, _WIDEST), floor))
