"""A constant rate with a linear cooldown at the end, so that one trunk serves every length.

Until it begins to cool, a trial trains exactly as a longer one with the same values would. After
Hägele et al., "Scaling Laws and Compute-Optimal Training Beyond Fixed Training Durations", 2024.
"""

from fractions import Fraction
from functools import cache

from forktune.core import checks

# The `call` of a fork from a trunk.
BRANCH = "cooldown"


def checked_cooldown(given: object) -> float:
    if not 0 < (share := checks.finite("cooldown", given)) <= 1:
        raise checks.refuse("cooldown", "a share of the horizon, above 0 and at most 1", given)
    return share


@cache
def cooling_from(horizon: int, share: float) -> float:
    # Exact, or a factor a hair under 1 would tell a branch from an unbroken run.
    return float(horizon * (1 - Fraction(repr(share))))


def lr_factor(step: float, horizon: int | None, share: float | None) -> float:
    if not (horizon and share) or step <= (start := cooling_from(horizon, share)):
        return 1.0
    return max(horizon - step, 0) / (horizon - start)
