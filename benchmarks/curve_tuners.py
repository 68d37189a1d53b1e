"""The tuners that race on learning curves: forktune's, Auto less each part, and Optuna's."""

import time
from contextlib import ExitStack
from functools import partial
from unittest import mock

from curve_peers import PEERS
from curve_tasks import FULL_RUNS, SeededTable, regret_trace

import forktune as ft
from forktune.numerics import outlook
from forktune.numerics.early_doubt import EarlyDoubt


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


def without(part, *patches):
    """Return `Auto`'s tuner, with each (object, attribute, value) patched while it searches."""

    def tuner(task, seed):
        with ExitStack() as stack:
            for patch in patches:
                stack.enter_context(mock.patch.object(*patch))
            return ours(ft.Auto())(task, seed)

    return {f"Auto, no {part}": tuner}


def ours(scheduler, sampler=None, **options):
    return partial(with_forktune, scheduler, sampler or scheduler.default_sampler(), **options)


RANDOM = ft.RandomSampler()
ABLATIONS = {
    "Auto, random": ours(ft.Auto(), RANDOM),
    **without("turn rule", (outlook, "_has_turned", lambda *_: False)),
    **without("doubt", (EarlyDoubt, "level", lambda *_: 0.0)),
    **without("room for lag", (EarlyDoubt, "lag", lambda *_: 0.0)),
    **without("opening", (ft.Auto, "_opening", lambda *_: None)),
    **without("score", (outlook, "_VALUE_WEIGHT", 1), (outlook, "_MOMENTUM", 0)),
}
TUNERS = {
    "Auto": ours(ft.Auto()),
    **PEERS,
    "Auto, a resume costs a step": ours(ft.Auto(), resume_cost=1),
    "Auto, no checkpoints": ours(ft.Auto(), checkpoints=False),
    "Auto, 16 workers": ours(ft.Auto(), workers=16, full_runs=2 * FULL_RUNS),
    "Auto, 256 workers": ours(ft.Auto(), workers=256, full_runs=15 * FULL_RUNS),
    **ABLATIONS,
    "PromotionAsha, random": ours(ft.PromotionAsha(), RANDOM),
    "Dehb": ours(ft.Dehb()),
}
