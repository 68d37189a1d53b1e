"""The samplers against Optuna's, on functions that never report.

    python benchmarks/black_box.py [SAMPLER ...] [--seeds 20] [--results FILE]

Optuna's GPSampler takes most of an hour, so `--results` keeps each finished search in a file, and
only searches that are not in it are run.
"""

import argparse
import json
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from black_box_functions import FRONTS, FUNCTIONS, regret
from scipy.stats import mannwhitneyu

import forktune as ft

TRIALS = 100


def with_forktune(options, function, seed, trials):
    direction = ["minimize"] * (2 if function in FRONTS else 1)
    study = ft.Study("box", storage=":memory:", direction=direction, seed=seed, **options())
    study.run(function, trials=trials, progress=False)
    return [trial.values for trial in study.trials]


def with_optuna(sampler, function, seed, trials):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    directions = ["minimize"] * (2 if function in FRONTS else 1)
    study = optuna.create_study(
        directions=directions, sampler=getattr(optuna.samplers, sampler)(seed=seed)
    )
    study.optimize(function, n_trials=trials)
    return [trial.values for trial in study.trials]


SEARCHES = {
    "random": partial(with_forktune, lambda: {"sampler": ft.RandomSampler()}),
    "tpe": partial(with_forktune, lambda: {"sampler": ft.TpeSampler()}),
    "optuna-tpe": partial(with_optuna, "TPESampler"),
    "gp": partial(with_forktune, lambda: {"sampler": ft.GpSampler()}),
    "optuna-gp": partial(with_optuna, "GPSampler"),
    "auto": partial(with_forktune, lambda: {"scheduler": ft.Auto()}),
}


def plain_regret(name, function, seed):
    return regret(function, SEARCHES[name](function, seed, TRIALS))


def regrets(measure, name, function, seeds, results):
    known = {}
    if results and results.exists():
        rows = map(json.loads, results.read_text().splitlines())
        known = {seed: value for *key, seed, value in rows if key == [name, function.__name__]}
    for seed in sorted(set(range(seeds)) - known.keys()):
        known[seed] = measure(name, function, seed)
        if results:
            with results.open("a") as file:
                print(json.dumps([name, function.__name__, seed, known[seed]]), file=file)
    return [known[seed] for seed in range(seeds)]


def cell(name, found):
    """The median, and whether it differs from the peer's by a rank test at 5%."""
    median, peer = np.median(found[name]), found.get(f"optuna-{name}")
    if peer is None or mannwhitneyu(found[name], peer).pvalue >= 0.05:
        return f"{median:.2g}"
    return f"{median:.2g} ({'better' if median < np.median(peer) else 'worse'})"


def compare(about, kinds, measure, trials):
    parser = argparse.ArgumentParser(description=about.splitlines()[0])
    parser.add_argument("samplers", nargs="*", help=", ".join(SEARCHES))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--results", type=Path)
    arguments = parser.parse_args()
    names = arguments.samplers or list(SEARCHES)
    print(f"| Median regret after {trials} trials | {' | '.join(names)} |")
    print("|---" * (len(names) + 1) + "|")
    for kind, functions in kinds.items():
        for function in functions:
            found = {
                n: regrets(measure, n, function, arguments.seeds, arguments.results) for n in names
            }
            cells = " | ".join(cell(name, found) for name in names)
            print(f"| {kind}: {function.__name__} | {cells} |", flush=True)


if __name__ == "__main__":
    compare(__doc__, FUNCTIONS, plain_regret, TRIALS)
