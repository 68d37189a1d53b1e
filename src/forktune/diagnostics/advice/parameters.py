"""Advice about the ranges: one that is too narrow, and a parameter that changes nothing.

Both must hold in the model behind `Study.importance`, so that a page does not contradict itself,
and among the complete trials alone, so that neither rests on early ranks.
"""

from collections.abc import Iterator

import numpy as np

from forktune.core import standings
from forktune.core.lookup import lineage
from forktune.core.space import Int, Numeric
from forktune.core.wording import show
from forktune.diagnostics.advice.evidence import Evidence
from forktune.diagnostics.advice.finding import Finding
from forktune.diagnostics.advice.prospect import score_noise
from forktune.results.failures import in_common
from forktune.results.importance import RankModel
from forktune.results.text import short

_LEADERS = 5
# As shares of a range: how near a bound the leaders must be, and what is as good as on it.
_CROWDED, _AT_THE_BOUND = 0.22, 0.02
# Results must improve from each of these distances to the bound, by so many standard errors.
_APPROACH, _STANDARD_ERRORS = (0.1, 0.25), 2.0
_FEWEST_VALUES = 5
_FEWEST_COMPLETE, _FIRST_RESULTS = 20, 15
# Of the gap between a usual result and the best.
_LARGEST_UNSEEN = 0.03
_HUGE = 1e100  # The square of much more overflows.
# A parameter matters from this share of the importance, or if the model's error grows by this
# factor without it.
_LEAST_SHARE, _LEAST_GROWTH = 0.02, 1.25
# The deviation of the places that must have been tried. Over a whole range it is 0.29.
_LEAST_SPREAD = 0.15
_OUTER_PART = 1 / 3


def bounds(evidence: Evidence) -> Iterator[Finding]:
    if len(leaders := evidence.complete[:_LEADERS]) < _LEADERS:
        return
    for name, space in evidence.spaces.items():
        places = evidence.places(leaders, name)
        if not isinstance(space, Numeric) or np.isnan(places).any():
            continue
        is_upper = bool(np.median(places) > 0.5)
        end = space.to_unit(limit := space.high if is_upper else space.low)
        gap = abs(np.median(places) - end)
        if gap > _CROWDED or (space.step and space.last_index() + 1 < _FEWEST_VALUES):
            continue
        if _loses_trials(evidence, name, end, within=gap) or not _improves_to(evidence, name, end):
            continue
        values = sorted(float(trial.params[name]) for trial in leaders)  # type: ignore[arg-type]
        yield Finding(
            "bound",
            f"The best {len(leaders)} trials that ran in full have {name} from {values[0]:.4g} to "
            f"{values[-1]:.4g}, and results improve all the way to its "
            f"{'upper' if is_upper else 'lower'} bound of {show(limit)}.",
            f"{_wider(space, upward=is_upper)}, if such values make sense.",
            name,
        )


def _improves_to(evidence: Evidence, name: str, end: float) -> bool:
    if not ((late := evidence.late_model) and name in late.shares):
        return False
    distances = np.abs(evidence.places(late.trials, name) - end)
    if np.isnan(distances).all() or np.nanmin(distances) > min(_APPROACH):
        return False
    nearest = int(np.nanargmin(distances))
    for distance in _APPROACH:
        inside = np.where(distances > distances[nearest], np.abs(distances - distance), np.inf)
        if late.rise(name, nearest, int(inside.argmin())) < _STANDARD_ERRORS:
            return False
    model = evidence.model
    is_shown = model and model.shares.get(name, 0) >= _LEAST_SHARE
    return bool(is_shown) and not _is_overshot(evidence, late, name, end)


def _is_overshot(evidence: Evidence, model: RankModel, name: str, end: float) -> bool:
    """Whether a trial nearer the bound than the best did worse, and nothing else explains why.

    A smooth model passes over a turn that is close to the bound.
    """
    losses = np.array(list(map(evidence.loss, model.trials)))
    distances, best = np.abs(evidence.places(model.trials, name) - end), int(losses.argmin())
    is_worse = losses > losses[best] + 2 * score_noise(evidence.view, model.trials[best])
    refutes = (distances < distances[best]) & (model.predicted <= model.predicted[best]) & is_worse
    return bool(distances[best] > _AT_THE_BOUND and refutes.any())


def _loses_trials(evidence: Evidence, name: str, end: float, within: float) -> bool:
    """Whether trials near that end are lost more often than others."""
    trials, numbers = evidence.stopped, {trial.number for each in evidence.lost for trial in each}
    lost = np.array([trial.number in numbers for trial in trials])
    near = np.abs(evidence.places(trials, name) - end) <= within
    return bool(lost[near].sum() * (~near).sum() > 2 * lost[~near].sum() * near.sum())


def without_effect(evidence: Evidence) -> Iterator[Finding]:
    if len(evidence.complete) < _FEWEST_COMPLETE or not (model := evidence.model):
        return
    slight = [name for name in evidence.spaces if model.shares.get(name, 1) < _LEAST_SHARE]
    if not (slight and (late := evidence.late_model)):
        return
    # Ranks blur a small effect on good trials that the losses themselves show clearly.
    trials, losses = late.trials, np.array(list(map(evidence.loss, late.trials)))
    if not 0 < np.abs(losses).max() < _HUGE:
        return
    exact, is_good = RankModel(evidence.view, trials, losses=losses), losses <= np.median(losses)

    def error(without: str | None = None) -> float:
        return float(losses.std() * np.sqrt(np.mean(exact.misses(without)[is_good] ** 2)))

    # An effect smaller than the model's error goes unseen. It is judged among the better trials,
    # since what is slight beside the worst may still decide among the best.
    unseen, usual = error(), np.median(losses[:_FIRST_RESULTS])
    if unseen > _LARGEST_UNSEEN * (usual - losses.min()):
        return
    for name in slight:
        space, places = evidence.spaces[name], evidence.places(trials, name)
        if np.isnan(places).mean() > 0.5 or np.nanstd(places) < _LEAST_SPREAD:
            continue
        if error(without=name) > _LEAST_GROWTH * unseen or _matters_otherwise(evidence, name):
            continue
        tried = [trial.params[name] for trial in trials if name in trial.params]
        among = (
            f"from {short(min(tried))} to {short(max(tried))}"  # type: ignore[type-var]
            if isinstance(space, Numeric)
            else "among its choices"
        )
        yield Finding(
            "no_effect",
            f"{name} makes no difference {among}: its importance is {model.shares[name]:.0%}, and "
            f"of {len(trials)} trials that ran in full, the other parameters predict the better "
            f"half to within about {error(without=name):.2g}.",
            "Check that the objective uses it. If it does, fix its value and search the rest.",
            name,
        )


def _matters_otherwise(evidence: Evidence, name: str) -> bool:
    """Whether the winner's forks changed it, or it may be why some trials were lost."""
    view, space, best = evidence.view, evidence.spaces[name], standings.best(evidence.view)
    if best and any(t.params.get(name) != best.params.get(name) for t in lineage(view, best)):
        return True
    for group in evidence.lost:
        places = evidence.places(group, name)
        if not len(places := places[~np.isnan(places)]):
            continue
        if any(shared.name == name for shared in in_common(view, group)):
            return True
        # A few losses prove nothing against it, but only losses all over its range clear it.
        if isinstance(space, Numeric):
            is_cleared = places.min() < _OUTER_PART and places.max() > 1 - _OUTER_PART
        else:
            is_cleared = len(set(places)) == len(space.options)
        if not is_cleared:
            return True
    return False


def _wider(space: Numeric, *, upward: bool) -> str:
    width = space.high - space.low
    if upward:
        return f"Raise high, say to {space.high * 10 if space.log else space.high + width:.4g}"
    low = space.low / 10 if space.log else space.low - width
    if space.low > 0:  # A count or a rate seldom goes below zero.
        low = max(int(low), min(space.low - 1, 1)) if isinstance(space, Int) else max(low, 0)
    return f"Lower low, say to {low:.4g}"
