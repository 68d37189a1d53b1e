"""The best of a few draws, by an additive Gaussian process on what is expected of each trial."""

import math

import numpy as np

from forktune.core.view import StudyView
from forktune.numerics.arrays import Array, evenly
from forktune.samplers.models.evidence import COMPLETE, FAILED, Evidence
from forktune.schedulers.auto.budget import Plan, in_cost
from forktune.schedulers.auto.constants import Constants
from forktune.schedulers.auto.feasibility import Feasibility
from forktune.schedulers.auto.field import LEADERS
from forktune.schedulers.auto.forecast import Forecast, Scope


class Screening:
    """Makes one proposal from the evidence."""

    def __init__(self, study: StudyView, evidence: Evidence, constants: Constants) -> None:
        self._study, self._evidence, self._tuned = study, evidence, constants
        self._forecast, self._horizon = Forecast.of(study, constants, Scope()), study.horizon or 1
        self._share_left = Plan(study, constants).share_left
        self._known = known = evidence.take(self._worth_knowing())
        self._points, self._merits = evidence.points(known.rows), self._merits_of(known)

    def propose(self, rng: np.random.Generator) -> Array:
        study, evidence, tuned = self._study, self._evidence, self._tuned
        drawn = evidence.encoding.legal(self._candidates(rng))
        asked = evidence.encoding.as_asked(drawn)
        points, penalties = evidence.points(asked), evidence.penalties(asked)
        trained = np.clip(self._known.reached, 1, self._horizon) / self._horizon
        promise, doubt = self._predict(self._merits, tuned.noise / np.sqrt(trained), points)
        promise += tuned.optimism * doubt
        if evidence.constraints.size:
            params = list(map(evidence.encoding.params, drawn))
            promise += np.log(Feasibility.of(study).chances(study, list(params), tuned))
        if limit := in_cost(study):
            trials = (study.trials[number] for number in self._known.trials)
            costs = np.array([limit.to_train(trial, self._horizon) for trial in trials])
            if (costs > 0).any():
                logs = np.log(np.where(costs > 0, costs, np.median(costs[costs > 0])))
                logs, _ = self._predict(logs, np.full(len(logs), tuned.noise**2), points)
                promise -= tuned.per_price * self._share_left * logs
                is_too_dear = logs > math.log(limit.total / limit.sharers / tuned.margin)
                penalties = penalties + is_too_dear
        return np.asarray(drawn[np.lexsort((promise, -penalties))[-1]])

    def _worth_knowing(self) -> Array:
        """Return the indexes of the best trials so far, and of as many spread over the rest."""
        evidence, half = self._evidence, self._tuned.most_known // 2
        order = evidence.best_first
        if self._study.scores_by_peak:  # A curve that turned early has its result all the same.
            order = np.argsort(evidence.losses[:, 0], kind="stable")
        return np.sort(np.concatenate([order[:half], evenly(np.sort(order[half:]), half)]))

    def _merits_of(self, known: Evidence) -> Array:
        """A trial that failed, diverged or is infeasible has none."""
        evidence, forecast, merits = self._evidence, self._forecast, np.zeros(len(known))
        competes = np.array([number in forecast.rungs for number in known.trials.tolist()], bool)
        outlooks = forecast.outlooks(known.trials[competes].tolist())
        merits[competes] = [outlook.merit for outlook in outlooks]
        # One with a result and no curve, as from `add_trial`, ranks by that.
        is_result = (known.reached == COMPLETE) & (known.violations == 0)
        for index in np.flatnonzero(is_result & ~competes):
            ahead = (evidence.losses < known.losses[index]).all(axis=1)
            ahead &= evidence.reached != FAILED
            merits[index] = math.log(len(evidence) / (ahead.sum() + 1))
        return merits

    def _candidates(self, rng: np.random.Generator) -> Array:
        encoding, tuned = self._evidence.encoding, self._tuned
        draws = tuned.draws * math.sqrt(self._forecast.steps / self._horizon)
        anywhere = encoding.uniform(rng, min(max(round(draws), 2), tuned.most_known))
        if rng.random() >= tuned.local_share * min(2 * (1 - self._share_left), 1):
            return anywhere
        # A front has more leaders than one objective does.
        count = LEADERS * self._known.losses.shape[1] ** 2
        leaders = self._known.rows[np.argsort(-self._merits, kind="stable")[:count]]
        centres = leaders[rng.integers(len(leaders), size=len(anywhere))]
        moved = centres + tuned.local_spread * rng.standard_normal(centres.shape)
        numbers = 1 - np.abs(1 - np.abs(moved))  # Folded back, as clipping would crowd the bounds.
        choices = np.where(rng.random(centres.shape) < tuned.local_spread, anywhere, centres)
        return np.where(np.isnan(centres), anywhere, np.where(encoding.numeric, numbers, choices))

    def _predict(self, values: Array, noise: Array, points: Array) -> tuple[Array, Array]:
        """Return the mean and the deviation at the points, given the values of the known trials."""
        gaps = np.vstack([self._points, points])[:, None] - self._points
        similar = (1 / (1 + (gaps / self._tuned.width) ** 2)).sum(axis=2)
        among, towards = np.split(similar / len(self._evidence.encoding), [len(values)])
        weights = np.linalg.solve(among + np.diag(noise), towards.T).T
        variances = among[0, 0] - (weights * towards).sum(axis=1)
        return values.mean() + weights @ (values - values.mean()), np.sqrt(np.maximum(variances, 0))
