"""The one rule for which trials count, and in which order their results rank.

- A trial that failed or was discarded counts for nothing.
- An infeasible one ranks behind every feasible one, the least infeasible first.
- Complete trials rank by value, except that one which ended at a horizon that has since been
  raised ranks behind any that has reached a longer one.
- The others follow, the furthest first. The first of them leads only if it is nearer the horizon
  than every complete trial, and has a better value too.
- Under `score="best"`, every trial ranks by its best report.
"""

import math
from bisect import insort
from collections.abc import Iterable, Iterator
from functools import partial
from heapq import nsmallest
from typing import TypeAlias

from forktune.core.ranking import RankKey, dominates, rank_key
from forktune.core.records import TrialView
from forktune.core.states import TrialState
from forktune.core.view import StudyView

# Its violation, how far behind it is in steps, its value and its number. Less is better.
Key: TypeAlias = tuple[float, int, RankKey, int]

_UNFINISHED = (TrialState.WAITING, TrialState.RUNNING, TrialState.PAUSED)


def top(view: StudyView) -> list[TrialView]:
    """Return the best `keep_best` trials of a study with one objective, the best first."""
    size, ended = view.settings.keep_best, [view.trials[number] for number in view.best_ended]
    if view.settings.score == "best":
        rivals = (trial for trial in _unfinished(view) if trial.peak)
        return nsmallest(size, [*ended, *rivals], key=partial(_result_key, view))
    has_winner = view.leaders and view.furthest_complete >= (view.horizon or 0)
    if has_winner and len(ended) >= size:
        return ended[:size]
    short = _furthest_first(view, [*map(view.trials.__getitem__, view.best_pruned)], size)
    if ended and short and _overtakes(view, short[0], ended[0]):
        return [short[0], *ended, *short[1:]][:size]
    return [*ended, *short][:size]


def best(view: StudyView) -> TrialView | None:
    """Return the best trial, or None if no feasible one has a score."""
    first = next(iter(top(view)), None)
    return first if first and not _violation(view, first) else None


def worth_keeping(view: StudyView) -> set[int]:
    """Return the trials whose scored checkpoints are kept.

    A trial that may yet fail, or has no weights here, takes the place of none that has.
    """
    size = view.settings.keep_best
    if len(view.directions) > 1:
        return {*(view.leaders or view.best_pruned)}
    kept = {*view.best_ended, *(trial.number for trial in top(view))}
    if view.settings.score == "best":
        peaks = ((trial, trial.peak) for trial in _unfinished(view))
        return kept | {t.number for t, peak in peaks if peak and could_enter(view, peak.values[0])}
    trained = sum(_was_trained_here(view.trials[number]) for number in view.best_ended)
    return kept | {*view.best_pruned[: size - trained]}


def could_enter(view: StudyView, value: float) -> bool:
    """Whether a value beats one of the best `keep_best` trials that have ended, or they are few."""
    ended = [trial for n in view.best_ended if _was_trained_here(trial := view.trials[n])]
    if len(ended) < view.settings.keep_best:
        return True
    violation, _, last, _ = _result_key(view, ended[-1])
    return bool(violation) or rank_key(value, view.directions[0]) <= last


def furthest_best(
    view: StudyView, trials: Iterable[TrialView], objective_index: int = 0
) -> TrialView | None:
    keys = (_progress_key(view, trial, objective_index) for trial in trials)
    first = min(filter(None, keys), default=None)
    return view.trials[first[-1]] if first else None


def ordered(view: StudyView, objective_index: int = 0) -> list[TrialView]:
    """Return every trial that counts and has a score, the best first."""
    keys = []
    for trial in view.trials:
        if has_result(view, trial) or (trial.counts and trial.peak):
            violation, *rest = _result_key(view, trial, objective_index)
            keys.append((violation, False, *rest))
        elif key := _progress_key(view, trial, objective_index):
            keys.append((key[0], True, *key[1:]))
    found = [view.trials[key[-1]] for key in sorted(keys)]  # type: ignore[call-overload]
    if len(view.directions) == 1 and (first := best(view)):
        return [first, *(trial for trial in found if trial is not first)]
    return found


def has_result(view: StudyView, trial: TrialView) -> bool:
    """Whether it counts, and has a score that further training cannot take away."""
    if not trial.counts:
        return False
    if trial.state is TrialState.PRUNED:
        return trial.peak is not None
    return trial.state is TrialState.COMPLETE or trial.stands_on_earlier


def reached(view: StudyView, trial: TrialView) -> int:
    """Return how far it has got: its last step, or how many instances it has reported."""
    if not view.settings.ordered:
        return len(trial.curve)
    return trial.start_step if trial.last_step is None else trial.last_step


def horizon_reached(view: StudyView, trial: TrialView) -> int | None:
    """Return the horizon that its result was trained to, or None if it ended short of its own."""
    if trial.earlier and trial.stands_on_earlier:
        return trial.earlier.horizon
    return trial.horizon if trial.horizon and reached(view, trial) >= trial.horizon else None


def note_ending(view: StudyView, trial: TrialView) -> None:
    """Take in a trial that has just ended. For the fold alone."""
    if trial.earlier or _horizon_of(view, trial) > view.longest_horizon:
        recount(view)
    else:
        _take_in(view, trial)


def recount(view: StudyView) -> None:
    """Work the standings out again, after a change to a result or to what counts."""
    view.longest_horizon = max((_horizon_of(view, trial) for trial in view.trials), default=0)
    view.leaders, view.best_ended, view.best_pruned, view.furthest_complete = [], [], [], -1.0
    for trial in view.trials:
        _take_in(view, trial)


def _take_in(view: StudyView, trial: TrialView) -> None:
    if has_result(view, trial):
        if trial.feasible:
            steps = trial.earlier.step if trial.earlier else reached(view, trial)
            is_from_elsewhere = trial.source == "added" and trial.state is TrialState.COMPLETE
            far = math.inf if is_from_elsewhere else float(steps)
            view.furthest_complete = max(view.furthest_complete, far)
        if len(view.directions) > 1:
            _add_to_front(view, trial)
        else:
            _add_to_best(view, trial)
    elif trial.state is TrialState.PRUNED and _progress_key(view, trial):
        insort(
            view.best_pruned, trial.number, key=lambda n: _progress_key(view, view.trials[n]) or ()
        )
        del view.best_pruned[view.settings.keep_best :]


def _add_to_best(view: StudyView, trial: TrialView) -> None:
    """Keep the best k, and then those needed to make up k that were trained here."""
    size, trials = view.settings.keep_best, view.trials
    insort(view.best_ended, trial.number, key=lambda n: _result_key(view, trials[n]))
    trained = [number for number in view.best_ended if _was_trained_here(trials[number])][:size]
    view.best_ended = list(dict.fromkeys([*view.best_ended[:size], *trained]))
    view.leaders = [n for n in view.best_ended[:1] if not _violation(view, trials[n])]


def _add_to_front(view: StudyView, trial: TrialView) -> None:
    def beats(first: int, second: int) -> bool:
        one, other = (view.score(view.trials[number]) or () for number in (first, second))
        return dominates(one, other, view.directions)

    number = trial.number
    if not trial.feasible or _steps_behind(view, trial):
        return
    if not any(beats(leader, number) for leader in view.leaders):
        view.leaders = sorted([number, *(n for n in view.leaders if not beats(number, n))])


def _result_key(view: StudyView, trial: TrialView, objective_index: int = 0) -> Key:
    value = (view.score(trial) or ())[objective_index]
    rank = rank_key(value, view.directions[objective_index])
    return (_violation(view, trial), _steps_behind(view, trial), rank, trial.number)


def _progress_key(view: StudyView, trial: TrialView, objective_index: int = 0) -> Key | None:
    """Return the key of a trial that stopped short, or None if it has no usable score."""
    values = view.score(trial)
    if not trial.counts or values is None or trial.last_step is None:
        return None
    if any(map(math.isnan, values)):
        return None
    rank = rank_key(values[objective_index], view.directions[objective_index])
    return (_violation(view, trial), -reached(view, trial), rank, trial.number)


def _furthest_first(view: StudyView, pruned: list[TrialView], size: int) -> list[TrialView]:
    keys = (_progress_key(view, trial) for trial in [*pruned, *_unfinished(view)])
    return [view.trials[key[-1]] for key in nsmallest(size, filter(None, keys))]


def _overtakes(view: StudyView, short: TrialView, complete: TrialView) -> bool:
    (violation, _, value, _), (other_violation, _, other, _) = (
        _result_key(view, trial) for trial in (short, complete)
    )
    if violation != other_violation:
        return violation < other_violation
    is_further = view.horizon is not None and reached(view, short) > view.furthest_complete
    return is_further and value < other


def _unfinished(view: StudyView) -> Iterator[TrialView]:
    for state in _UNFINISHED:
        for trial in view.by_state[state].values():
            if trial.counts and not trial.stands_on_earlier:
                yield trial


def _violation(view: StudyView, trial: TrialView) -> float:
    """Return its violation. One that stopped before setting any constraint may have the worst."""
    is_unknown = view.has_constraints and not trial.constraints
    is_complete = trial.state is TrialState.COMPLETE or trial.stands_on_earlier
    return math.inf if is_unknown and not is_complete else trial.violation


def _horizon_of(view: StudyView, trial: TrialView) -> int:
    """Return the horizon that its result ranks at, or 0 if its value alone ranks it."""
    if view.settings.score == "best" or not trial.feasible or not has_result(view, trial):
        return 0
    return min(horizon_reached(view, trial) or 0, view.horizon or 0)


def _steps_behind(view: StudyView, trial: TrialView) -> int:
    own = _horizon_of(view, trial)
    return view.longest_horizon - own if own else 0


def _was_trained_here(trial: TrialView) -> bool:
    return trial.source != "added" and trial.last_step is not None
