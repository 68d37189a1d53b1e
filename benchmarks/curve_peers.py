"""Other libraries' tuners on learning curves, each with its own defaults. Resuming is free."""

import itertools
import logging
import math
import random
import time
from collections import defaultdict
from datetime import datetime
from functools import partial

import numpy as np
from curve_tasks import FULL_RUNS, SeededTable, regret_trace

import forktune as ft

STEP = "training_iteration"  # FLAML looks for this name.


class Training:
    """Trains a tuner's trials on a task, and counts their steps, or `by_cost` what they cost."""

    def __init__(self, task, seed, *, by_cost=False, full_runs=FULL_RUNS):
        self._full_runs = full_runs
        self._costs = task.costs if by_cost else np.ones(len(task.params))
        self.spent = 0.0
        self._task, self._seed, self._began = task, seed, time.process_time()
        self._matcher = SeededTable(task, seed)._matcher()
        self._rows, self._curves, self._reached, self._reports = [], [], [], []
        # Some models take no NaN or huge values, so they see a diverged run as a very bad one.
        self._ceiling = np.nanquantile(task.sign * task.curves, 0.95)

    @property
    def is_spent(self):
        return self.spent >= self._full_runs * self._task.horizon

    def step_cost(self, trial):
        return float(self._costs[self._rows[trial]])

    def start(self, suggest):
        """Return the number of a new trial, whose parameters `suggest(name, space)` gives."""
        trial = len(self._rows)
        self._rows.append(self._matcher.match(suggest))
        self._curves.append(self._task.curve(self._rows[trial], trial, self._seed))
        self._reached.append(0)
        return trial

    def value(self, trial, step):
        """Train the trial as far as `step`, and return its value there."""
        while self._reached[trial] < step and not self.is_spent:
            self._reached[trial] += 1
            self.spent += self.step_cost(trial)
            self._reports.append((self.spent, trial, self._rows[trial], self._reached[trial]))
        return self._curves[trial][step - 1]

    def loss(self, trial, step):
        return float(np.fmin(self._task.sign * self.value(trial, step), self._ceiling))

    def result(self):
        """Its best trial is the best of those that reached the horizon."""
        task = self._task
        ends = [
            (task.sign * curve[-1], row)
            for curve, row, step in zip(self._curves, self._rows, self._reached, strict=True)
            if step == task.horizon and not math.isnan(curve[-1])
        ]
        return {
            "trace": regret_trace(task, self._seed, self._reports, self._full_runs),
            "best": task.regrets[min(ends)[1], -1] if ends else 1.0,
            "sooner": 1,
            "ms": 1000 * (time.process_time() - self._began) / len(self._rows),
        }


def with_optuna(sampler, pruner, task, seed):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(
        study_name=f"race{seed}",  # Hyperband's brackets depend on it.
        direction=task.direction,
        sampler=getattr(optuna.samplers, sampler)(seed=seed),
        pruner=pruner(optuna.pruners, task.horizon),
    )
    training = Training(task, seed)

    def objective(trial):
        training.start(partial(optuna_suggest, trial))
        for step in range(1, task.horizon + 1):
            trial.report(value := training.value(trial.number, step), step)
            if training.is_spent:
                study.stop()
            if training.is_spent or math.isnan(value) or trial.should_prune():
                raise optuna.TrialPruned
        return value

    study.optimize(objective)
    return training.result()


def optuna_suggest(trial, name, space):
    if isinstance(space, ft.Categorical):
        return trial.suggest_categorical(name, space.choices)
    suggest = trial.suggest_int if isinstance(space, ft.Int) else trial.suggest_float
    return suggest(name, space.low, space.high, log=space.log)


def with_asha_cqr(task, seed):
    """Syne Tune's ASHA with conformal quantile regression (Salinas et al., 2023)."""
    from syne_tune import config_space
    from syne_tune.backend.trial_status import Trial
    from syne_tune.optimizer.baselines import ASHACQR

    scheduler = ASHACQR(domains(config_space, task), "loss", "step", task.horizon, random_seed=seed)
    np.random.seed(seed)  # It also draws from the global generator.
    training = Training(task, seed)
    while not training.is_spent:
        config = scheduler.suggest().config
        trial = Trial(training.start(reading(config)), config, datetime.now())
        scheduler.on_trial_add(trial)
        for step in range(1, task.horizon + 1):
            report = {"step": step, "loss": training.loss(trial.trial_id, step)}
            if training.is_spent or scheduler.on_trial_result(trial, report) != "CONTINUE":
                break
    return training.result()


def with_priorband(task, seed, defaults=None):
    """NePS's PriorBand (Mallik et al., 2023), with `defaults` as its prior."""
    import neps
    import torch

    def parameter(name, space):
        prior = (defaults or {}).get(name)
        if isinstance(space, ft.Categorical):
            return neps.HPOCategorical(list(space.choices), prior=prior)
        kind = neps.HPOInteger if isinstance(space, ft.Int) else neps.HPOFloat
        return kind(space.low, space.high, log=space.log, prior=prior)

    logging.getLogger("neps").setLevel(logging.ERROR)
    for set_seed in (random.seed, np.random.seed, torch.manual_seed):
        set_seed(seed)
    space = {name: parameter(name, space) for name, space in task.space.items()}
    space["step"] = neps.HPOInteger(1, task.horizon, is_fidelity=True)
    optimizer = neps.AskAndTell(neps.algorithms.priorband(neps.SearchSpace(space)))
    training, trials = Training(task, seed), {}
    while not training.is_spent:
        asked = optimizer.ask()
        if (name := asked.id.partition("_")[0]) not in trials:
            trials[name] = training.start(reading(asked.config))
        optimizer.tell(asked, training.loss(trials[name], int(asked.config["step"])))
    return training.result()


def with_blend_search(task, seed, *, by_cost=False):
    """FLAML's BlendSearch (Wang et al., 2021), with ASHA stopping trials as in its paper."""
    import optuna
    from flaml import BlendSearch, tune

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    logging.getLogger("flaml").setLevel(logging.ERROR)
    space = domains(tune, task, inclusive=False)
    search = BlendSearch("loss", "min", space, num_samples=-1, cost_attr="cost", seed=seed)
    training, names = Training(task, seed, by_cost=by_cost), map(str, itertools.count())
    levels, rungs = {3**power for power in range(10)} - {task.horizon}, defaultdict(list)
    while not training.is_spent:
        if (config := search.suggest(name := next(names))) is None:
            continue
        trial = training.start(reading(config))
        for step in range(1, task.horizon + 1):
            loss = training.loss(trial, step)
            cost = step * training.step_cost(trial)
            report = {STEP: step, "cost": cost, "loss": loss, "config": config}
            report |= {f"config/{key}": value for key, value in config.items()}
            search.on_trial_result(name, report)
            if step in levels:
                rungs[step].append(loss)
                if loss > np.quantile(rungs[step], 1 / 3):
                    break
        search.on_trial_complete(name, report)
    return training.result()


def domains(library, task, *, inclusive=True):
    """The task's space in the words that Syne Tune and FLAML share."""

    def domain(space):
        if isinstance(space, ft.Categorical):
            return library.choice(list(space.choices))
        if isinstance(space, ft.Int):
            high = space.high if inclusive else space.high + 1
            return (library.lograndint if space.log else library.randint)(space.low, high)
        return (library.loguniform if space.log else library.uniform)(space.low, space.high)

    return {name: domain(space) for name, space in task.space.items()}


def reading(config):
    return lambda name, _: config[name]


PRUNERS = {
    "none": lambda pruners, _: pruners.NopPruner(),
    "median": lambda pruners, _: pruners.MedianPruner(),
    "asha": lambda pruners, _: pruners.SuccessiveHalvingPruner(1, 3),
    "hyperband": lambda pruners, horizon: pruners.HyperbandPruner(1, horizon, 3),
}
PEERS = {
    "Optuna, random": partial(with_optuna, "RandomSampler", PRUNERS["none"]),
    "Optuna, TPE and median": partial(with_optuna, "TPESampler", PRUNERS["median"]),
    "Optuna, TPE and Hyperband": partial(with_optuna, "TPESampler", PRUNERS["hyperband"]),
    "Optuna, TPE and ASHA": partial(with_optuna, "TPESampler", PRUNERS["asha"]),
    "Optuna, random and ASHA": partial(with_optuna, "RandomSampler", PRUNERS["asha"]),
    "Syne Tune, ASHA-CQR": with_asha_cqr,
    "NePS, PriorBand": with_priorband,
    "FLAML, BlendSearch and ASHA": with_blend_search,
}
