"""Seeded studies, each sound or with one trouble planted, for `Study.advise` to find."""

import math
from random import Random

import forktune as ft

HORIZON = 16
NOISE = 0.001
TROUBLES = [
    "bound",
    "no_effect",
    "failures",
    "still_improving",
    "overfitting",
    "early_ranks",
    "noise",
    "stalled",
]
SEARCHES = {
    "random": lambda: ({"sampler": ft.RandomSampler()}, {"trials": 60}),
    "TPE": lambda: ({}, {"trials": 60}),
    "Auto": lambda: ({"scheduler": ft.Auto()}, {"budget": 40 * HORIZON}),
}
# Sound studies that invite a false finding, and its kind.
TRAPS = {"optimum_near_bound": "bound", "late_effect": "no_effect"}


def findings(trouble, search, seed):
    """Return the kinds of trouble that are found. With no `trouble` the study is sound."""
    study = searched(trouble, search, seed)
    kinds = {finding.kind for finding in study.advise()} - {"budget"}
    # A sound search that has reached the optimum, which is 0, has indeed stalled.
    return kinds - {"stalled"} if trouble is None and study.best.value < 2 * NOISE else kinds


def searched(trouble, search, seed):
    settings, limits = SEARCHES[search]()
    settings |= {"horizon": HORIZON, "direction": "minimize"}
    study = ft.Study("s", storage=":memory:", seed=seed, **settings)
    study.run(objective(trouble, seed), progress=False, **limits)
    return study


def objective(trouble, seed):
    task = Random(seed)
    optimum = [task.uniform(0.3, 0.7) for _ in range(3)]
    weights = [task.uniform(0.7, 1.5) for _ in range(3)]
    optimum[0] = {"bound": 1.25, "optimum_near_bound": 0.88}.get(trouble, optimum[0])
    weights[1] = 0 if trouble in ("no_effect", "late_effect") else weights[1]

    def train(trial):
        places = [
            math.log10(trial.suggest_float("lr", 1e-4, 1, log=True)) / 4 + 1,
            trial.suggest_float("dropout", 0, 1),
            trial.suggest_int("width", 0, 100) / 100,
        ]
        if trouble == "failures" and places[2] > 0.8:
            raise MemoryError("out of memory")
        floor = sum(w * (p - o) ** 2 for w, p, o in zip(weights, places, optimum, strict=True))
        floor = max(floor, 0.12) if trouble == "stalled" else floor
        for step in trial.steps():
            noise = Random(f"{seed} {trial.number} {step}").gauss(0, 1)
            trial.record_checkpoint(f"{trial.number}@{step}")
            lateness = max(2 * step / HORIZON - 1, 0) if trouble == "late_effect" else 0
            late = lateness * (0.3 * (places[1] - optimum[1]) ** 2 - 0.1)
            trial.report(_loss(trouble, floor + late, step / HORIZON, noise), step)

    return train


def _loss(trouble, floor, done, noise):
    fading = math.exp(-(1.2 if trouble == "still_improving" else 8) * done)
    loss = floor + fading + noise * {"noise": 0.05, "stalled": 0}.get(trouble, NOISE)
    if trouble == "overfitting":
        loss += 0.5 * max(done - 0.4, 0)
    if trouble == "early_ranks":
        loss -= 5 * floor * fading
    return loss
