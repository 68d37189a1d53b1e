"""What a trial at each size would take from the run's limits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from forktune.core.records import TrialView
from forktune.core.sizes import HORIZON, Size, size_key
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.numerics.arrays import Array
from forktune.schedulers.auto.budget import in_cost

# A trial's cost is taken to be in proportion to each key, until trials show otherwise.
_EXPONENT_SPREAD, _SIZE_SPREAD = 0.6, 0.15


@dataclass(frozen=True)
class Prices:
    # Each size's share of what there is to spend.
    shares: Array
    # How many trials of each size the limits still allow.
    room: Array
    # The share of the tightest limit that is gone, or promised to running trials.
    spent: float


def prices_of(study: StudyView, sizes: Sequence[Size]) -> Prices:
    """`sizes` has every trial's."""
    plan, allowance = study.plan, in_cost(study)
    indexes = {size_key(size): index for index, size in enumerate(sizes)}
    in_seconds = allowance is not None and allowance.unit == "seconds"
    # Seconds differ from run to run, so a study that does not count them never reads them.
    is_measured = allowance is not None or study.has_stated_costs
    costs, is_known = _costs(
        study,
        sizes,
        lambda trial: (trial.seconds if in_seconds else trial.cost) if is_measured else 0,
    )
    to_come = np.zeros(len(sizes))
    for trial in study.in_flight():
        done = (trial.last_step or 0) / (study.horizon_of(trial) or np.inf)
        to_come[indexes[size_key(trial.size)]] += max(1 - done, 0)

    limits: list[tuple[Array, float, float]] = []
    if allowance and is_known:
        limits.append((costs, allowance.total, allowance.left - float(to_come @ costs)))
    if plan.budget:
        horizons = [size.get(HORIZON) or study.horizon or 1 for size in sizes]
        steps = np.array(horizons, float) * study.settings.replicates
        limits.append(
            (steps, plan.budget, plan.budget - study.steps_spent - float(to_come @ steps))
        )
    if plan.trials:
        limits.append((np.ones(len(sizes)), plan.trials, plan.trials - study.roots))
    shares, room, spent = np.zeros(len(sizes)), np.full(len(sizes), np.inf), 0.0
    for each, total, left in limits:
        shares, room = shares + each / total, np.minimum(room, left / each)
        spent = max(spent, 1 - left / total)
    if allowance and is_known:
        room = np.where(costs > allowance.left_for_one, 0, room)
    else:
        # Whatever the limit counts, a dear trial is worth avoiding.
        usual = shares[:-1].mean() or 1 / 64
        shares = shares + usual * costs / costs[:-1].mean()
    return Prices(shares, np.floor(room), spent)


def _costs(
    study: StudyView, sizes: Sequence[Size], cost_of: Callable[[TrialView], float]
) -> tuple[Array, bool]:
    """Return the cost of a whole trial at each size, and whether any trial has shown its unit."""
    seen: dict[tuple[float, ...], list[float]] = {}
    for trial in study.by_state[TrialState.COMPLETE].values():
        if cost := cost_of(trial):
            own_share = 1 - trial.start_step / max(trial.last_step or 0, trial.start_step + 1)
            seen.setdefault(size_key(trial.size), []).append(cost / own_share)
    logs = np.log([[float(size[key]) for key in sizes[0]] for size in sizes])
    guess = logs.sum(axis=1) - logs.sum(axis=1).min()
    known = [index for index, size in enumerate(sizes) if size_key(size) in seen]
    if not known:
        return np.exp(guess), False
    # The median, since a process's first trial also pays for its imports.
    measured = np.log([np.median(seen[size_key(sizes[index])]) for index in known])
    logs = logs - logs[known].mean(axis=0)
    covariance = 1e4 + _EXPONENT_SPREAD**2 * logs @ logs.T + _SIZE_SPREAD**2 * np.eye(len(sizes))
    pull = np.linalg.solve(covariance[np.ix_(known, known)], measured - guess[known])
    return np.exp(guess + covariance[:, known] @ pull), True
