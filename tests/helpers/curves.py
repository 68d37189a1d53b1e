"""Objectives with known learning curves."""

import random

import forktune as ft


def power_law(trial):
    """It counts its own steps in the state, so a wrong resume changes its values."""
    floor, height = trial.suggest_float("floor", 0, 1), trial.suggest_float("height", 0.1, 2)
    trained = trial.load_state(init=int)
    for step in trial.steps():
        trained += 1
        trial.report(floor + height / trained, step, state=trained)


def wander(trial):
    """Deterministic for a seed. Any slip in parameters, state or restarts changes its values."""
    lr = trial.suggest_float("lr", 0.1, 1.0)
    stride = trial.suggest_int("stride", 1, 9) if trial.suggest_bool("striding") else 1
    w, rng = trial.load_state(init=lambda: (0.0, random.Random(trial.seed)))
    if isinstance(mode := trial.restart_mode, ft.ShrinkPerturb):
        w = mode.shrink * w + mode.noise * rng.random()
    for step in trial.steps(every=1 + trial.replicate % 2):
        w += lr * stride * rng.random()
        trial.report(random.Random(w).random(), step, state=(w, rng))


def deepest(study):
    complete = [trial.number for trial in study.trials if trial.state == "complete"]
    return max(complete, key=lambda number: len(study.lineage(number)))
