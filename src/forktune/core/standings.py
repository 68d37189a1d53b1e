"""The one rule for which trials count, and in which order their results rank.

- A trial that failed or was discarded counts for nothing. One that its objective rejected is last.
- Those that meet every constraint come first, then complete ones that lack some, then the
  infeasible, the least infeasible first.
- Complete trials rank by value, except that one which ended at a horizon that has since been
  raised ranks behind any that has reached a longer one.
- The others follow, the furthest first. The first of them leads only if it is nearer the horizon
  than every complete trial, and has a better value too.
- Under `score="best"`, every trial ranks by its best report.
- Only trials of one size are compared. The largest size that has a result comes first.
"""

import math
import sys
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from heapq import merge
from itertools import islice, takewhile
from typing import Literal, NamedTuple, TypeAlias

from forktune.core.ranking import RankKey, dominates, rank_key
from forktune.core.records import TrialView, violation_of, worst_of
from forktune.core.returns import reporter_of
from forktune.core.sizes import SizeKey, size_key
from forktune.core.states import TrialState
from forktune.core.view import StudyView

# The violation of a complete trial that lacks a constraint: behind none, and ahead of any other.
_UNKNOWN = sys.float_info.min


class _Key(NamedTuple):
    """Less is better."""

    violation: float
    steps_behind: int
    rank: RankKey
    number: int


# A result that is final, with the horizon that it ranks at; a best report so far; or the last
# report of a trial that is pruned, or unfinished.
_Group: TypeAlias = int | Literal["peak", "pruned", "unfinished"]


class _Standings:
    """Every trial that may win, in order within its group. A change costs no rescan."""

    def __init__(self, basis: tuple[object, ...]) -> None:
        self.basis = basis
        self.groups: defaultdict[_Group, list[_Key]] = defaultdict(list)
        # How far each feasible trial with a final result trained.
        self.reach: Counter[float] = Counter()
        self.front: list[int] | None = None
        self._entries: dict[int, tuple[_Group, _Key, float]] = {}

    def update(self, study: StudyView, trial: TrialView) -> None:
        old, may_win = self._entries.pop(trial.number, None), size_key(trial.size) == self.basis[-1]
        new = _entry(study, trial) if may_win else None
        horizon = self.longest_horizon
        if old:
            del self.groups[old[0]][bisect_left(self.groups[old[0]], old[1])]
            self.reach[old[2]] -= 1
        if new:
            insort(self.groups[new[0]], new[1])
            self.reach[new[2]] += 1
            self._entries[trial.number] = new
        was_final, is_final = (bool(each and isinstance(each[0], int)) for each in (old, new))
        if not (self.front and (was_final or is_final)):
            return
        is_level = new and new[0] in (0, horizon) and horizon == self.longest_horizon
        if was_final or not (new and is_level) or self._entries[self.front[0]][1].violation:
            self.front = None
        elif not new[1].violation:
            self.front = _with(study, self.front, trial.number)

    @property
    def longest_horizon(self) -> int:
        return max((g for g, keys in self.groups.items() if keys and isinstance(g, int)), default=0)

    def final(self) -> Iterator[_Key]:
        longest = self.longest_horizon

        def behind(horizon: int) -> Iterable[_Key]:
            keys = self.groups[horizon]
            is_level = horizon in (0, longest)
            return keys if is_level else (k._replace(steps_behind=longest - horizon) for k in keys)

        return merge(*(behind(group) for group in list(self.groups) if isinstance(group, int)))


def _of(view: StudyView) -> _Standings:
    basis = (view.horizon, view.scores_by_peak, len(view.constraint_names), leading_size(view))
    if (found := view.index(_Standings, lambda: _Standings(basis))).basis == basis:
        return found
    view.drop_index(_Standings)
    return _of(view)


class _Sizes:
    """The trials that have a score, by whether it is short of a feasible result, and by size."""

    def __init__(self) -> None:
        self.members: defaultdict[tuple[bool, SizeKey], set[int]] = defaultdict(set)

    def update(self, study: StudyView, trial: TrialView) -> None:
        for is_short in (False, True):
            self.members[is_short, size_key(trial.size)].discard(trial.number)
        if entry := _entry(study, trial):
            is_short = entry[2] < 0 or trial.state is not TrialState.COMPLETE
            self.members[is_short, size_key(trial.size)].add(trial.number)


def leading_size(view: StudyView) -> SizeKey:
    """Return the key of the size whose trials may win, which is () in a study without sizes."""
    if not view.settings.any_size:
        return ()
    members = view.index(_Sizes, _Sizes).members
    return min((key for key in members if members[key]), default=(False, ()))[1]


def leaders(view: StudyView) -> list[int]:
    """Return the best trial with a final result, or with several objectives the Pareto front."""
    standings = _of(view)
    first = next(standings.final(), None)
    if first is None or first.violation > _UNKNOWN:
        return []
    if len(view.directions) == 1:
        return [first.number]
    if standings.front is None:
        standings.front = []
        for key in takewhile(lambda key: key[:2] == first[:2], standings.final()):
            standings.front = _with(view, standings.front, key.number)
    return standings.front


def top(view: StudyView) -> list[TrialView]:
    """Return the best `keep_best` trials of a study with one objective, the best first."""
    standings, size = _of(view), view.settings.keep_best
    groups = standings.groups
    ended = list(islice(merge(standings.final(), groups["peak"]), size))
    short = list(islice(merge(groups["pruned"], groups["unfinished"]), size))
    keys = sorted([*ended, *short], key=lambda key: key.violation)
    if ended and short and short[0].violation == ended[0].violation:
        furthest, horizon = furthest_complete(view), view.horizon_of(view.trials[ended[0].number])
        is_further = furthest < min(-short[0].steps_behind, horizon or 0)
        if is_further and short[0].rank < ended[0].rank:
            keys = [short[0], *(key for key in keys if key is not short[0])]
    return [view.trials[key.number] for key in keys[:size]]


def best(view: StudyView) -> TrialView | None:
    """Return the best trial, or None if no feasible one has a score."""
    first = next(iter(top(view)), None)
    return first if first and violation(view, first) <= _UNKNOWN else None


def worth_keeping(view: StudyView) -> set[int]:
    """Return the trials whose scored checkpoints are kept.

    A trial that may yet fail, or has no weights here, takes the place of none that has.
    """
    groups, size = _of(view).groups, view.settings.keep_best
    if len(view.directions) > 1:
        return {*(leaders(view) or (key.number for key in groups["pruned"][:size]))}
    trained = _best_trained(view)
    rivals = takewhile(lambda key: len(trained) < size or key <= trained[-1], groups["peak"])
    keys = (*trained, *rivals, *groups["pruned"][: size - len(trained)])
    larger = (trial for trial in view.in_flight() if size_key(trial.size) < leading_size(view))
    return {*(key.number for key in keys), *(trial.number for trial in (*top(view), *larger))}


def best_among(view: StudyView, numbers: set[int]) -> list[TrialView]:
    """Return the best of those trials that has a final result, and the best that may yet fail."""
    groups = (_of(view).final(), _of(view).groups["peak"]) if numbers else ()
    firsts = (next((key for key in keys if key.number in numbers), None) for keys in groups)
    return [view.trials[key.number] for key in firsts if key]


def could_enter(view: StudyView, trial: TrialView, values: tuple[float, ...]) -> bool:
    """Whether a feasible result with these values would have its checkpoint kept."""
    if (own := size_key(trial.size)) != (leading := leading_size(view) or own):
        return own < leading
    if len(view.directions) > 1:
        front = [view.trials[number] for number in leaders(view)]
        known = (view.score(each) or () for each in front if not violation(view, each))
        return not any(dominates(each, values, view.directions) for each in known)
    trained = _best_trained(view)
    is_few = len(trained) < view.settings.keep_best
    return is_few or (0, 0, rank_key(values[0], view.directions[0])) <= trained[-1][:3]


def furthest_complete(view: StudyView) -> float:
    """Return the most that a feasible trial with a final result has trained, or -1."""
    return max(+_of(view).reach, default=-1.0)


def furthest_best(
    view: StudyView, trials: Iterable[TrialView], objective_index: int = 0
) -> TrialView | None:
    keys = (_progress_key(view, trial, objective_index) for trial in trials)
    first = min(filter(None, keys), default=None)
    return view.trials[first.number] if first else None


def ordered(view: StudyView, objective_index: int = 0) -> list[TrialView]:
    """Return every trial that counts and has a score, the best first."""
    longest, keys = _of(view).longest_horizon, []
    for trial in view.trials:
        if ranks_by_value(view, trial):
            key, own = _result_key(view, trial, objective_index), _horizon_of(view, trial)
            keys.append((False, key.violation, False, longest - own if own else 0, *key[2:]))
        elif short := _progress_key(view, trial, objective_index):
            keys.append((trial.rejected, short.violation, True, *short[1:]))
    found = [view.trials[key[-1]] for key in sorted(keys)]
    if leading := leading_size(view):
        found.sort(key=lambda trial: (size_key(trial.size) != leading, size_key(trial.size)))
    if len(view.directions) == 1 and (first := best(view)):
        return [first, *(trial for trial in found if trial is not first)]
    return found


def has_result(view: StudyView, trial: TrialView) -> bool:
    """Whether it counts, and has a score that further training cannot take away."""
    if not trial.counts or trial.rejected:
        return False
    if (rerun := view.settings.rerun) and trial.number + 1 < len(rerun.horizons):
        return False  # In a replay, it only leads up to the trial whose weights are wanted.
    if trial.state is TrialState.PRUNED:
        return view.scores_by_peak and trial.peak is not None and _is_a_number(view, trial)
    return trial.state is TrialState.COMPLETE or trial.keeps_earlier_result


def violation(view: StudyView, trial: TrialView) -> float:
    """Return by how much its result breaks the constraints. One never measured may be the worst.

    The exception is a complete trial whose own objective sets the constraint, but not always.
    """
    known = result_constraints(view, trial)
    lacked = [setters for name, setters in view.constraint_names.items() if name not in known]
    if (broken := violation_of(known)) or not lacked:
        return broken
    own = "" if trial.source == "added" else trial.code and trial.code.fingerprint
    is_left_out = _is_complete(trial) and all(own in setters or not setters for setters in lacked)
    return _UNKNOWN if is_left_out else math.inf


def result_constraints(view: StudyView, trial: TrialView) -> dict[str, float]:
    """Return the constraints of the report that scores the trial.

    One that a complete trial measured only at its end goes with whatever it returned.
    """
    if not view.constraint_names:
        return {}
    is_complete, found = _is_complete(trial), []
    for index, step in enumerate(view.scored(trial).own_steps):
        own = trial.replicas[index]
        reporter = reporter_of(view, trial, index, step) if own.curve or is_complete else trial
        at_its_end = own.constraints_of_its_end if is_complete else {}
        found.append(at_its_end | reporter.replicas[index].constraints_at(step))
    return worst_of(found)


def reached(view: StudyView, trial: TrialView) -> int:
    """Return how far it has got: its last step, or how many instances it has reported."""
    if not view.settings.ordered:
        return len(trial.curve)
    return trial.start_step if trial.last_step is None else trial.last_step


def horizon_reached(view: StudyView, trial: TrialView) -> int | None:
    """Return the horizon that its result was trained to, or None if it ended short of its own."""
    if trial.earlier and trial.keeps_earlier_result:
        return trial.earlier.horizon
    return trial.horizon if trial.horizon and reached(view, trial) >= trial.horizon else None


def _entry(view: StudyView, trial: TrialView) -> tuple[_Group, _Key, float] | None:
    if has_result(view, trial):
        key = _result_key(view, trial)
        steps = float(trial.earlier.step if trial.earlier else reached(view, trial))
        is_from_elsewhere = trial.source == "added" and trial.state is TrialState.COMPLETE
        reach = -1.0 if key.violation > _UNKNOWN else math.inf if is_from_elsewhere else steps
        return _horizon_of(view, trial), key, reach
    if ranks_by_value(view, trial):
        return "peak", _result_key(view, trial), -1.0
    if trial.rejected or not (short := _progress_key(view, trial)):
        return None
    return "pruned" if trial.state.finished else "unfinished", short, -1.0


def ranks_by_value(view: StudyView, trial: TrialView) -> bool:
    """Whether it has a final result, or a best report so far that can win as it is."""
    is_on_peak = view.scores_by_peak and trial.peak and not trial.state.finished
    return has_result(view, trial) or bool(is_on_peak and trial.counts)


def _best_trained(view: StudyView) -> list[_Key]:
    """Return the best `keep_best` final results that may have weights here.

    A reopened trial is about to give its result up, so it holds no place.
    """
    ranked = ((key, view.trials[key.number]) for key in _of(view).final())
    here = (key for key, t in ranked if t.source != "added" and t.curve and t.state.finished)
    return list(islice(here, view.settings.keep_best))


def _with(view: StudyView, front: list[int], number: int) -> list[int]:
    def beats(first: int, second: int) -> bool:
        one, other = (view.score(view.trials[each]) or () for each in (first, second))
        return dominates(one, other, view.directions)

    if any(beats(leader, number) for leader in front):
        return front
    return sorted([number, *(each for each in front if not beats(number, each))])


def _result_key(view: StudyView, trial: TrialView, objective_index: int = 0) -> _Key:
    value = (view.score(trial) or ())[objective_index]
    rank = rank_key(value, view.directions[objective_index])
    return _Key(violation(view, trial), 0, rank, trial.number)


def _progress_key(view: StudyView, trial: TrialView, objective_index: int = 0) -> _Key | None:
    """Return the key of a trial that stopped short, or None if it has no usable score."""
    if not trial.counts or trial.last_step is None or not _is_a_number(view, trial):
        return None
    return _result_key(view, trial, objective_index)._replace(steps_behind=-reached(view, trial))


def _is_a_number(view: StudyView, trial: TrialView) -> bool:
    return not any(map(math.isnan, view.score(trial) or (math.nan,)))


def _is_complete(trial: TrialView) -> bool:
    return trial.state is TrialState.COMPLETE or trial.keeps_earlier_result


def _horizon_of(view: StudyView, trial: TrialView) -> int:
    """Return the horizon that its result ranks at, or 0 if its value alone ranks it."""
    if view.scores_by_peak or not has_result(view, trial) or violation(view, trial) > _UNKNOWN:
        return 0
    return min(horizon_reached(view, trial) or 0, view.horizon or 0)
