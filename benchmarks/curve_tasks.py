"""Tables of learning curves, and the regret of a search on one.

A task is NAME.npz, with `configs` (runs by parameters; a choice is its index, and NaN is inactive)
and `curves` (runs by steps, or runs by seeds by steps), beside NAME.json, with its `family`,
`direction` and `space`. The .npz may also have `cost`: each run's seconds a step.
"""

import json
import math
from dataclasses import replace

import numpy as np

import forktune as ft
from forktune.core.curve import Point

FULL_RUNS = 20
BUDGETS = (2, 5, 10, FULL_RUNS)


class Task:
    def __init__(self, path):
        about, arrays = json.loads(path.with_suffix(".json").read_text()), np.load(path)
        self.name, self.family, self.direction = path.stem, about["family"], about["direction"]
        self.space = {spec["name"]: as_space(spec) for spec in about["space"]}
        self.params = [as_params(about["space"], row) for row in arrays["configs"]]
        curves = arrays["curves"].astype(float)
        self.curves = curves.reshape(len(curves), -1, curves.shape[-1])
        self.horizon = curves.shape[-1]
        self.sign = 1 if self.direction == "minimize" else -1
        self.regrets = checkpoint_regrets(self.sign * self.curves)
        # In steps of the table's mean cost.
        self.costs = arrays["cost"] / arrays["cost"].mean() if "cost" in arrays else None
        # The folder's other tasks with the same space.
        self.siblings = []

    def curve(self, row, trial, seed):
        """Trials take a row's seeds in turn."""
        return self.curves[row, (seed + trial) % self.curves.shape[1]].tolist()


class SeededTable(ft.CurveTable):
    def __init__(self, task, seed, score="best"):
        empty = [()] * len(task.params)
        super().__init__(
            empty, task.params, space=task.space, direction=task.direction, horizon=task.horizon
        )
        self.task, self.seed, self.score = task, seed, score

    def __recording__(self):
        return replace(super().__recording__(), score=self.score)

    def _run(self, row, trial):
        values = enumerate(self.task.curve(row, trial, self.seed), 1)
        return replace(self._runs[row], points=[Point(step, (value,)) for step, value in values])


def load_tasks(folder):
    """Tables of instances, which are not learning curves, are passed over."""
    axes = {p: json.loads(p.read_text()).get("axis") for p in sorted(folder.glob("*.json"))}
    tables = (p.with_suffix(".npz") for p, axis in axes.items() if axis != "instance")
    tasks = [Task(path) for path in tables if path.exists()]
    for task in tasks:
        task.siblings = [each for each in tasks if each is not task and each.space == task.space]
    return tasks


def as_space(spec):
    if spec["type"] == "categorical":
        return ft.Categorical(spec["choices"])
    kind = ft.Int if spec["type"] == "int" else ft.Float
    return kind(spec["low"], spec["high"], log=spec["log"])


def as_params(specs, row):
    return {
        spec["name"]: spec["choices"][int(x)] if "choices" in spec else float(x)
        for spec, x in zip(specs, row, strict=True)
        if not math.isnan(x)
    }


def checkpoint_regrets(losses):
    """By row and step, on the mean over seeds: 0 at the table's best, and 1 at the median row's."""
    finite = np.isfinite(losses)
    means = np.where(finite, losses, losses[finite].max()).mean(axis=1)
    best, typical = means.min(), np.median(means.min(axis=1))
    return np.minimum((means - best) / (typical - best), 1)


def regret_trace(task, seed, reports, full_runs):
    """At each tenth of a full run: the regret of the checkpoint that has looked best so far.

    A report is its cost so far in steps, its trial, that trial's row, and its step.
    """
    costs, regrets, least = [0], [1.0], math.inf
    for cost, trial, row, step in reports:
        loss = task.sign * task.curves[row, (seed + trial) % task.curves.shape[1], step - 1]
        if loss < least:
            least = loss
            costs.append(cost)
            regrets.append(task.regrets[row, step - 1])
    tenths = np.ceil(np.arange(1, 10 * full_runs + 1) * task.horizon / 10)
    return np.take(regrets, np.searchsorted(costs, tenths, side="right") - 1).round(4).tolist()


def at_each_budget(search, task, seed, **options):
    """Search once for each budget, as Auto plans by it. Straight lines join the results."""
    found = [search(task, seed, full_runs=runs, **options) for runs in BUDGETS]
    tenths, ends = np.arange(1, 10 * FULL_RUNS + 1) / 10, [each["trace"][-1] for each in found]
    return found[-1] | {"trace": np.interp(tenths, (0, *BUDGETS), (1, *ends)).round(4).tolist()}
