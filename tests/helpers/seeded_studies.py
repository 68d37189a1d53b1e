"""Small seeded studies under each built-in scheduler and sampler, and their fingerprints.

Whatever passed through NumPy is rounded before it is hashed or fed back, so that the last digits
of one machine's linear algebra change nothing.
"""

import hashlib
import math
from collections import deque
from contextlib import suppress
from random import Random

import forktune as ft

HORIZON = 18
WORKERS = 3
MODELLED_DRAWS = 4


def schedulers(package):
    """Return them by scenario. `package` is `forktune.schedulers`, or a copy of it."""
    return {
        "nop": package.NopScheduler(),
        "auto": package.Auto(),
        "auto with forks": package.Auto(fork=True),
        "median": package.MedianPruner(),
        "median with spread": package.MedianPruner(25, min_trials=2, dispersion="mad", margin=0.2),
        "asha": package.AshaPruner(),
        "pareto asha": package.AshaPruner(pareto=True),
        "hyperband": package.HyperbandPruner(),
        "dehb": package.Dehb(),
        "promotion": package.PromotionAsha(),
        "pareto promotion": package.PromotionAsha(pareto=True),
        "pasha": package.Pasha(1, 2),
        "wilcoxon": package.WilcoxonPruner(),
        "freeze-thaw": package.FreezeThaw(),
        "patient": package.Patient(package.AshaPruner(), 2, min_delta=0.05),
        "pbt": package.Pbt(4),
        "synchronous pbt": package.Pbt(6, sync=True, perturb=package.Perturb(noise=0.1)),
        "pb2": package.Pb2(9),
        "synchronous pb2": package.Pb2(9, sync=True),
    }


def samplers(package):
    """Return them by scenario. `package` is `forktune.samplers`, or a copy of it."""
    return {
        "random": package.RandomSampler(),
        "sobol": package.SobolSampler(),
        "grid": package.GridSampler({"x": [0.1, 0.7], "kind": ["a", "b"], "depth": [2, 5]}),
        "tpe": package.TpeSampler(),
        "gp": package.GpSampler(),
        "auto": package.AutoSampler(),
        "dehb": package.DehbSampler(),
    }


def decisions(scheduler):
    """Return the fingerprint of a study with three workers, noise, ties, NaN and failures."""
    several = getattr(scheduler, "pareto", False)
    study = ft.Study(
        "seeded",
        storage=":memory:",
        direction=["minimize", "maximize"] if several else "minimize",
        horizon=HORIZON,
        scheduler=scheduler,
        sampler=_Even(),
    )
    workers, record = deque(), []
    while True:
        with suppress(ft.NotReady):
            while len(workers) < WORKERS and (trial := study.ask(trials=24, budget=600)):
                workers.append(_train(study, trial, several))
        if not workers:
            break
        if report := next(workers[0], None):
            record.append(report)
            workers.rotate(-1)
        else:
            workers.popleft()
    ends = [(t.state.value, t.parent, t.start_step, _rounded(t.params, 6)) for t in study.trials]
    return _digest(record, ends)


def draws(sampler):
    """Return the fingerprint of a few draws after given trials, on curves and on single values."""
    return _digest(_draws(sampler, 0, steps=1), _draws(sampler, 1, steps=4))


class _Even(ft.Sampler):
    """Not a built-in one, whose revision would then be part of every scheduler's."""

    def sample(self, study, trial, name, space):
        return space.from_unit(study.rng(trial.number, name).random())


def _train(study, trial, several):
    floor, speed = trial.suggest_float("floor", 0, 1), trial.suggest_float("speed", 0.3, 2)
    for step in range(trial.start_step + 1, HORIZON + 1):
        if trial.number % 11 == 5 and step == 10:
            study.tell(trial, error="It is meant to fail.")
            return
        noise = Random(trial.number * 100 + step).random() / 10
        value = math.nan if trial.number == 7 else round(floor + 1 / (speed * step) + noise, 2)
        trial.record_checkpoint(f"{trial.number}@{step}")
        decision = trial.report([value, round(floor * speed, 2)] if several else value, step)
        yield trial.number, step, type(decision).__name__
        if decision.stops:
            return
    study.tell(trial)


def _draws(sampler, seed, steps):
    horizon = 9 if "Dehb" in type(sampler).__name__ else steps
    study = ft.Study("seeded", storage=":memory:", horizon=horizon, seed=seed, sampler=sampler)
    rng, given = Random(seed), 14
    for _ in range(given):
        kind, depth = "ab"[rng.random() < 0.5], 1 + int(rng.random() * 8)
        params = {"x": round(rng.random(), 3), "kind": kind}
        study.enqueue(params | {"depth": depth} if kind == "b" else params)
    for number in range(given + MODELLED_DRAWS):
        trial = study.ask()
        loss = (round(trial.suggest_float("x", 0, 1), 2) - 0.3) ** 2
        deep = trial.suggest_categorical("kind", ["a", "b"]) == "b"
        loss += trial.suggest_int("depth", 1, 8) / 20 if deep else 0.2
        for step in range(1, horizon + 1):
            trial.report(loss + 1 / step, step)
        study.tell(trial, error="It is meant to fail." if number == 3 else None)
    return [_rounded(trial.params, 2) for trial in study.trials[given:]]


def _rounded(params, digits):
    return {key: round(v, digits) if isinstance(v, float) else v for key, v in params.items()}


def _digest(*parts):
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
