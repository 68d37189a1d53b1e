"""Test functions for samplers, written against the `suggest_*` calls that both libraries share.

Each has its least value at 0, off the centre of its space. A pair of objectives is scored by the
hypervolume that its front lacks.
"""

import math

import numpy as np

HARTMANN_DEPTHS = np.array([1.0, 1.2, 3.0, 3.2])
HARTMANN_WIDTHS = np.array([
    [10, 3, 17, 3.5, 1.7, 8], [0.05, 10, 17, 0.1, 8, 14],
    [3, 3.5, 1.7, 10, 17, 8], [17, 8, 0.05, 10, 0.1, 14],
])  # fmt: skip
HARTMANN_CENTRES = 1e-4 * np.array([
    [1312, 1696, 5569, 124, 8283, 5886], [2329, 4135, 8307, 3736, 1004, 9991],
    [2348, 1451, 3522, 2883, 3047, 6650], [4047, 8828, 8732, 5743, 1091, 381],
])  # fmt: skip


def vector(trial, size, low, high, prefix="x"):
    return np.array([trial.suggest_float(f"{prefix}{i}", low, high) for i in range(size)])


def hartmann(trial):
    distances = (HARTMANN_WIDTHS * (vector(trial, 6, 0, 1) - HARTMANN_CENTRES) ** 2).sum(axis=1)
    return float(3.32237 - HARTMANN_DEPTHS @ np.exp(-distances))


def rosenbrock(trial):
    x = vector(trial, 4, -2, 2)
    return float((100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum())


def ackley(trial):
    x = vector(trial, 5, -10, 25)
    ripples = np.cos(2 * np.pi * x).mean()
    return float(20 + math.e - 20 * np.exp(-0.2 * np.sqrt((x**2).mean())) - np.exp(ripples))


def rastrigin(trial):
    x = vector(trial, 4, -3.5, 6.5)
    return float((x**2 + 10 - 10 * np.cos(2 * np.pi * x)).sum())


def mixed(trial):
    """The best rate depends on the optimiser, and the best dropout on the depth."""
    optimiser = trial.suggest_categorical("optimiser", ["sgd", "adam", "lion", "rmsprop"])
    best_rate, floor = {"sgd": (-1, 0.4), "adam": (-3, 0), "lion": (-4, 0.2)}.get(
        optimiser, (-3.5, 0.6)
    )
    rate = math.log10(trial.suggest_float("rate", 1e-6, 1, log=True))
    depth = trial.suggest_int("depth", 1, 8)
    width = math.log2(trial.suggest_int("width", 8, 1024, log=True))
    dropout = trial.suggest_float("dropout", 0, 0.8, step=0.05)
    activation = trial.suggest_categorical("activation", ["relu", "gelu", "tanh"])
    loss = floor + {"relu": 0.1, "gelu": 0, "tanh": 0.5}[activation]
    loss += 0.3 * (rate - best_rate) ** 2 + 0.05 * (depth - 6) ** 2 + 0.08 * (width - 8) ** 2
    return loss + 3 * (dropout - 0.05 * depth) ** 2


def conditional(trial):
    """Three models with parameters of their own, and one that they share."""
    shared = (trial.suggest_float("shared", 0, 1) - 0.3) ** 2
    model = trial.suggest_categorical("model", ["linear", "trees", "network"])
    if model == "linear":
        return shared + 0.3 + 0.02 * math.log10(trial.suggest_float("l2", 1e-4, 100, log=True)) ** 2
    if model == "trees":
        depth = 0.005 * (trial.suggest_int("depth", 2, 16) - 11) ** 2
        return shared + 0.15 + depth + (trial.suggest_float("share", 0, 1) - 0.8) ** 2
    loss = shared + float(((vector(trial, 2, 0, 1) - [0.2, 0.7]) ** 2).sum())
    if trial.suggest_categorical("schedule", ["flat", "cosine"]) == "flat":
        return loss + 0.05
    return loss + (trial.suggest_float("warm_up", 0, 1) - 0.25) ** 2


def zdt1(trial):
    x = vector(trial, 4, 0, 1)
    distance = 1 + 9 * float(x[1:].mean())
    return float(x[0]), distance * (1 - math.sqrt(x[0] / distance))


def fonseca(trial):
    x = vector(trial, 3, -2, 3)
    return tuple(float(1 - np.exp(-((x - side / math.sqrt(3)) ** 2).sum())) for side in (1, -1))


def hypervolume(points, corner):
    volume, ceiling = 0.0, corner[1]
    for first, second in sorted(points):
        if first < corner[0] and second < ceiling:
            volume, ceiling = volume + (corner[0] - first) * (ceiling - second), second
    return volume


_PLACES = np.linspace(0, 1, 2001)
# For each pair of objectives: the corner that volume is measured from, and the true front.
FRONTS = {
    zdt1: ((1.1, 3.0), list(zip(_PLACES, 1 - np.sqrt(_PLACES), strict=True))),
    fonseca: (
        (1.0, 1.0),
        [(1 - math.exp(-4 * t**2), 1 - math.exp(-4 * (1 - t) ** 2)) for t in _PLACES],
    ),
}
FUNCTIONS = {
    "smooth": [hartmann, rosenbrock],
    "rugged": [ackley, rastrigin],
    "mixed": [mixed],
    "conditional": [conditional],
    "two objectives": [zdt1, fonseca],
}


def regret(function, results):
    if function not in FRONTS:
        return min(values[0] for values in results)
    corner, front = FRONTS[function]
    return hypervolume(front, corner) - hypervolume(map(tuple, results), corner)
