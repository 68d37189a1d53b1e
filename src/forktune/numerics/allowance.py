"""What a run may still spend, and what training costs, in the unit of the run's limit."""

import math
from typing import Literal, NamedTuple

from forktune.core.records import TrialView
from forktune.core.view import StudyView


class Allowance(NamedTuple):
    unit: Literal["steps", "cost", "seconds"]
    total: float
    left: float
    # How many trials spend it at once. Under a timeout, one trial can use only its own share.
    sharers: int = 1

    @property
    def left_for_one(self) -> float:
        return self.left / self.sharers

    def per_step(self, trial: TrialView) -> float:
        if self.unit == "steps":
            return len(trial.replicas)
        spent = trial.cost if self.unit == "cost" else trial.seconds
        furthest = len(trial.arrivals) or (trial.curve.steps[-1] if trial.curve else 0)
        trained = furthest - trial.start_step
        return (spent - self._startup(trial)) / max(trained, 1)

    def per_start(self, trial: TrialView) -> float:
        """Return what it costs to start or resume the trial, before it trains."""
        return self._startup(trial) / max(trial.starts, 1) * len(trial.replicas)

    def to_train(self, trial: TrialView, steps: int) -> float:
        return self.per_start(trial) + self.per_step(trial) * steps

    def _startup(self, trial: TrialView) -> float:
        return {"cost": trial.startup_cost, "seconds": trial.startup_seconds}.get(self.unit, 0.0)


def in_cost(study: StudyView) -> Allowance | None:
    """Return the allowance under `max_cost`, or else under a timeout, or else None."""
    plan = study.plan
    if plan.max_cost is not None:
        return Allowance("cost", plan.max_cost, plan.max_cost - study.cost_spent)
    if plan.timeout is None or plan.planned_seconds is None:
        return None
    left = plan.planned_seconds - study.seconds_spent
    return Allowance("seconds", plan.timeout * plan.workers, left, plan.workers)


def tightest(study: StudyView) -> Allowance | None:
    """Return that of `budget` and `max_cost` which has the least share left."""
    plan, limits = study.plan, []
    if plan.budget is not None:
        limits.append(Allowance("steps", plan.budget, plan.budget - study.steps_spent))
    if plan.max_cost is not None:
        limits += filter(None, [in_cost(study)])
    return min(limits, key=lambda each: each.left / each.total, default=None)


def dearest_affordable(allowance: Allowance | None) -> float:
    """Return the most that one trial's whole training may cost."""
    return 0.9 * allowance.total / allowance.sharers if allowance else math.inf
