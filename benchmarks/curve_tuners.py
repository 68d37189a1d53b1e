"""The tuners that race on learning curves: forktune's, Auto less each part, and Optuna's."""

import math
import time
from functools import partial

from curve_tasks import SeededTable, regret_trace

import forktune as ft
from forktune.numerics.outlook import outlooks

FULL_RUNS = 20


def with_forktune(scheduler, sampler, task, seed, *, full_runs=FULL_RUNS, workers=1, **options):
    table, began = SeededTable(task, seed), time.process_time()
    options |= {"workers": workers, "seed": seed, "budget": full_runs * task.horizon}
    result = ft.simulate(table, scheduler, sampler=sampler, **options)
    seconds = time.process_time() - began
    # Workers' time, so that a resume's cost and an idle worker both count.
    reports = [(t.time * workers, t.trial, result.runs[t.trial], t.step) for t in result.ticks]
    best = result.study.best
    return {
        "trace": regret_trace(task, seed, reports, full_runs),
        "best": task.regrets[result.runs[best.number], max(best.reports) - 1],
        "resumes": result.resumes / len(result.runs),
        "ms": 1000 * seconds / len(result.runs),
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
    matcher, budget = SeededTable(task, seed)._matcher(), FULL_RUNS * task.horizon
    rows, reports, began = [], [], time.process_time()

    def objective(trial):
        rows.append(matcher.match(partial(optuna_suggest, trial)))
        for step, value in enumerate(task.curve(rows[-1], trial.number, seed), 1):
            reports.append((len(reports) + 1, trial.number, rows[-1], step))
            trial.report(value, step)
            if is_spent := len(reports) >= budget:
                study.stop()
            if is_spent or math.isnan(value) or trial.should_prune():
                raise optuna.TrialPruned
        return value

    study.optimize(objective)
    seconds = time.process_time() - began
    is_complete = any(trial.state.name == "COMPLETE" for trial in study.trials)
    return {
        "trace": regret_trace(task, seed, reports, FULL_RUNS),
        "best": task.regrets[rows[study.best_trial.number], -1] if is_complete else 1.0,
        "resumes": 0,
        "ms": 1000 * seconds / len(rows),
    }


def optuna_suggest(trial, name, space):
    if isinstance(space, ft.Categorical):
        return trial.suggest_categorical(name, space.choices)
    suggest = trial.suggest_int if isinstance(space, ft.Int) else trial.suggest_float
    return suggest(name, space.low, space.high, log=space.log)


class NoScore(ft.Auto):
    def _points(self, study, trial):
        points = outlooks(trial, study.horizon, study.directions)
        return {level: trial.curve.first_from(level) for level in points}


class NoOpening(ft.Auto):
    def _opening(self, study):
        return None


class NoPruning(ft.Auto):
    def _is_hopeless(self, study, rung, trial):
        return False


def ours(scheduler, sampler=None, **options):
    return partial(with_forktune, scheduler, sampler or scheduler.default_sampler(), **options)


RANDOM = ft.RandomSampler()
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
}
TUNERS = {
    "Auto": ours(ft.Auto()),
    **PEERS,
    "Auto, a resume costs a step": ours(ft.Auto(), resume_cost=1),
    "Auto, no checkpoints": ours(ft.Auto(), checkpoints=False),
    "Auto, 16 workers": ours(ft.Auto(), workers=16, full_runs=2 * FULL_RUNS),
    "Auto, TPE": ours(ft.Auto(), ft.TpeSampler()),
    "Auto, random": ours(ft.Auto(), RANDOM),
    "Auto, random, last value as score": ours(NoScore(), RANDOM),
    "Auto, random, no opening": ours(NoOpening(), RANDOM),
    "Auto, random, pauses all": ours(NoPruning(), RANDOM),
    "PromotionAsha, random": ours(ft.PromotionAsha(), RANDOM),
    "Dehb": ours(ft.Dehb()),
}
