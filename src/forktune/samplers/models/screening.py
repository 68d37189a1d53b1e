"""An additive model of how trials rank at each rung, and the best of a few draws by it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from forktune.core.ranking import as_loss
from forktune.core.records import TrialView
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.numerics.allowance import Allowance, dearest_affordable
from forktune.numerics.arrays import Array, evenly, mid_ranks, standardised
from forktune.numerics.outlook import outlooks, reached, rungs_below
from forktune.samplers.models.evidence import FAILED, Evidence
from forktune.samplers.models.history import grown

# The draws for one trial. They grow once five full runs are spent, as the model is then better.
_DRAWS, _MOST_DRAWS, _RUNS_BEFORE_MORE, _DRAW_GROWTH = 4, 24, 5, 1.1
# Each rung counts this much more than the one below, and more again if early ranks mislead.
_GROWTH, _GROWTH_IN_DOUBT = 1.6, 0.8
_RIDGE = 6.0
# From then on, this share of the trials is drawn around the leaders.
_RUNS_BEFORE_LOCAL, _LOCAL_SHARE, _LOCAL_SPREAD = 4.5, 0.6, 0.25
# The promise that a draw must add for each factor of e in its cost, while nothing is yet spent.
_PRICE = 0.5
_MOST_PER_RUNG = 150
_BUMPS, _BUMP_WIDTH = np.linspace(0, 1, 5), 0.2

# The indexes of the evidence that stand on a rung, and their losses there.
Rung = tuple[Array, Array]


class Situation(NamedTuple):
    """What a proposal depends on besides the evidence."""

    rungs: list[Rung]
    full_runs: float
    doubt: float
    leaders: list[int]
    # Under a limit on cost: that limit, and what each trial of the evidence would cost in full.
    allowance: Allowance | None
    costs: Array | None


class RungScores:
    """An index of the losses by trial, rung and objective; NaN where there is none."""

    def __init__(self, study: StudyView) -> None:
        self._horizon = horizon = study.horizon or 1
        self._rungs = {level: i for i, level in enumerate((*rungs_below(horizon), horizon))}
        self._losses: Array = np.zeros((0, len(self._rungs), len(study.directions)))
        self._steps: Array = np.zeros(0)
        self._has_curves: Array = np.zeros(0, bool)

    @staticmethod
    def of(study: StudyView) -> "RungScores":
        return study.index((RungScores, study.horizon), lambda: RungScores(study))

    def update(self, study: StudyView, trial: TrialView) -> None:
        while trial.parent is not None:
            trial = study.trials[trial.parent]
        number = trial.number
        self._losses = grown(self._losses, number + 1, np.nan)
        self._steps = grown(self._steps, number + 1, 0)
        self._has_curves = grown(self._has_curves, number + 1, False)
        self._losses[number] = np.nan
        seen = outlooks(study, trial)
        for level, outlook in seen.items():
            rung = self._rungs[level]
            self._losses[number, rung] = [
                loss if loss == loss else np.inf for loss in outlook.scores
            ]
            # How a curve that has turned would end is known, so it stands on the higher rungs too.
            self._losses[number, rung + 1 :] = outlook.best if outlook.turned else np.nan
        if trial.source == "added" and not seen and (values := study.score(trial)):
            self._losses[number, -1] = list(map(as_loss, values, study.directions))
        if heirs := _results_of_heirs(study, trial):
            self._losses[number, -1] = np.fmin(self._losses[number, -1], min(heirs))
        self._steps[number] = max(reached(study, trial) - trial.start_step, 0)
        self._has_curves[number] = any(outlook.step < self._horizon for outlook in seen.values())

    def full_runs(self, evidence: Evidence) -> float:
        return float(self._steps[evidence.trials].sum() / self._horizon)

    def among(self, evidence: Evidence) -> list[Rung]:
        """Return the rungs from the lowest up, or none if no trial has a curve.

        A failed trial is last on the first rung, and on any that it reached.
        """
        if not self._has_curves[evidence.trials].any():
            return []
        losses, failed = self._losses[evidence.trials], evidence.reached == FAILED
        stands = ~np.isnan(losses[:, :, 0])
        stands[failed, 0] = True
        losses[failed] = np.inf
        members = (evenly(np.flatnonzero(column), _MOST_PER_RUNG) for column in stands.T)
        return [(indexes, losses[indexes, rung]) for rung, indexes in enumerate(members)]


def _results_of_heirs(study: StudyView, trial: TrialView) -> list[list[float]]:
    """Return the losses that its forks ended with, which show what its values can lead to."""
    heirs = [study.trials[child] for child in trial.children]
    for heir in heirs:
        heirs += map(study.trials.__getitem__, heir.children)
    ended = (h for h in heirs if h.state is TrialState.COMPLETE and h.counts and h.feasible)
    return [list(map(as_loss, study.score(heir) or (), study.directions)) for heir in ended]


def propose(evidence: Evidence, situation: Situation, rng: np.random.Generator) -> Array:
    encoding, features = evidence.encoding, _encoder(evidence)
    drawn = encoding.legal(_candidates(evidence, situation, rng))
    asked = encoding.as_asked(drawn)
    mix = rng.dirichlet(np.ones(evidence.losses.shape[1]))
    promise = features(asked) @ _fit(evidence, situation, features, mix)
    penalties = evidence.penalties(asked)
    if (allowance := situation.allowance) and situation.costs is not None:
        logs = _log_costs(evidence, situation.costs, features, asked)
        promise -= _PRICE * max(allowance.left / allowance.total, 0) * logs
        penalties = penalties + (logs > np.log(dearest_affordable(allowance)))
    return np.asarray(drawn[np.lexsort((promise, -penalties))[-1]])


def _candidates(evidence: Evidence, situation: Situation, rng: np.random.Generator) -> Array:
    encoding = evidence.encoding
    more = max(situation.full_runs / _RUNS_BEFORE_MORE, 1) ** _DRAW_GROWTH
    anywhere = encoding.uniform(rng, min(round(_DRAWS * more), _MOST_DRAWS))
    leaders = evidence.rows[np.isin(evidence.trials, situation.leaders)]
    is_local = situation.full_runs > _RUNS_BEFORE_LOCAL and rng.random() < _LOCAL_SHARE
    if not is_local or not len(leaders):
        return anywhere
    centres = leaders[rng.integers(len(leaders), size=len(anywhere))]
    # Folded back at the bounds, which clipping would crowd.
    numbers = 1 - np.abs(1 - np.abs(centres + _LOCAL_SPREAD * rng.standard_normal(centres.shape)))
    choices = np.where(rng.random(centres.shape) < _LOCAL_SPREAD, anywhere, centres)
    return np.where(np.isnan(centres), anywhere, np.where(encoding.numeric, numbers, choices))


def _fit(
    evidence: Evidence, situation: Situation, features: Callable[[Array], Array], mix: Array
) -> Array:
    """Return the weights of a ridge regression within rungs, so only equal training is compared."""
    growth, top = _GROWTH + _GROWTH_IN_DOUBT * situation.doubt, len(situation.rungs) - 2
    inputs, targets = [features(evidence.rows[:0])], [np.zeros(0)]
    for height, (indexes, losses) in enumerate(situation.rungs):
        if len(indexes) >= 3:
            weight = np.sqrt(_GROWTH**top * growth ** (height - top))
            rows = features(evidence.rows[indexes])
            # The logarithm stretches the differences among the best, which are what matters.
            merits = [standardised(-np.log(mid_ranks(column))) for column in losses.T]
            inputs.append(weight * (rows - rows.mean(axis=0)))
            targets.append(weight * (mix @ merits))
    return _ridge(np.vstack(inputs), np.concatenate(targets), _RIDGE)


def _log_costs(
    evidence: Evidence, costs: Array, features: Callable[[Array], Array], rows: Array
) -> Array:
    """Return the logarithm of what each row is expected to cost in full."""
    known = evenly(np.flatnonzero(costs > 0), _MOST_PER_RUNG)
    if not len(known):
        return np.zeros(len(rows))
    x, y = features(evidence.rows[known]), np.log(costs[known])
    weights = _ridge(x - x.mean(axis=0), y - y.mean(), 0.05)
    return np.asarray((features(rows) - x.mean(axis=0)) @ weights + y.mean())


def _ridge(x: Array, y: Array, penalty: float) -> Array:
    """Solve by the smaller of the two systems that give the weights."""
    if len(x) < x.shape[1]:
        return np.asarray(x.T @ np.linalg.solve(x @ x.T + penalty * np.eye(len(x)), y))
    return np.asarray(np.linalg.solve(x.T @ x + penalty * np.eye(x.shape[1]), x.T @ y))


def _encoder(evidence: Evidence) -> Callable[[Array], Array]:
    """Return features: a slope and a few bumps for each number, and a flag for each choice."""
    encoding, indicators = evidence.encoding, evidence.indicators

    def features(rows: Array) -> Array:
        places = rows[:, encoding.numeric]
        bumps = np.exp(-(((places[:, :, None] - _BUMPS) / _BUMP_WIDTH) ** 2) / 2)
        bumps = bumps.reshape(len(rows), places.shape[1] * len(_BUMPS))
        parts = np.hstack([0.75 * bumps, 1.5 * (places - 0.5), 0.7 * indicators.of(rows)])
        return np.asarray(np.where(np.isnan(parts), 0, parts) / np.sqrt(len(encoding)))

    return features
