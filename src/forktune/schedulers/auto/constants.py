"""The tuned numbers of `Auto` and its sampler. Those of its forks are beside the forks."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Constants:
    """To try others, set `constants` in subclasses of both, as benchmarks/curve_tuners.py does."""

    most_rungs: int = 6

    # The bar that a trial must clear to go on, as the logarithm of its chance over a new trial's
    bar: float = -0.35
    per_price: float = 0.65  # For each factor of e by which its next rung is dearer than a start.
    per_crowding: float = 0.8  # For each in the share of its rung that has already gone on.
    per_growth: float = 0.4  # It falls by this for each in the full runs that are spent,
    grown_after: float = 16  # up to so many. Any further, and a long search would stop pruning.
    hold: float = 2.8  # For training to the horizon, while the whole limit is left.
    opening: float = 16  # It is higher until so many times the next rung's steps are spent.

    # The plan, in full runs
    ending: float = 1.35  # With less left, no trial starts.
    first_result: float = 5  # By then, the leader finishes if no trial has.
    margin: float = 1.3  # What finishing may cost, over an estimate in cost or seconds.
    worth_finishing: float = 0.1  # The chance for which a trial goes on if it cannot wait.
    kept_paused: int = 6  # At each rung.

    # The sampler. Distances are shares of a parameter's range.
    most_for_gp: int = 100  # A Gaussian process is the better model of few results, but slow.
    most_known: int = 48  # The trials that the screening learns from, and the most draws.
    draws: float = 5.5  # For one trial, times the square root of the full runs that are spent.
    local_share: float = 0.9  # Drawn around the leaders, once half the limit is spent.
    local_spread: float = 0.2
    width: float = 0.35  # How far one trial's outcome reaches.
    noise: float = 0.4  # Of a complete trial's merit. It is more for one that trained less.
    optimism: float = 1.0  # The standard deviations of doubt that count in a draw's favour.
