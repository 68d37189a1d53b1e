"""What a run may still spend, and what training costs, in the unit of the run's limit."""

import math
from functools import cached_property
from typing import Literal, NamedTuple

from forktune.core.records import TrialView
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.numerics.readings import rungs_below
from forktune.samplers.grid import GridSampler
from forktune.schedulers.auto.constants import Constants


class Allowance(NamedTuple):
    unit: Literal["steps", "cost", "seconds"]
    total: float
    left: float
    # How many trials spend it at once. Under a timeout, one trial can use only its own share.
    sharers: int = 1

    @property
    def left_for_one(self) -> float:
        return self.left / self.sharers

    def affords(self, trial: TrialView, steps: int, margin: float) -> bool:
        """Whether the whole limit would pay for that much of the trial, with some to spare."""
        return margin * self.to_train(trial, steps) <= self.total / self.sharers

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


def reached(study: StudyView, trial: TrialView) -> int:
    """Return the trial's last step, or how many instances it has reported."""
    return (trial.last_step or trial.start_step) if study.settings.ordered else len(trial.curve)


class Plan:
    """The run's limits as they stand, and the prices of training within the tightest."""

    def __init__(self, study: StudyView, constants: Constants) -> None:
        self._study, self._horizon = study, study.horizon or 1
        self._levels = (*rungs_below(self._horizon, constants.most_rungs), self._horizon)
        limits = filter(None, (tightest(study), in_cost(study)))
        limit = min(limits, key=lambda each: each.left / each.total, default=None)
        self._limit = limit or Allowance("steps", math.inf, math.inf)
        self._margin = 1 if self._limit.unit == "steps" else constants.margin

    @cached_property
    def has_all_trials(self) -> bool:
        study, sampler = self._study, self._study.settings.sampler
        is_grid = sampler.name == GridSampler.stored_name
        if is_grid and GridSampler(sampler.arguments["grid"]).ran_out(study):
            return True
        return study.plan.trials is not None and study.roots >= study.plan.trials

    @cached_property
    def share_left(self) -> float:
        """Of the nearest limit. A run that has none is taken to be half way."""
        limit, trials = self._limit, self._study.plan.trials
        shares = [limit.left / limit.total] if limit.total < math.inf else []
        shares += [1 - self._study.roots / trials] if trials else []
        return max(min(shares, default=0.5), 0)

    def runs_left(self, trial: TrialView) -> float:
        """Return how many times what is left would train such a trial in full."""
        whole = self._limit.to_train(trial, self._horizon)
        return self._left(trial) / whole if whole > 0 else math.inf

    def can_finish(self, trial: TrialView) -> bool:
        return self._price(trial, self._horizon) <= self._left(trial)

    def leaves_enough(self, trial: TrialView | None, leader: TrialView) -> bool:
        """Whether the leader can still finish after the trial's next rung, or a new one's first."""
        rest = self._margin * self._price(leader, self._horizon)
        if trial is None:
            return self._price_of_a_start(leader) + rest <= self._left(leader)
        return self._price(trial, self._goal(trial)) + rest <= self._left(trial, leader)

    def price_over_a_start(self, trial: TrialView) -> float:
        """Return how many new trials could be started for the price of its next rung."""
        price, start = self._price(trial, self._goal(trial)), self._price_of_a_start(trial)
        return price / start if price > 0 and start > 0 else 1.0

    def _price_of_a_start(self, like: TrialView) -> float:
        study, limit = self._study, self._limit
        first = like.curve.first_from(self._levels[0]) if study.settings.ordered else None
        usual = limit.per_step(like)
        if spent := {"cost": study.cost_spent, "seconds": study.seconds_spent}.get(limit.unit):
            usual = spent / max(study.steps_spent, 1) * len(like.replicas)
        return limit.per_start(like) + usual * (first.step if first else self._levels[0])

    def _goal(self, trial: TrialView) -> int:
        step = reached(self._study, trial)
        return next((level for level in self._levels if level > step), self._horizon)

    def _price(self, trial: TrialView, step: int) -> float:
        start = 0 if trial.state is TrialState.RUNNING else self._limit.per_start(trial)
        return start + self._limit.per_step(trial) * max(step - reached(self._study, trial), 0)

    def _left(self, *trials: TrialView) -> float:
        """Return what is left for these, once the others that run have reached their next rungs."""
        if self._limit.sharers > 1:
            return self._limit.left_for_one
        own = sum(self._promised.get(trial.number, 0) for trial in trials)
        return self._limit.left - self._all_promised + own

    @cached_property
    def _promised(self) -> dict[int, float]:
        return {t.number: self._price(t, self._goal(t)) for t in self._study.in_flight()}

    @cached_property
    def _all_promised(self) -> float:
        return math.fsum(self._promised.values())
