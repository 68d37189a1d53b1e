"""The forks of `Auto(fork=True)`: what each tries, how it is carried out, and what it showed.

A probe changes one parameter for a short stretch near the end of a complete trial. A ramp moves
several further at each fork point, so it is a chain of children. Every child holds its experiment
as its `note`, which is why the scheduler needs no memory of its own.
"""

import math
import statistics
from functools import cache
from typing import NamedTuple, Self

from forktune.core.checks import Scalar
from forktune.core.decisions import Fork
from forktune.core.ranking import as_loss
from forktune.core.records import TrialView
from forktune.core.space import Numeric
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import show

_HALVINGS = 5
_STANDARD_ERRORS = 2.0


@cache
def fork_points(horizon: int) -> tuple[int, ...]:
    """Return the steps that leave a half, a quarter, ... of the horizon still to train.

    >>> fork_points(32)
    (16, 24, 28, 30, 31)
    """
    points = {horizon - max(horizon // 2**times, 1) for times in range(1, _HALVINGS + 1)}
    return tuple(sorted(points - {0}))


class Experiment(NamedTuple):
    # The searched trial that it branches from, and the step.
    root: int
    start: int
    # For each parameter, how far it moves for each unit of `first` and `last`.
    direction: tuple[tuple[str, float], ...]
    # How far along `direction` it begins and ends, as shares of each parameter's range.
    first: float
    last: float
    # The step at which a probe is read and stopped. A ramp has none.
    until: int | None = None

    @classmethod
    def of(cls, trial: TrialView) -> Self | None:
        if not isinstance(trial.note, dict) or "auto" not in trial.note:
            return None
        root, start, direction, *rest = trial.note["auto"]
        return cls(root, start, tuple(map(tuple, direction)), *rest)

    def fork(self, study: StudyView, parent: TrialView, step: int, why: str) -> Fork | None:
        """Return the fork that sets the parameters for `step`, or None if none would change."""
        points = [self.start, *(at for at in fork_points(study.horizon or 1) if at > self.start)]
        done = max(sum(at <= step for at in points) - 1, 0) / max(len(points) - 1, 1)
        distance, root = self.first + done * (self.last - self.first), study.trials[self.root]
        moved = {name: _moved(root, name, distance, share) for name, share in self.direction}
        mutation = {name: value for name, value in moved.items() if name in parent.params}
        changes = [
            f"{name} {show(parent.params[name])} -> {show(value)}"
            for name, value in mutation.items()
            if value != parent.params[name]
        ]
        if not changes and (self.until or parent is not root):
            return None
        reason = f"{why}: {', '.join(changes) or 'no change yet'}."
        is_running = parent.state is TrialState.RUNNING
        return Fork(parent.number, mutation, reason, step, is_running, {"auto": list(self)})


class Experiments:
    """An index of the experiments, each with its chain of children, and of the complete roots."""

    def __init__(self) -> None:
        self.chains: dict[Experiment, list[int]] = {}
        self.complete: set[int] = set()

    @staticmethod
    def of(study: StudyView) -> "Experiments":
        return study.index(Experiments, Experiments)

    def update(self, study: StudyView, trial: TrialView) -> None:
        if experiment := Experiment.of(trial):
            if trial.number not in (chain := self.chains.setdefault(experiment, [])):
                chain.append(trial.number)
        elif trial.parent is None and trial.state is TrialState.COMPLETE:
            self.complete.add(trial.number)


class Outcome:
    """What an experiment has shown so far. Gains are in losses, and more is better."""

    def __init__(self, study: StudyView, experiment: Experiment, objective_index: int) -> None:
        self._study, self._experiment, self._index = study, experiment, objective_index
        self._chain = [study.trials[n] for n in Experiments.of(study).chains[experiment]]
        self._root, self.last = study.trials[experiment.root], self._chain[-1]

    @property
    def is_pending(self) -> bool:
        return not self.last.state.finished

    @property
    def loss(self) -> float:
        """The score of a ramp, or infinity if it has none."""
        return score_of(self._study, self.last, self._index)

    def gains(self) -> list[float]:
        """Return by how much it beat its root, at each step that both reported."""
        direction, found = self._study.directions[self._index], []
        for trial in self._chain if self.last.counts and self.last.feasible else ():
            for step, values in zip(trial.curve.steps, trial.curve.values, strict=True):
                if before := self._root.curve.at(step):
                    found.append(as_loss(before[self._index] - values[self._index], direction))
        return [gain if math.isfinite(gain) else -math.inf for gain in found]

    def clearly_pays(self) -> bool:
        """Whether it is better than its root at the horizon, and not just at that one report."""
        if not self.loss < score_of(self._study, self._root, self._index):
            return False
        gains = self.gains()
        if len(late := gains[-max(len(gains) // 2, 6) :]) < 2 or -math.inf in late:
            return False
        error = statistics.stdev(late) / math.sqrt(len(late))
        return statistics.fmean(late) > _STANDARD_ERRORS * error


def score_of(study: StudyView, trial: TrialView, objective_index: int) -> float:
    """Return the loss of a complete, feasible trial that counts, and otherwise infinity."""
    values = study.score(trial)
    if not (values and trial.state is TrialState.COMPLETE and trial.counts and trial.feasible):
        return math.inf
    return as_loss(values[objective_index], study.directions[objective_index])


def _moved(root: TrialView, name: str, distance: float, share: float) -> Scalar:
    space, value = root.spaces.get(name), root.params.get(name)
    if space is None or not space.mutable:
        return value
    if not isinstance(space, Numeric):
        options = space.options
        shift = round(math.copysign(1, share)) if distance > 0 else 0
        return options[(options.index(value) + shift) % len(options)] if value in options else value
    assert isinstance(value, int | float)
    place = min(max(space.to_unit(value) + distance * share, 0), 1)
    return space.from_unit(place) if distance else value
