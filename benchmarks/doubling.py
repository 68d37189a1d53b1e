"""How well the estimate of what twice the budget would gain holds, once that is spent.

    python benchmarks/doubling.py [--seeds N] [TABLE.npz ...]

Each study runs to 10, 20, 40 and 80 trials of a test function or of a table of learning curves, or
under `Auto` to 5, 10 and 20 full runs of a table. benchmarks/curve_tasks.py describes the tables.
"""

import argparse
import warnings
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median

import numpy as np
from black_box_functions import conditional, rastrigin, rosenbrock
from curve_tasks import Task
from scipy.stats import spearmanr

import forktune as ft
from forktune.diagnostics.advice.prospect import prospect
from forktune.study import driver_of
from forktune.trial.trial import attempt_of

TRIALS, RUNS = (10, 20, 40, 80), (5, 10, 20)


def on_table(task, seed, reports):
    """Return an objective in which a trial trains as the nearest run that no other has taken."""

    def places(params):
        def place(space, value):
            is_choice = isinstance(space, ft.Categorical)
            return space.options.index(value) if is_choice else space.to_unit(value)

        return [place(s, params[n]) if n in params else 0.5 for n, s in task.space.items()]

    points, rows = np.array(list(map(places, task.params))), {}

    def objective(trial):
        suggest = attempt_of(trial).suggest
        drawn = {name: suggest(name, space) for name, space in task.space.items()}
        distances = ((points - places(drawn)) ** 2).sum(axis=1)
        distances[list(rows.values())] += len(task.space)
        curve = task.curve(rows.setdefault(trial.number, distances.argmin()), trial.number, seed)
        if not reports:
            return task.sign * np.fmin.reduce(task.sign * np.array(curve))
        for step in trial.steps():
            trial.record_checkpoint(f"{trial.number}@{step}")
            trial.report(curve[step - 1], step)
        return None

    return objective


def doublings(objective, limits, **settings):
    """Yield each estimate, and the gain that followed it."""
    study, seen = ft.Study("s", storage=":memory:", rehearse=False, **settings), []
    for limit in limits:
        study.run(objective, progress=False, **limit)
        with driver_of(study).reading() as view:
            seen.append((prospect(view), study.best.value))
    for (estimate, before), (_, after) in pairwise(seen):
        yield estimate, abs(after - before)


def studies(tables, seed):
    by_trials = [{"trials": trials} for trials in TRIALS]
    plain = [(each.__name__, each, "minimize") for each in (rosenbrock, rastrigin, conditional)]
    for search, sampler in (("Random search", ft.RandomSampler()), ("TPE", ft.TpeSampler())):
        recorded = [(t.name, on_table(t, seed, reports=False), t.direction) for t in tables]
        for name, objective, direction in plain + recorded:
            settings = {"sampler": sampler, "direction": direction, "seed": seed}
            yield search, name, doublings(objective, by_trials, **settings)
    for task in tables:
        budgets = [{"budget": runs * task.horizon} for runs in RUNS]
        settings = {"scheduler": ft.Auto(), "direction": task.direction, "horizon": task.horizon}
        objective = on_table(task, seed, reports=True)
        yield "Auto", task.name, doublings(objective, budgets, seed=seed, **settings)


def row(search, by_task):
    """Gains of different tasks do not add up, so ratios and correlations are medians over tasks."""
    tasks = [[pair for pair in pairs if pair[0]] for pairs in by_task.values()]
    made = [pair for pairs in tasks for pair in pairs]
    columns = [([e.expected for e, _ in pairs], [gain for _, gain in pairs]) for pairs in tasks]
    ratios = [sum(gains) / sum(expected) for expected, gains in columns if sum(expected)]
    agreement = np.nanmedian([spearmanr(*pair)[0] for pair in columns if len(pair[0]) > 2])
    cells = [
        search,
        f"{len(made)} of {sum(map(len, by_task.values()))}",
        f"{median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})",
        f"{fmean(gain <= e.expected for e, gain in made):.0%}",
        f"{fmean(gain <= e.most for e, gain in made):.0%}",
        f"{agreement:.2f}",
    ]
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    tables, found = list(map(Task, arguments.tables)), defaultdict(lambda: defaultdict(list))
    for seed in range(arguments.seeds):
        for search, task, pairs in studies(tables, seed):
            found[search][task] += pairs
    print("| Search | Estimates | Gain ÷ estimate | Within it | Within the most | Correlation |")
    print("|---" * 6 + "|")
    for search, by_task in found.items():
        print(row(search, by_task))


if __name__ == "__main__":
    main()
