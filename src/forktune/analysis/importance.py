"""Which parameters decided how the trials ranked.

A Gaussian process learns each trial's rank from its parameters. A parameter's importance is its
total effect on that model: half the mean squared change when it alone is drawn again. Jansen,
"Analysis of variance designs for model output", 1999.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from forktune.analysis.facts import latest_space, names_in
from forktune.core.errors import NoResultError
from forktune.core.ranking import RankKey, rank_key
from forktune.core.records import TrialView
from forktune.core.space import Numeric
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import count
from forktune.numerics.arrays import Array
from forktune.numerics.gp import GaussianProcess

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
    trials = evidence(view)
    if not (inputs := {name: _inputs(trials, name) for name in varied(trials)}):
        raise NoResultError("No parameter differs between the trials, so none can matter.")
    standings = _Standings(view, trials, objective_index)
    ranks = np.array([standings.of(trial) for trial in trials])
    if not ranks.std():
        raise NoResultError("Every trial scored the same, so no parameter has mattered.")
    inherited = _inheritance(view, trials, standings)
    x = np.hstack([*(each.columns for each in inputs.values()), inherited])
    y = (ranks - ranks.mean()) / ranks.std()
    model = GaussianProcess.fit(x, y)
    effects = _total_effects(model, x, list(inputs.values()))
    shares = zip(inputs, (effects / effects.sum()).tolist(), strict=True)
    largest_first = dict(sorted(shares, key=lambda share: -share[1]))
    return Importance(largest_first, len(trials), _explained(model, x, y))


def evidence(view: StudyView) -> list[TrialView]:
    """The trials to learn from: those with a result, or an even spread of very many."""
    trials = [
        trial
        for trial in view.trials
        if trial.state in _SETTLED and trial.counts and view.score(trial)
    ]
    needed = max(_FEWEST_TRIALS, _TRIALS_PER_PARAMETER * len(varied(trials)))
    if len(trials) < needed:
        raise NoResultError(
            f"Too few trials to tell which parameters matter: {count(len(trials), 'trial')} with "
            f"a result, and it takes {needed}."
        )
    size = min(len(trials), max(_MOST_TRIALS, needed))
    return [trials[place * len(trials) // size] for place in range(size)]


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

    def of(self, trial: TrialView) -> float:
        steps = trial.curve.steps
        if not (self._view.settings.ordered and steps):
            return self._by_score(trial)
        if self._view.forks:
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


def _total_effects(model: GaussianProcess, x: Array, inputs: Sequence[_Input]) -> Array:
    rng = np.random.default_rng(0)
    predicted = model.predict(x)[0]
    effects, end = np.full(len(inputs), np.finfo(float).tiny), 0
    for index, (columns, rows) in enumerate(inputs):
        start, end = end, end + columns.shape[1]
        for _ in range(_REDRAWS):
            redrawn = x.copy()
            redrawn[rows, start:end] = rng.permutation(columns[rows])
            effects[index] += np.mean((model.predict(redrawn)[0] - predicted) ** 2)
    return effects


def _explained(model: GaussianProcess, x: Array, y: Array) -> float:
    errors = np.empty(len(y))
    for fold in range(_FOLDS):
        held = np.arange(len(y)) % _FOLDS == fold
        if len(y) <= _FEW_TRIALS:
            # A kernel that has seen all of so few can make noise look predictable.
            others = GaussianProcess.fit(x[~held], y[~held])
        else:
            others = GaussianProcess(x[~held], y[~held], None, model.kernel)
        errors[held] = others.predict(x[held])[0] - y[held]
    return float(1 - np.mean(errors**2))
