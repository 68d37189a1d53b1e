"""Which parameters decided how the trials ranked.

A Gaussian process learns each trial's rank from its parameters. A parameter's importance is its
total effect on that model: half the mean squared change when it alone is drawn again. Jansen,
"Analysis of variance designs for model output", 1999. Advice on ranges reads the same model.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from statistics import mode
from typing import NamedTuple

import numpy as np

from forktune.core.errors import NoResultError
from forktune.core.ranking import RankKey, rank_key
from forktune.core.records import TrialView
from forktune.core.sizes import size_key
from forktune.core.space import Numeric
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import count
from forktune.numerics.arrays import Array, standardised
from forktune.numerics.gp import GaussianProcess, Kernel
from forktune.results.facts import latest_space, names_in

_FEWEST_TRIALS = 10
_TRIALS_PER_PARAMETER = 3
# A fit takes time in the cube of this.
_MOST_TRIALS = 300
_MOST_CHOICES = 12
_STEPS_RANKED = 6
_REDRAWS = 4
_FOLDS = 5
_FEW_TRIALS = 100
_LEAST_EXPLAINED = 0.25
_SETTLED = (TrialState.COMPLETE, TrialState.PRUNED, TrialState.PAUSED)


@dataclass(frozen=True)
class Importance:
    shares: dict[str, float]
    trials: int
    # The share of the ranks' variance that the model predicts, for trials left out of its fit.
    explained: float

    @property
    def doubt(self) -> str | None:
        if self.explained >= _LEAST_EXPLAINED:
            return None
        return (
            f"The parameters predict little of how these {self.trials} trials ranked, so their "
            "importance may be noise. Run more trials."
        )


class _Input(NamedTuple):
    columns: Array
    # The trials that have the parameter. Whether one does is another parameter's doing.
    rows: Array


def importance(view: StudyView, objective_index: int) -> Importance:
    model = RankModel(view, evidence(view), objective_index)
    return Importance(model.shares, len(model.trials), model.explained)


def evidence(view: StudyView, among: Sequence[TrialView] | None = None) -> list[TrialView]:
    """The trials to learn from: those with a result, or an even spread of very many."""
    trials = [
        trial
        for trial in (view.trials if among is None else among)
        if trial.state in _SETTLED and trial.counts and view.score(trial)
    ]
    if view.settings.any_size and trials:  # Scores of different sizes do not compare.
        usual = mode(size_key(trial.size) for trial in trials)
        trials = [trial for trial in trials if size_key(trial.size) == usual]
    needed = max(_FEWEST_TRIALS, _TRIALS_PER_PARAMETER * len(varied(trials)))
    if len(trials) < needed:
        raise NoResultError(
            f"Too few trials to tell which parameters matter: {count(len(trials), 'trial')} with "
            f"a result, and it takes {needed}."
        )
    size = min(len(trials), max(_MOST_TRIALS, needed))
    return [trials[place * len(trials) // size] for place in range(size)]


class RankModel:
    """How trials ranked, given their parameters. Ranks are in deviations, and less is better.

    Given `losses`, it learns those in place of the ranks, for trials that compare directly.
    """

    def __init__(
        self,
        view: StudyView,
        trials: list[TrialView],
        objective_index: int = 0,
        losses: Array | None = None,
    ) -> None:
        self.trials, inputs = trials, {name: _inputs(trials, name) for name in varied(trials)}
        if not inputs:
            raise NoResultError("No parameter differs between the trials, so none can matter.")
        standings = _Standings(view, trials, objective_index)
        self._y = standardised(
            np.array(list(map(standings.of, trials))) if losses is None else losses
        )
        if not self._y.any():
            raise NoResultError("Every trial scored the same, so no parameter has mattered.")
        ends = np.cumsum([each.columns.shape[1] for each in inputs.values()])
        self._columns = dict(zip(inputs, map(slice, [0, *ends], ends), strict=False))
        self._rows = {name: each.rows for name, each in inputs.items()}
        inherited = _inheritance(view, trials, standings)
        self._x = np.hstack([*(each.columns for each in inputs.values()), inherited])
        self._process = _fitted(self._x, self._y)

    @cached_property
    def predicted(self) -> Array:
        return self._process.predict(self._x)[0]

    @cached_property
    def shares(self) -> dict[str, float]:
        """Each parameter's total effect, as a share of them all. The largest is first."""
        rng, effects = np.random.default_rng(0), dict.fromkeys(self._rows, np.finfo(float).tiny)
        for name, rows in self._rows.items():
            columns = self._columns[name]
            for _ in range(_REDRAWS):
                redrawn = self._x.copy()
                redrawn[rows, columns] = rng.permutation(self._x[rows, columns])
                effects[name] += np.mean((self._process.predict(redrawn)[0] - self.predicted) ** 2)
        total, largest_first = sum(effects.values()), sorted(effects, key=lambda n: -effects[n])
        return {name: float(effects[name] / total) for name in largest_first}

    @cached_property
    def explained(self) -> float:
        """The share of the ranks' variance that it predicts, for trials left out of its fit."""
        x, y, errors = self._x, self._y, np.empty(len(self._y))
        for fold in range(_FOLDS):
            held = np.arange(len(y)) % _FOLDS == fold
            if len(y) <= _FEW_TRIALS:
                # A kernel that has seen all of so few can make noise look predictable.
                others = _fitted(x[~held], y[~held])
            else:
                others = GaussianProcess(x[~held], y[~held], None, self._process.kernel)
            errors[held] = others.predict(x[held])[0] - y[held]
        return float(1 - np.mean(errors**2))

    def misses(self, without: str | None = None) -> Array:
        """Return its error for each trial, with that trial left out, and perhaps a parameter."""
        lengths = self._process.kernel.lengths.copy()
        lengths[self._columns[without] if without is not None else []] = np.inf
        kernel = replace(self._process.kernel, lengths=lengths)
        inverse = np.linalg.inv(_covariance(kernel, self._x, noisy=True))
        return np.asarray(inverse @ self._y / np.diag(inverse))

    def rise(self, name: str, start: int, end: int) -> float:
        """Return how much worse trials would rank with one trial's value than with another's.

        `start` and `end` are places in `trials`. It is in standard errors of the mean change.
        """
        size, columns, kernel = len(self._y), self._columns[name], self._process.kernel
        moved = np.vstack([self._x, self._x])
        moved[:, columns] = self._x[np.repeat([start, end], size), columns]
        signs = np.repeat([-1.0, 1.0], size)
        whole = _covariance(kernel, np.vstack([self._x, moved]), noisy=False)
        cross = whole[:size, size:] @ signs
        weights = np.linalg.solve(_covariance(kernel, self._x, noisy=True), cross)
        variance = signs @ whole[size:, size:] @ signs - cross @ weights
        return float(weights @ self._y / np.sqrt(max(variance, 1e-12)))


def varied(trials: Sequence[TrialView]) -> list[str]:
    """The parameters that do not have one and the same value in all these trials."""
    return [
        name
        for name in names_in(trial.params for trial in trials)
        if any(trial.params.get(name, ...) != trials[0].params.get(name, ...) for trial in trials)
    ]


class _Standings:
    """How many trials were ahead of one. Values at different steps are never compared."""

    def __init__(self, view: StudyView, trials: Sequence[TrialView], objective_index: int) -> None:
        self._view, self._trials, self._index = view, trials, objective_index
        self._field_at = cache(self._field)
        self._has_forks = any(trial.parent is not None for trial in trials)

    def of(self, trial: TrialView) -> float:
        steps = trial.curve.steps
        if not (self._view.settings.ordered and steps):
            return self._by_score(trial)
        if self._has_forks:
            # Whoever is replaced is last at that moment, however long it led before.
            ranked = list(steps)[:: -max(len(steps) // _STEPS_RANKED, 1)]
            return float(np.mean([self.at(trial, step) for step in ranked]))
        if trial.state is TrialState.COMPLETE:
            return self._by_score(trial)
        return self.at(trial, steps[-1])

    def at(self, trial: TrialView, step: int) -> float:
        """Among those that trained up to `step`. Those that stopped sooner count as behind."""
        return _ahead_of(self._key(trial.curve.at(step)), self._field_at(step))

    def _field(self, step: int) -> list[RankKey]:
        points = (each.curve.first_from(step) for each in self._trials if each.start_step < step)
        return [self._key(point.values) for point in points if point]

    def _by_score(self, trial: TrialView) -> float:
        return _ahead_of(self._final_key(trial), self._final_keys)

    @cached_property
    def _final_keys(self) -> list[RankKey]:
        return [self._final_key(trial) for trial in self._trials]

    def _final_key(self, trial: TrialView) -> RankKey:
        _, loss = key = self._key(self._view.score(trial))
        return key if trial.state is TrialState.COMPLETE else (True, loss)

    def _key(self, values: tuple[float, ...] | None) -> RankKey:
        value = values[self._index] if values else np.nan
        return rank_key(value, self._view.directions[self._index])


def _ahead_of(key: RankKey, field: Sequence[RankKey]) -> float:
    return sum(other < key for other in field) + field.count(key) / 2


def _inheritance(view: StudyView, trials: Sequence[TrialView], standings: _Standings) -> Array:
    """What a child owes to its donor rather than to its parameters, as inputs of their own."""
    if not any(trial.start_step for trial in trials):
        return np.empty((len(trials), 0))
    rows = np.array(
        [
            (1, trial.start_step, standings.at(view.trials[trial.parent], trial.start_step))
            if trial.parent is not None and trial.start_step
            else (0, 0, 0)
            for trial in trials
        ]
    )
    return np.asarray(rows / np.maximum(rows.max(axis=0), 1))


def _inputs(trials: Sequence[TrialView], name: str) -> _Input:
    """A trial that tells nothing of the parameter stands at the mean of those that do."""
    given = np.array([name in trial.params for trial in trials])
    encoded = _encode([trial for trial in trials if name in trial.params], name)
    columns = np.empty((len(trials), encoded.shape[1]))
    columns[given] = encoded
    # What no fork changes spreads with its family, whether or not it helps.
    telling = given & [trial.origin is None for trial in trials]
    if not telling.any() or any(each.origin and name in each.origin.mutation for each in trials):
        telling = given
    columns[~telling] = columns[telling].mean(axis=0)
    return _Input(columns, np.flatnonzero(given))


def _encode(trials: Sequence[TrialView], name: str) -> Array:
    """A number as one column in [0, 1], and a choice as a column for each."""
    values = [trial.params[name] for trial in trials]
    space = latest_space(trials, name)
    if not (isinstance(space, Numeric) and all(isinstance(each, int | float) for each in values)):
        common = Counter(values).most_common(_MOST_CHOICES)
        return np.array([[(value == choice) / 2 for choice, _ in common] for value in values])
    numbers = np.nan_to_num(np.array(values, dtype=float))
    if space.log and numbers.min() > 0:
        numbers = np.log(numbers)
    # Halved, so that the widest ranges do not overflow.
    offsets = numbers / 2 - numbers.min() / 2
    return np.asarray(offsets[:, None] / (offsets.max() or 1))


def _covariance(kernel: Kernel, x: Array, *, noisy: bool) -> Array:
    times = np.zeros(len(x))
    return np.asarray(kernel.between(x, times, x, times)[0] + noisy * kernel.noise * np.eye(len(x)))


def _fitted(x: Array, y: Array) -> GaussianProcess:
    return GaussianProcess(x, y, None, _kernel(x.tobytes(), y.tobytes()))


@lru_cache(maxsize=32)
def _kernel(x: bytes, y: bytes) -> Kernel:
    """A page asks for the same fit for its advice and its bars, and a live page asks again."""
    ranks = np.frombuffer(y)
    return GaussianProcess.fit(np.frombuffer(x).reshape(len(ranks), -1), ranks).kernel
