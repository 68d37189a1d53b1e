"""The forks of `Auto(fork=True)`: what each tries, how it is carried out, and what it showed.

A probe changes one parameter for a short stretch near the end of a complete trial. A ramp moves
several further at each fork point, so it is a chain of children. Every child holds its experiment
as its `note`, which is why the scheduler needs no memory of its own.
"""

import math
import statistics
from functools import cache
from typing import Literal, NamedTuple, Self, TypeAlias

from forktune.core.checks import Scalar
from forktune.core.ranking import Ranking, as_loss
from forktune.core.records import TrialView
from forktune.core.space import Numeric
from forktune.core.states import TrialState
from forktune.core.view import StudyView

# For each parameter, the share of `Tuned.REACH` by which it moves, up or down.
Direction: TypeAlias = tuple[tuple[str, float], ...]


class Tuned:
    """Every tuned number of the forks."""

    FORK_POINTS = 5
    REACH = 0.25  # Of a parameter's range: how far a probe moves it, and a ramp in the end.
    WORTH_JOINING = 1 / 3  # A change joins a ramp if it has this share of the best one's evidence.
    STANDARD_ERRORS = 2  # What tells a gain, a loss or a correlation from luck.
    MOST_NOISE = 0.05  # Of what a curve has gained on a usual start. More would hide a probe.
    TRIALS_READ = 64  # The first trials, which show the usual start and what sets the pace.
    FIRST_TEST = 0.5  # The share of the limit by which a leader is finished, to be tested.
    SHARE_FOR_PROBES = 0.12  # Of the limit, at most, in one test.
    GROWTH_BETWEEN_TESTS = 2  # Of the steps spent, unless the last test was promising.


@cache
def fork_points(horizon: int) -> tuple[int, ...]:
    """Return the steps that leave a half, a quarter, ... of the horizon still to train.

    >>> fork_points(32)
    (16, 24, 28, 30, 31)
    """
    left = {max(horizon // 2**times, 1) for times in range(1, Tuned.FORK_POINTS + 1)}
    return tuple(sorted(horizon - steps for steps in left - {horizon}))


def points_of(trial: TrialView, horizon: int) -> list[int]:
    """Return the steps that a trial reported at the fork points."""
    found = filter(None, map(trial.curve.first_from, fork_points(horizon)))
    return sorted({point.step for point in found if point.step < horizon})


def forkable(study: StudyView, trial: TrialView) -> list[str]:
    """Return the parameters that may be moved. An integer mostly sets a shape, so it must ask."""
    takes_unset = study.settings.forks_integers
    spaces = [(name, space) for name, space in trial.spaces.items() if name not in study.frozen]
    return [name for name, s in spaces if s.frozen is False or (s.mutable and takes_unset)]


class Experiment(NamedTuple):
    # A "ramp" is a test. A "finish" is one that has paid, put to use on another trial.
    kind: Literal["probe", "ramp", "finish"]
    # The searched trial that it branches from, and the steps that it runs between.
    root: int
    start: int
    end: int
    direction: Direction
    # The study's, at the time. What it showed does not hold for a longer one.
    horizon: int

    @classmethod
    def of(cls, trial: TrialView) -> Self | None:
        if not isinstance(trial.note, dict) or "experiment" not in trial.note:
            return None
        kind, root, start, end, direction, horizon = trial.note["experiment"]
        return cls(kind, root, start, end, tuple(map(tuple, direction)), horizon)

    @property
    def later_forks(self) -> list[int]:
        points = () if self.kind == "probe" else fork_points(self.horizon)
        return [at for at in points if at > self.start]

    def values_at(self, study: StudyView, step: int) -> dict[str, Scalar]:
        """Return what it sets its parameters to at `step`."""
        later, names = self.later_forks, forkable(study, root := study.trials[self.root])
        distance = Tuned.REACH * (1 + sum(at <= step for at in later)) / (1 + len(later))
        return {n: _moved(root, n, distance * share) for n, share in self.direction if n in names}


class Experiments:
    """An index of the experiments and of the complete roots, so that no decision scans either."""

    def __init__(self, objective_index: int) -> None:
        self.chains: dict[Experiment, list[int]] = {}
        # The probes and ramps at today's horizon, by root, in the order that those were tested.
        self.tests: dict[int, list[Experiment]] = {}
        # The complete roots that can be tested, and those of them that the search picked.
        self.complete = Ranking("minimize")
        self.searched: set[int] = set()
        self._index = objective_index

    @staticmethod
    def of(study: StudyView, objective_index: int) -> "Experiments":
        key = (Experiments, study.horizon, study.scores_by_peak, objective_index)
        return study.index(key, lambda: Experiments(objective_index))

    def update(self, study: StudyView, trial: TrialView) -> None:
        number, horizon = trial.number, study.horizon or 1
        if experiment := Experiment.of(trial):
            is_test = experiment.kind != "finish" and experiment.horizon == horizon
            if is_test and experiment not in self.chains:
                self.tests.setdefault(experiment.root, []).append(experiment)
            if number not in (chain := self.chains.setdefault(experiment, [])):
                chain.append(number)
        elif trial.parent is None:
            loss = score_of(study, trial, self._index)
            if loss < math.inf and len(points_of(trial, horizon)) > 1:
                self.complete.put(number, horizon, loss)
                self.searched.update([number] * was_searched(trial))
            else:
                self.complete.discard(number)
                self.searched.discard(number)


class Outcome:
    """What an experiment has shown so far. Gains are in losses, and more is better."""

    def __init__(self, study: StudyView, experiment: Experiment, objective_index: int) -> None:
        self._study, self._index = study, objective_index
        chain = Experiments.of(study, objective_index).chains[experiment]
        self._chain = [study.trials[number] for number in chain]
        self._root, self._last = study.trials[experiment.root], self._chain[-1]
        self.is_pending = not self._last.state.finished

    @property
    def loss(self) -> float:
        """The score of a ramp that got to the horizon, or else infinity."""
        loss = score_of(self._study, self._last, self._index)
        if not self._study.scores_by_peak or loss == math.inf:
            return loss
        # Its best report may be that of any child in the chain.
        scores = (self._study.score(child) for child in self._chain if child.feasible)
        direction = self._study.directions[self._index]
        return min(loss, *(as_loss(score[self._index], direction) for score in scores if score))

    def gains(self) -> list[float]:
        """Return by how much it beat its root, at each step that both reported."""
        direction, found = self._study.directions[self._index], []
        for trial in self._chain if self._last.counts and self._last.feasible else ():
            for step, values in zip(trial.curve.steps, trial.curve.values, strict=True):
                if before := self._root.curve.at(step):
                    found.append(as_loss(before[self._index] - values[self._index], direction))
        return [gain if math.isfinite(gain) else -math.inf for gain in found]

    def lead(self) -> float:
        """Return its mean gain in standard errors, or 0 if it has too few reports to tell."""
        if -math.inf in (gains := self.gains()):
            return -math.inf
        if len(gains) < 2 or not (mean := statistics.fmean(gains)):
            return 0.0
        error = statistics.stdev(gains) / math.sqrt(len(gains))
        return mean / error if error else math.copysign(math.inf, mean)

    def clearly_pays(self) -> bool:
        """Whether it scores better than its root, and not just by one lucky report."""
        is_better = self.loss < score_of(self._study, self._root, self._index)
        return is_better and self.lead() > Tuned.STANDARD_ERRORS


def was_searched(trial: TrialView) -> bool:
    return trial.source == "sampled" and not trial.protected


def score_of(study: StudyView, trial: TrialView, objective_index: int) -> float:
    """Return the loss of a complete, feasible trial that counts, and otherwise infinity."""
    if not (trial.state is TrialState.COMPLETE and trial.counts and trial.feasible):
        return math.inf
    values = study.score(trial)
    return (
        as_loss(values[objective_index], study.directions[objective_index]) if values else math.inf
    )


def _moved(root: TrialView, name: str, distance: float) -> Scalar:
    space, value = root.spaces[name], root.params[name]
    if not isinstance(space, Numeric):
        options, shift = space.options, 1 if distance > 0 else -1
        return options[(options.index(value) + shift) % len(options)] if value in options else value
    assert isinstance(value, int | float)
    return space.from_unit(min(max(space.to_unit(value) + distance, 0), 1))
