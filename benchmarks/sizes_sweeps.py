"""Forecast a language model's best rate and batch size from public sweeps of smaller ones.

    python benchmarks/sizes_sweeps.py FOLDER [--budget 1] [--seeds 10] [--storage FILE] [TUNER ...]

Each JSON file in FOLDER has `cells`, the last of which is the target. A cell has its `size`, its
`cost` in target runs, and `runs` of [rate, batch, loss]. A trial gets the loss of the nearest run,
and outside the sweep 1% more for each squared factor of e. A guess is scored in percent over the
target's best. With --storage, studies that have run are only extrapolated again.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from scipy import stats

import forktune as ft

RANGES = {"lr": (1e-4, 5e-2), "batch": (2.0**14, 2.0**23)}


def loss_at(cell, params):
    runs = np.array(cell["runs"])
    apart = np.abs(np.log(runs[:, :2]) - np.log([params[name] for name in RANGES]))
    nearest = np.linalg.norm(apart, axis=1).argmin()
    outside = np.maximum(apart[nearest] - np.log(2) / 2, 0)
    return float(runs[nearest, 2] * (1 + outside @ outside / 100))


def middle_of_the_best(runs):
    """Return the geometric mean of the values within a quarter of a percent of the best."""
    runs = np.array(runs)
    near = runs[runs[:, 2] <= runs[:, 2].min() * 1.0025, :2]
    return dict(zip(RANGES, np.exp(np.log(near).mean(axis=0)), strict=True))


def suggest(trial):
    return {name: trial.suggest_float(name, *ends, log=True) for name, ends in RANGES.items()}


def forecast(task, options, seed):
    *cells, target = task["cells"]
    sizes = [cell["size"] for cell in cells]

    def objective(trial):
        cell = cells[sizes.index(trial.size)]
        trial.report(loss_at(cell, suggest(trial)), 1, cost=cell["cost"])

    name = f"{task['name']} {options.budget:g} {seed}"
    settings = {"horizon": 1, "seed": seed, "sizes": sizes, "target": target["size"]}
    with ft.Study(name, storage=options.storage, **settings) as study:
        study.run(objective, max_cost=options.budget, progress=False)
        found = study.extrapolate()
    return found.params, found


def optuna_copy(task, options, seed):
    """Tune the dearest size that allows 25 trials, for at most 100, and copy its best."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    cells = task["cells"][:-1]
    cell = [cells[0], *(cell for cell in cells if 25 * cell["cost"] <= options.budget)][-1]
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    trials = min(int(options.budget / cell["cost"]), 100)
    study.optimize(lambda trial: loss_at(cell, suggest(trial)), n_trials=trials)
    return middle_of_the_best([[*each.params.values(), each.value] for each in study.trials]), None


TUNERS = {"forktune": forecast, "optuna-copy": optuna_copy}


def measure(tuner, task, options):
    """Return the scores, whether each interval held, the intervals' spans, and the same of loss."""
    target = task["cells"][-1]
    least, best = min(run[2] for run in target["runs"]), middle_of_the_best(target["runs"])
    scores, held, spans, loss_held = [], [], [], []
    for seed in range(options.seeds):
        params, found = tuner(task, options, seed)
        scores.append(100 * (loss_at(target, params) / least - 1))
        for name, (low, high) in found.intervals.items() if found else ():
            held.append(low <= best[name] <= high)
            spans.append(high / low)
            loss_held.append(found.value_interval[0] <= least <= found.value_interval[1])
    return scores, held, spans, loss_held


def show(label, scores, held, spans, loss_held):
    error = stats.t.ppf(0.975, len(scores) - 1) * stats.sem(scores)
    line = f"{label:38} {np.mean(scores):.2f}% ± {error:.2f}"
    if len(held):
        line += f"  held {np.mean(held):.0%}, spanning {np.median(spans):.1f} times"
        line += f"; the loss's held {np.mean(loss_held):.0%}"
    print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tuners", nargs="*", default=list(TUNERS))
    parser.add_argument("--budget", type=float, default=1.0)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--storage", default=":memory:")
    options = parser.parse_intermixed_args()
    tasks = [json.loads(path.read_text()) for path in sorted(options.folder.glob("*.json"))]
    for name in options.tuners:
        results = []
        for task in tasks:
            results.append(measure(TUNERS[name], task, options))
            show(f"{name} {task['name']}", *results[-1])
        show(f"{name} all", *map(np.concatenate, zip(*results, strict=True)))


if __name__ == "__main__":
    main()
