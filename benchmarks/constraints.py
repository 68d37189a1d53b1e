"""The samplers against Optuna's, on functions with constraints. Both get the same objective.

python benchmarks/constraints.py [SAMPLER ...] [--seeds 10] [--results FILE]
"""

import math

import numpy as np
from black_box import SEARCHES, compare
from black_box_functions import vector

TRIALS = 50


def gardner(trial):
    """Gardner et al., 2014: under 2% of the space is feasible."""
    x, y = vector(trial, 2, 0, 6)
    trial.set_constraint("c", math.sin(x) * math.sin(y) + 0.95)
    return math.sin(x) + y - 0.253235


def gramacy(trial):
    """Gramacy et al., 2016: a plane, behind a wavy bound and a circle."""
    x, y = vector(trial, 2, 0, 1)
    trial.set_constraint("wave", 1.5 - x - 2 * y - math.sin(2 * math.pi * (x**2 - 2 * y)) / 2)
    trial.set_constraint("circle", x**2 + y**2 - 1.5)
    return x + y - 0.599788


def branin(trial):
    """Gelbart et al., 2014: a disk leaves one of the three optima."""
    x, y = trial.suggest_float("x", -5, 10), trial.suggest_float("y", 0, 15)
    trial.set_constraint("disk", (x - 2.5) ** 2 + (y - 7.5) ** 2 - 50)
    valley = y - 5.1 / (4 * math.pi**2) * x**2 + 5 / math.pi * x - 6
    return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x) + 10 - 0.397887


def sphere(trial):
    """In five dimensions, with the optimum on a slanted bound."""
    x = vector(trial, 5, -2, 4)
    trial.set_constraint("sum", float(5 - x.sum()))
    return float(x @ x - 5)


def regret(name, function, seed):
    """Return the best feasible value, which is 0 at the optimum."""
    feasible = [math.inf]

    def watched(trial):
        sizes, record = [], trial.set_constraint
        trial.set_constraint = lambda key, size: sizes.append(size) or record(key, float(size))
        value = float(function(trial))
        feasible.extend([value] * bool(np.max(sizes) <= 0))
        return value

    SEARCHES[name](watched, seed, TRIALS)
    return min(feasible)


if __name__ == "__main__":
    compare(__doc__, {"Constrained": [gardner, gramacy, branin, sphere]}, regret, TRIALS)
