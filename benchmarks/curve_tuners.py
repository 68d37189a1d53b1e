"""The tuners that race on learning curves: forktune's, Auto less each part, and Optuna's."""

import time
from functools import partial

from curve_peers import PEERS
from curve_tasks import SeededTable, at_each_budget, regret_trace

import forktune as ft
from forktune.schedulers.auto.constants import Constants


def with_forktune(scheduler, sampler, task, seed, *, full_runs, score="best", **options):
    table, began = SeededTable(task, seed, score), time.process_time()
    budget = full_runs * task.horizon
    result = ft.simulate(table, scheduler, sampler=sampler, seed=seed, budget=budget, **options)
    seconds = time.process_time() - began
    reports = [(n, t.trial, result.runs[t.trial], t.step) for n, t in enumerate(result.ticks, 1)]
    last = [t for t in result.study.trials if task.horizon in t.reports and t.state == "complete"]
    last = min(last, key=lambda trial: task.sign * trial.reports[task.horizon], default=None)
    return {
        "trace": regret_trace(task, seed, reports, full_runs),
        "best": task.regrets[result.runs[last.number], -1] if last else 1.0,
        "sooner": budget / result.ticks[-1].time,
        "ms": 1000 * seconds / len(result.runs),
    }


def auto_with(**changes):
    """Return `Auto`'s tuner, with these of its constants changed."""
    table = {"constants": Constants(**changes)}
    return ours(*(type("Changed", (kind,), table)() for kind in (ft.Auto, ft.samplers.AutoSampler)))


def ours(scheduler, sampler=None, **options):
    search = partial(with_forktune, scheduler, sampler or scheduler.default_sampler())
    return partial(at_each_budget, search, **options)


TUNERS = {
    "Auto": ours(ft.Auto()),
    **PEERS,
    "Auto, score last": ours(ft.Auto(), score="last"),
    "Auto, no checkpoints": ours(ft.Auto(), checkpoints=False),
    "Auto, 16 workers": ours(ft.Auto(), workers=16),
    "Auto, random": ours(ft.Auto(), ft.RandomSampler()),
    "Auto, no plan": auto_with(hold=0, opening=0.01, ending=0, local_share=0),
    "No scheduler": ours(ft.NopScheduler(), ft.TpeSampler()),
    "PromotionAsha, random": ours(ft.PromotionAsha(), ft.RandomSampler(), score="last"),
    "Dehb": ours(ft.Dehb(), score="last"),
}
