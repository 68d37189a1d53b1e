"""Advice about the ranges: one that is too narrow, and a parameter that changes nothing."""

from collections.abc import Iterator

import numpy as np

from forktune.analysis.advice.evidence import Evidence, rank_correlation
from forktune.analysis.advice.finding import Finding
from forktune.core.space import Int, Numeric
from forktune.core.wording import show

_LEADERS = 5
# The leaders' median place must be this near a bound, and the fitted optimum nearer still.
_CROWDED, _AT_THE_BOUND = 0.22, 0.05
_STANDARD_ERRORS = 2.5
_CONTRADICTED = -0.85
_FEWEST_VALUES = 5
_WELL_EXPLAINED = 0.6
# About the largest share of the results that an effect could explain and still go unseen.
_LARGEST_UNSEEN = 0.05
# A parameter changes nothing if leaving it out adds less than this to what is unexplained.
_NEGLIGIBLE, _NEGLIGIBLE_OF_ALL = 0.12, 1e-4


def bounds(evidence: Evidence) -> Iterator[Finding]:
    if (fit := evidence.fit) is None:
        return
    grid, leaders = np.linspace(0, 1, 41), evidence.ranked[:_LEADERS]
    for name, space in evidence.spaces.items():
        if not isinstance(space, Numeric) or name not in fit:
            continue
        places = evidence.places(leaders, name)
        if np.isnan(places).any() or (space.step and space.last_index() + 1 < _FEWEST_VALUES):
            continue
        bound = float(np.median(places) > 0.5)
        end = space.to_unit(limit := space.high if bound else space.low)
        inside = np.abs(grid - bound) >= abs(end - bound)
        optimum = grid[inside][fit.effect(name, grid[inside]).argmin()]
        gap = abs(np.median(places) - end)
        if gap > _CROWDED or abs(optimum - end) > _AT_THE_BOUND:
            continue
        # The fit leans on early ranks, so the leaders, which trained furthest, may overrule it.
        if rank_correlation(np.abs(places - end), np.arange(len(leaders))) < _CONTRADICTED:
            continue
        if _loses_trials(evidence, name, end, within=gap):
            continue
        if fit.rise(name, end, abs(end - 0.25)) > _STANDARD_ERRORS:
            values = sorted(float(trial.params[name]) for trial in leaders)  # type: ignore[arg-type]
            yield Finding(
                "bound",
                f"The best {len(leaders)} trials have {name} from {values[0]:.4g} to "
                f"{values[-1]:.4g}, and results improve all the way to its "
                f"{'upper' if bound else 'lower'} bound of {show(limit)}.",
                f"{_wider(space, upward=bool(bound))}, if such values make sense.",
                name,
            )


def _loses_trials(evidence: Evidence, name: str, end: float, within: float) -> bool:
    """Whether trials near that end fail or break a constraint, which the fit does not see."""
    trials = evidence.stopped
    lost = np.array([evidence.has_failed(trial) or not trial.feasible for trial in trials])
    near = np.abs(evidence.places(trials, name) - end) <= within
    return bool(lost[near].sum() * (~near).sum() > 2 * lost[~near].sum() * near.sum())


def without_effect(evidence: Evidence) -> Iterator[Finding]:
    if (fit := evidence.fit) is None or fit.explained < _WELL_EXPLAINED:
        return
    if (1 - fit.explained) / fit.size**0.5 > _LARGEST_UNSEEN:
        return
    # What is slight beside the worst trials may still decide among the best.
    fits = list(filter(None, [fit, evidence.fit_to(evidence.ranked[: len(evidence.ranked) // 2])]))
    for name, space in evidence.spaces.items():
        places = evidence.places(evidence.ranked, name)
        if name not in fit or np.isnan(places).mean() > 0.5 or np.nanstd(places) < 0.12:
            continue
        if all(
            each.share(name) <= max(_NEGLIGIBLE * (1 - each.explained), _NEGLIGIBLE_OF_ALL)
            for each in fits
        ):
            tried = (
                f"from {show(space.low)} to {show(space.high)}"
                if isinstance(space, Numeric)
                else "among its choices"
            )
            yield Finding(
                "no_effect",
                f"{name} makes no difference {tried}: over {fit.size} trials it explains "
                f"{max(fit.share(name), 0):.1%} of the results, and all parameters together "
                f"{fit.explained:.0%}.",
                "Check that the objective uses it. If it does, fix its value and search the rest.",
                name,
            )


def _wider(space: Numeric, *, upward: bool) -> str:
    width = space.high - space.low
    if upward:
        return f"Raise high, say to {space.high * 10 if space.log else space.high + width:.4g}"
    low = space.low / 10 if space.log else space.low - width
    if space.low > 0:  # A count or a rate seldom goes below zero.
        low = max(int(low), min(space.low - 1, 1)) if isinstance(space, Int) else max(low, 0)
    return f"Lower low, say to {low:.4g}"
