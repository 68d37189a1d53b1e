"""An additive model of how trials rank at each rung, and the best of a few draws by it."""

from collections.abc import Callable

import numpy as np

from forktune.core.ranking import as_loss
from forktune.core.records import TrialView
from forktune.core.view import StudyView
from forktune.numerics.arrays import Array, evenly, mid_ranks, standardised
from forktune.numerics.outlook import outlooks, rungs_below
from forktune.samplers.models.evidence import FAILED, Evidence
from forktune.samplers.models.history import grown

_DRAWS = 4
# Each rung counts this much more than the one below, as it says more about the end.
_GROWTH = 2.0
_MOST_PER_RUNG = 150
_BUMPS, _BUMP_WIDTH = np.linspace(0, 1, 5), 0.2

# The indexes of the evidence that stand on a rung, and their losses there.
Rung = tuple[Array, Array]


class RungScores:
    """An index of the view: the losses by trial, rung and objective; NaN where there is none."""

    def __init__(self, study: StudyView) -> None:
        self._horizon = horizon = study.horizon or 1
        self._rungs = {level: i for i, level in enumerate((*rungs_below(horizon), horizon))}
        self._losses: Array = np.zeros((0, len(self._rungs), len(study.directions)))
        self._has_curves = False

    @staticmethod
    def of(study: StudyView) -> "RungScores":
        return study.index((RungScores, study.horizon), lambda: RungScores(study))

    def update(self, study: StudyView, trial: TrialView) -> None:
        self._losses = grown(self._losses, trial.number + 1, np.nan)
        for level, (step, scores) in outlooks(trial, self._horizon, study.directions).items():
            losses = map(as_loss, scores, study.directions)
            self._losses[trial.number, self._rungs[level]] = [
                loss if loss == loss else np.inf for loss in losses
            ]
            self._has_curves |= step < self._horizon

    def among(self, evidence: Evidence) -> list[Rung]:
        """From the lowest up. A failed trial is last on the first, and on any that it reached."""
        if not self._has_curves:
            return []
        losses, failed = self._losses[evidence.trials], evidence.reached == FAILED
        stands = ~np.isnan(losses[:, :, 0])
        stands[failed, 0] = True
        losses[failed] = np.inf
        members = (evenly(np.flatnonzero(column), _MOST_PER_RUNG) for column in stands.T)
        return [(indexes, losses[indexes, rung]) for rung, indexes in enumerate(members)]


def propose(evidence: Evidence, rungs: list[Rung], rng: np.random.Generator) -> Array:
    encoding = evidence.encoding
    drawn = encoding.legal(encoding.uniform(rng, _DRAWS))
    asked = encoding.as_asked(drawn)
    promise = _fit(evidence, rungs, rng.dirichlet(np.ones(evidence.losses.shape[1])))
    return np.asarray(drawn[np.lexsort((promise(asked), -evidence.penalties(asked)))[-1]])


def _fit(evidence: Evidence, rungs: list[Rung], mix: Array) -> Callable[[Array], Array]:
    """Ridge regression within rungs, so that only trials with equal training are compared."""
    features = _encoder(evidence)
    inputs, targets = [features(evidence.rows[:0])], [np.zeros(0)]
    for height, (indexes, losses) in enumerate(rungs):
        if len(indexes) >= 3:
            rows, weight = features(evidence.rows[indexes]), _GROWTH ** (height / 2)
            # The logarithm stretches the differences among the best, which are what matters.
            merits = [standardised(-np.log(mid_ranks(column))) for column in losses.T]
            inputs.append(weight * (rows - rows.mean(axis=0)))
            targets.append(weight * (mix @ merits))
    weights = _ridge(np.vstack(inputs), np.concatenate(targets))
    return lambda rows: features(rows) @ weights


def _ridge(x: Array, y: Array) -> Array:
    """By the smaller of the two systems that give it."""
    if len(x) < x.shape[1]:
        return np.asarray(x.T @ np.linalg.solve(x @ x.T + np.eye(len(x)), y))
    return np.asarray(np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T @ y))


def _encoder(evidence: Evidence) -> Callable[[Array], Array]:
    """A slope and a few bumps for each number, and an indicator for each choice."""
    encoding, indicators = evidence.encoding, evidence.indicators

    def features(rows: Array) -> Array:
        places = rows[:, encoding.numeric]
        bumps = np.exp(-(((places[:, :, None] - _BUMPS) / _BUMP_WIDTH) ** 2) / 2)
        bumps = bumps.reshape(len(rows), places.shape[1] * len(_BUMPS))
        parts = np.hstack([0.75 * bumps, 1.5 * (places - 0.5), 0.7 * indicators.of(rows)])
        return np.asarray(np.where(np.isnan(parts), 0, parts) / np.sqrt(len(encoding)))

    return features
