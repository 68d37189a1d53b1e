"""What a fit says about one size: its best values, how sure they are, and what moves them."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from forktune.numerics.arrays import Array
from forktune.sizes.fit import Fit

# The prior chances that a key of the size moves anything, and that a parameter moves at all.
_KEY_MATTERS, _PARAMETER_MOVES = 0.92, 0.87
# What is left of the prior variance of the exponents and the offsets, where nothing moves.
_STILL_EXPONENT, _STILL_OFFSET = 0.002, 0.2
_SWEEPS, _DRAWS_A_SWEEP = 40, 20
_TRIED, _AVERAGED = 32, 24
# The loss that a sure blow-up adds. The bowl has it rise already.
_RISK = 2.0


class _Pinned(NamedTuple):
    """The weights that a pattern of zeros pins, as if each were measured with some slack."""

    indexes: Array
    slack: Array
    covariance: Array
    log_evidence: float


def draws_allowing_stillness(fit: Fit, rng: np.random.Generator) -> Array:
    """Draw weights under a prior in which a key, or a parameter, may well have no trend at all.

    Under muP nothing moves with width, and an exponent fitted to noise would grow with the distance
    to the target. Gibbs's sampler weighs each pattern of zeros by its Savage-Dickey ratio.
    """
    bowl = fit.bowl
    spread = fit.spread(np.eye(len(fit.weights)))
    covariance, still, keys = spread.T @ spread, bowl.weights_with_no_trend(), len(bowl.trends)

    @cache
    def pinned_by(live: tuple[bool, ...]) -> _Pinned:
        moves = np.outer(live[:keys], live[keys:]).astype(bool)
        zeros, calm = bowl.trends[~moves], bowl.offsets[:, ~moves.any(axis=0)].ravel()
        at = np.concatenate([zeros, calm])
        slack = np.repeat([_STILL_EXPONENT, _STILL_OFFSET], [len(zeros), len(calm)])
        joint, apart = covariance[np.ix_(at, at)] + np.diag(slack), (fit.weights - still)[at]
        after = apart @ np.linalg.solve(joint, apart) + np.linalg.slogdet(joint)[1]
        before = still[at] @ still[at] + np.log1p(slack).sum()
        return _Pinned(at, slack, joint, float(before - after) / 2)

    chances = [_KEY_MATTERS] * keys + [_PARAMETER_MOVES] * len(bowl.widths)
    live, found = [True] * len(chances), []
    for _ in range(_SWEEPS):
        for index, chance in enumerate(chances):
            on, off = (pinned_by((*live[:index], it, *live[index + 1 :])) for it in (True, False))
            live[index] = rng.random() < expit(on.log_evidence - off.log_evidence + logit(chance))
        at, slack, joint, _ = pinned_by(tuple(live))
        draws = fit.draws(rng, _DRAWS_A_SWEEP // 2)
        blur = np.sqrt(slack) * rng.standard_normal((len(draws), len(at)))
        # In opposite pairs, so that their mean has no noise of its own.
        draws, blur = np.vstack([draws, 2 * fit.weights - draws]), np.vstack([blur, -blur])
        misses = (draws - still)[:, at] + blur
        found.append(draws - np.linalg.solve(joint, misses.T).T @ covariance[at])
    return np.vstack(found)


def safest_places(
    fit: Fit, row: Array, bottoms: Array, ends: Array, size: int, rng: np.random.Generator
) -> Array:
    """Return the places with the least expected loss, if the bottom is any one of `bottoms`.

    That leans away from the steeper side, and from where trials blew up.
    """
    point, mean = fit.bowl.points(row[None], size), bottoms.mean(axis=0)
    apart = bottoms[rng.choice(len(bottoms), _AVERAGED // 2, replace=False)] - mean
    bottoms = mean + np.vstack([apart, -apart])
    reach = fit.reach(point)[0]
    best = np.clip(mean, *ends)
    for scale in (0.4, 0.2, 0.1):
        steps = scale * reach * rng.standard_normal((_TRIED // 2, len(best)))
        tried = np.clip(best + np.vstack([0 * best, steps, -steps]), *ends)
        gaps = ((tried[:, None] - bottoms) * point.asked).reshape(
            len(tried) * len(bottoms), len(best)
        )
        losses, risks = fit.shape(point, gaps)
        losses = (losses + _RISK * risks).reshape(len(tried), -1).mean(axis=1)
        best = tried[np.argsort(losses, kind="stable")[:3]].mean(axis=0)
    return np.asarray(best)
