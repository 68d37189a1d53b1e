"""Keeping a sampler from repeating a point of a discrete space.

An objective asks for one parameter at a time, so its space is a tree that trials reveal. A node is
the values given so far. It is used up if a trial asked for nothing more there, or if every value
of the parameter that comes next leads to a node that is used up.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain
from random import Random
from typing import NamedTuple

from forktune.core.checks import Scalar
from forktune.core.records import TrialView
from forktune.core.space import Numeric, Space
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import Caution

# With more parameters than this, repeats are too rare to look for.
_MOST_PARAMETERS = 64
_REDRAWS = 8
# A trial that failed may not have asked for everything, so a few are given the benefit of doubt.
_FAILURES_TO_GIVE_UP = 3


class _Path(NamedTuple):
    """The nodes at which a trial was asked for a parameter, and the one where it ended."""

    nodes: list[int]
    # None if it met a continuous parameter.
    end: int | None
    names: frozenset[str]
    failed: bool


class TriedPoints:
    """An index of the discrete points that sampled or enqueued trials have taken."""

    def __init__(self) -> None:
        self._paths: dict[int, _Path] = {}
        # By node and then by trial: the parameter that it was asked for next.
        self._next: dict[int, dict[int, tuple[str, Space]]] = defaultdict(dict)
        self._ends: Counter[int] = Counter()
        self._failures: dict[int, list[frozenset[str]]] = defaultdict(list)
        # The sets of names that trials asked for without failing.
        self._whole_names: Counter[frozenset[str]] = Counter()

    @staticmethod
    def of(study: StudyView) -> "TriedPoints":
        return study.index(TriedPoints, TriedPoints)

    def update(self, study: StudyView, trial: TrialView) -> None:
        self._remove(trial.number)
        if trial.parent is not None or trial.refunded or trial.discarded or not trial.params:
            return
        nodes, node = [], 0
        for name, space in trial.spaces.items():
            nodes.append(node)
            self._next[node][trial.number] = name, space
            if size_of(space) == math.inf or len(nodes) > _MOST_PARAMETERS:
                self._paths[trial.number] = _Path(nodes, None, frozenset(), failed=False)
                return
            node += _edge(name, trial.params[name])
        # A result from elsewhere has values, but no spaces.
        given = trial.spaces or trial.params
        path = _Path(nodes, _node(trial.params, given), frozenset(given), not trial.counts)
        self._paths[trial.number] = path
        assert path.end is not None
        if path.failed:
            self._failures[path.end].append(path.names)
        else:
            self._ends[path.end] += 1
            self._whole_names[path.names] += 1

    def is_used_up(self, node: int = 0) -> bool:
        """Whether every point below a node has been taken. By default, the whole space."""
        if asked := self._next.get(node):
            name, space = asked[max(asked)]
            return size_of(space) <= len(self._paths) and all(
                self.is_used_up(node + _edge(name, value)) for value in _values(space)
            )
        failures = self._failures.get(node, [])
        return (
            self._ends[node] > 0
            or len(failures) >= _FAILURES_TO_GIVE_UP
            or any(self._whole_names[names] for names in failures)
        )

    def takers(self, node: int) -> int:
        """Return how many trials that count have exactly these values."""
        return self._ends[node]

    def _remove(self, trial: int) -> None:
        if (path := self._paths.pop(trial, None)) is None:
            return
        for node in path.nodes:
            del self._next[node][trial]
        if path.end is not None and path.failed:
            self._failures[path.end].remove(path.names)
        elif path.end is not None:
            self._ends[path.end] -= 1
            self._whole_names[path.names] -= 1


def untried(study: StudyView, trial: TrialView, name: str, space: Space, value: Scalar) -> Scalar:
    """Return `value`, or another if it leads only to points that were tried and others do not."""
    if not _is_discrete({**trial.spaces, name: space}):
        return value
    tried, node = TriedPoints.of(study), _node(trial.params, trial.spaces)
    others = _in_random_order(space, study.rng(trial.number, "untried", name))
    candidates = chain([value], others)
    return next((v for v in candidates if not tried.is_used_up(node + _edge(name, v))), value)


def caution_if_used_up(study: StudyView, trial: TrialView) -> list[str]:
    """Return a warning if a trial that has ended was a repeat, and no other point is left."""
    if trial.parent is not None or not trial.spaces or not _is_discrete(trial.spaces):
        return []
    tried = TriedPoints.of(study)
    if trial.state is TrialState.FAILED or tried.takers(_node(trial.params, trial.spaces)) < 2:
        return []
    # A space of one point is a deliberate way to run the same settings again.
    if all(size_of(space) == 1 for space in trial.spaces.values()) or not tried.is_used_up():
        return []
    return [
        Caution(
            "space-used-up",
            "Every combination of the parameters has been tried, so new trials only repeat earlier "
            "ones. Stop the run or widen the ranges; to average over seeds, use replicates=.",
        )
    ]


def size_of(space: Space) -> float:
    """Return how many values a space has, which is infinite for a continuous one."""
    if not isinstance(space, Numeric):
        return len(space.options)
    if space.step is None:
        return 1 if space.low == space.high else math.inf
    return space.last_index() + 1


def _is_discrete(spaces: Mapping[str, Space]) -> bool:
    return len(spaces) <= _MOST_PARAMETERS and math.inf not in map(size_of, spaces.values())


def _values(space: Space, first: int = 0) -> Iterator[Scalar]:
    """Yield each value of a discrete space once, from the one at index `first` round."""
    size = int(size_of(space))
    for index in chain(range(first, size), range(first)):
        yield space.at_index(index) if isinstance(space, Numeric) else space.options[index]


def _in_random_order(space: Space, rng: Random) -> Iterator[Scalar]:
    """Yield a few draws from the space, and then all of its values."""
    for _ in range(_REDRAWS):
        yield space.from_unit(rng.random())
    yield from _values(space, rng.getrandbits(64) % int(size_of(space)))


def _node(params: Mapping[str, Scalar], names: Mapping[str, object]) -> int:
    """Return the node of some values: a sum, so that their order does not matter."""
    return sum(_edge(name, params[name]) for name in names)


def _edge(name: str, value: Scalar) -> int:
    # Hashed as text, since numbers such as -1 and -2 share a hash.
    is_whole = isinstance(value, float) and value.is_integer()
    return hash(repr((name, int(value) if is_whole else value)))  # type: ignore[arg-type]
