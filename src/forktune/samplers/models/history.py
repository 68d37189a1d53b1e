"""What the trials so far have shown, as arrays that are kept current trial by trial."""

import math
from collections import defaultdict
from collections.abc import Mapping
from enum import IntEnum

import numpy as np

from forktune.core.checks import Scalar
from forktune.core.ranking import as_loss
from forktune.core.records import TrialView
from forktune.core.space import Numeric, Space
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.numerics.arrays import Array, evenly
from forktune.samplers.models.conditions import find_conditions
from forktune.samplers.models.encoding import (
    Encoding,
    choice_key,
    index_of_choices,
    is_modelled,
    is_number,
    places_of,
)
from forktune.samplers.models.evidence import COMPLETE, FAILED, Evidence

_TRIALS_FOR_CONDITIONS = 200


class _Role(IntEnum):
    IGNORED = 0
    PENDING = 1
    OBSERVED = 2


class _Column:
    """One parameter's values over the trials, free of any space, as spaces may change."""

    def __init__(self) -> None:
        self._numbers: Array = np.zeros(0)
        self._codes: Array = np.zeros(0, int)
        self._code_of: dict[tuple[type, Scalar], int] = {}

    def put(self, trial: int, value: Scalar, space: Space | None) -> None:
        """With no space, as for a result from elsewhere, the value may be a number or a choice."""
        self._reach(trial + 1)
        if isinstance(space, Numeric) or (space is None and is_number(value)):
            self._numbers[trial] = value
        if not isinstance(space, Numeric):
            self._codes[trial] = self._code_of.setdefault(choice_key(value), len(self._code_of))

    def read(self, trials: Array, space: Space) -> Array:
        self._reach(int(trials.max(initial=0)) + 1)
        if isinstance(space, Numeric):
            return places_of(space, self._numbers[trials])
        index_of = index_of_choices(space)
        indexes = np.array([*(index_of.get(key, np.nan) for key in self._code_of), np.nan])
        return np.asarray(indexes[self._codes[trials]])

    def _reach(self, size: int) -> None:
        self._numbers = grown(self._numbers, size, np.nan)
        self._codes = grown(self._codes, size, -1)


class History:
    """An index of every trial's parameters and outcome, from which models take their evidence.

    Discarded trials are left out, and so are forks, whose values owe much to their donors. A failed
    trial gives no value, only a place to keep away from.
    """

    def __init__(self, objectives: int) -> None:
        self._columns: dict[str, _Column] = defaultdict(_Column)
        # For each name, the first (trial, position) that asked for it, and its space in each
        # observed trial. They settle a column's order and space, in whatever order updates come.
        self._first_seen: dict[str, tuple[int, int]] = {}
        self._spaces: dict[str, dict[int, Space]] = defaultdict(dict)
        self._roles: Array = np.zeros(0, int)
        self._reached: Array = np.zeros(0)
        self._losses: Array = np.zeros((0, objectives))
        self._violations: Array = np.zeros(0)
        self._constraints: dict[str, Array] = {}

    @staticmethod
    def of(study: StudyView) -> "History":
        return study.index(History, lambda: History(len(study.directions)))

    def update(self, study: StudyView, trial: TrialView) -> None:
        number = trial.number
        self._roles = grown(self._roles, number + 1, _Role.IGNORED)
        self._reached = grown(self._reached, number + 1, FAILED)
        self._losses = grown(self._losses, number + 1, np.inf)
        self._violations = grown(self._violations, number + 1, 0)
        self._roles[number] = role = _role(trial)
        if role is _Role.OBSERVED:
            self._reached[number], self._losses[number] = _outcome(study, trial)
            self._violations[number] = study.violation(trial)
        for name, value in trial.constraints.items():
            values = grown(self._constraints.get(name, np.zeros(0)), number + 1, np.nan)
            values[number], self._constraints[name] = value, values
        if trial.parent is None:
            self._read_params(trial)

    def evidence(self, trial: TrialView, spaces: Mapping[str, Space]) -> Evidence:
        """Return what the other trials show. `spaces` take the place of the latest known ones."""
        others = np.arange(len(self._roles)) != trial.number
        observed = np.flatnonzero((self._roles == _Role.OBSERVED) & others)
        pending = np.flatnonzero((self._roles == _Role.PENDING) & others)
        known, rows, waiting = self._matrices(observed, pending, spaces)
        reached = self._reached[observed]
        # A trial that failed may not have got as far as asking for everything.
        whole = evenly(np.flatnonzero(reached != FAILED), _TRIALS_FOR_CONDITIONS)
        discrete = np.array([not isinstance(s, Numeric) or bool(s.step) for s in known.values()])
        encoding = Encoding(known, find_conditions(rows[whole], discrete))
        losses, constraints = self._losses[observed], self._constraints_of(observed)
        return Evidence(encoding, observed, rows, losses, reached, waiting, *constraints)

    def standings(self) -> dict[int, float]:
        """Return, for each trial that has stopped, the share of them that did better."""
        trials = np.flatnonzero(self._roles == _Role.OBSERVED)
        nothing = np.zeros((len(trials), 0))
        outcomes = (self._losses[trials], self._reached[trials], nothing)
        evidence = Evidence(Encoding({}), trials, nothing, *outcomes, *self._constraints_of(trials))
        order = trials[evidence.best_first].tolist()
        return {number: (place + 0.5) / len(order) for place, number in enumerate(order)}

    def _constraints_of(self, trials: Array) -> tuple[Array, Array]:
        """Return each constraint's values, and the violations."""
        size, violations = len(self._roles), self._violations[trials]
        unknown = np.isinf(violations)
        # After the last that ended without them, a trial lacks them only as it was stopped early.
        last = trials[unknown & (self._reached[trials] == COMPLETE)].max(initial=-1)
        violations = np.where(unknown & (trials > last), 0, violations)
        columns = [grown(v, size, np.nan)[trials] for _, v in sorted(self._constraints.items())]
        return np.array(columns).reshape(len(columns), len(trials)).T, violations

    def _matrices(
        self, observed: Array, pending: Array, spaces: Mapping[str, Space]
    ) -> tuple[dict[str, Space], Array, Array]:
        """Return the spaces, observed rows and pending rows, over the parameters observed."""
        numbers, known, columns = np.concatenate([observed, pending]), {}, []
        declared = sorted(self._first_seen, key=self._first_seen.__getitem__)
        for name in dict.fromkeys([*declared, *spaces]):
            seen = self._spaces[name]
            space = spaces.get(name) or seen.get(max(seen, default=-1))
            if space and is_modelled(space) and name in self._columns:
                places = self._columns[name].read(numbers, space)
                if not np.isnan(places[: len(observed)]).all():
                    known[name] = space
                    columns.append(places)
        rows = np.array(columns).reshape(len(known), len(numbers)).T
        return known, rows[: len(observed)], rows[len(observed) :]

    def _read_params(self, trial: TrialView) -> None:
        number = trial.number
        is_observed = self._roles[number] == _Role.OBSERVED
        if trial.source == "added":
            for name, value in trial.params.items():
                self._columns[name].put(number, value, None)
        for position, (name, space) in enumerate(trial.spaces.items()):
            if not is_modelled(space):
                continue
            self._columns[name].put(number, trial.params[name], space)
            # A trial's own space must not change the encoding of what is proposed to it.
            if is_observed:
                self._spaces[name][number] = space
            else:
                self._spaces[name].pop(number, None)
            place = (number, position)
            self._first_seen[name] = min(self._first_seen.get(name, place), place)


def grown(array: Array, size: int, filler: float) -> Array:
    """Return the array with room for `size` rows. It doubles, so that growing stays cheap."""
    if size <= len(array):
        return array
    return np.concatenate([array, np.full((size, *array.shape[1:]), filler, array.dtype)])


def _role(trial: TrialView) -> _Role:
    if trial.parent is not None or trial.refunded or trial.discarded:
        return _Role.IGNORED
    has_stopped = trial.state.finished or trial.state is TrialState.PAUSED
    was_resumed = bool(trial.curve) and len(trial.replicas[0].attempts) > 1
    return _Role.OBSERVED if has_stopped or was_resumed else _Role.PENDING


def _outcome(study: StudyView, trial: TrialView) -> tuple[float, list[float]]:
    values = study.score(trial)
    if values is None or not trial.counts or any(map(math.isnan, values)):
        return FAILED, [math.inf] * len(study.directions)
    reached = (trial.last_step or 0) if study.settings.ordered else len(trial.curve)
    losses = list(map(as_loss, values, study.directions))
    return COMPLETE if trial.state is TrialState.COMPLETE else reached, losses
