"""Reading a study's trials as a sweep over sizes."""

import math
import statistics
from collections.abc import Iterable, Sequence

from forktune.core.records import TrialView
from forktune.core.sizes import Size, size_key
from forktune.core.space import Space
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.sizes.sweep import Run, Sweep


def sweep_of(study: StudyView, sizes: Sequence[Size]) -> Sweep:
    """`sizes` has every trial's, and last the one to forecast."""
    indexes = {size_key(size): index for index, size in enumerate(sizes)}
    sign = sign_of(study)
    by_size: dict[int, list[TrialView]] = {}
    for trial in study.trials:
        if _says_something(study, trial):
            by_size.setdefault(indexes[size_key(trial.size)], []).append(trial)
    runs = []
    for index, trials in by_size.items():
        complete = [t for t in trials if t.state is TrialState.COMPLETE and t.feasible]
        complete.sort(key=lambda trial: sign * _score(study, trial))
        for trial in trials:
            is_rough = trial.state is TrialState.PRUNED
            if trial.state is TrialState.FAILED or not trial.feasible:
                score = math.nan
            else:
                score = _guess(study, trial, complete) if is_rough else _score(study, trial)
            runs.append(Run(index, dict(trial.params), sign * score, is_rough))
    return Sweep.of(_spaces(t for trials in by_size.values() for t in trials), sizes, runs)


def sign_of(study: StudyView) -> int:
    """Return what a score is multiplied by, for less to be better."""
    return 1 if study.directions[0] == "minimize" else -1


def _says_something(study: StudyView, trial: TrialView) -> bool:
    """Whether it ended, by its own merit, and trained on one set of values throughout."""
    if not trial.state.finished or trial.discarded or trial.refunded or trial.stopped_by_user:
        return False
    ancestor = trial
    while ancestor.origin:
        if ancestor.origin.mutation:
            return False
        ancestor = study.trials[ancestor.origin.parent]
    return bool(trial.size and trial.params)


def _score(study: StudyView, trial: TrialView) -> float:
    return (study.score(trial) or (math.nan,))[0]


def _guess(study: StudyView, pruned: TrialView, ranked: list[TrialView]) -> float:
    """Return what a pruned trial would have ended with, had it gained as the best few did."""
    points = [(trial, trial.curve.at(pruned.last_step or 0)) for trial in ranked[:3]]
    gains = [_score(study, trial) - values[0] for trial, values in points if values]
    if not gains:
        return math.nan
    # It never stands in for the best: its size's level rests on trials that finished.
    last = (study.reported_score(pruned) or (math.nan,))[0]
    guess, best = last + statistics.median(gains), _score(study, ranked[0])
    return best if sign_of(study) * (guess - best) < 0 else guess


def _spaces(trials: Iterable[TrialView]) -> dict[str, Space | None]:
    """Return each parameter's latest space, or None if it has only come with imported results."""
    spaces: dict[str, Space | None] = {}
    for trial in sorted(trials, key=lambda trial: trial.number):
        for name in (*trial.spaces, *trial.params):
            spaces[name] = trial.spaces.get(name) or spaces.get(name)
    return spaces
