"""Are the chances in Auto's reasons right? Recorded curves tell how each trial would have ended.

    python benchmarks/curve_calibration.py FOLDER [--seeds 20]

At every rung of searches of ten full runs, it notes the reporting trial's chance. That came true
if, with all the trials so far trained in full, this one has the best report, and at a later step.
"""

from collections import defaultdict
from itertools import pairwise

import numpy as np
from curve_tasks import SeededTable
from learning_curves import parse, print_table

import forktune as ft
from forktune.schedulers.auto.forecast import Forecast, Scope

EDGES = (0, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.7, 1)


def forecasts(task, seed):
    """Yield each chance, and whether it came true. A tie comes true in part."""
    noted = []

    class Noting(ft.Auto):
        def on_report(self, study, trial, step, values):
            if self.judges(study, trial, step):
                forecast = Forecast.of(study, self.constants, Scope())
                if trial.number in forecast.rungs:
                    [outlook] = forecast.outlooks([trial.number])
                    noted.append((outlook.chance_of_gain, trial.number, step, len(study.trials)))
            return super().on_report(study, trial, step, values)

    options = {"sampler": ft.samplers.AutoSampler(), "seed": seed, "budget": 10 * task.horizon}
    runs = ft.simulate(SeededTable(task, seed), Noting(), **options).runs
    curves = task.sign * np.array([task.curve(runs[n], n, seed) for n in range(len(runs))])
    curves = np.nan_to_num(curves, nan=np.inf)
    ends = curves.min(axis=1)
    for chance, trial, step, started in noted:
        winners = ends[:started] == ends[:started].min()
        yield chance, winners[trial] * (ends[trial] < curves[trial, :step].min()) / winners.sum()


def cell(pairs, low, high):
    chances, outcomes = np.transpose(pairs)
    inside = (low <= chances) & (chances < high)
    if not inside.any():
        return ""
    return f"{chances[inside].mean():.1%} / {outcomes[inside].mean():.1%} ({inside.sum():,})"


def main():
    _, tasks, seeds = parse(__doc__, [])
    found = defaultdict(list)
    for task in tasks:
        found[task.family] += [pair for seed in seeds for pair in forecasts(task, seed)]
    found = {"All": [pair for pairs in found.values() for pair in pairs], **found}
    print_table(
        ["Forecast / came true (count)", *found],
        [
            [f"{low:.1%} to {high:.1%}", *(cell(pairs, low, high) for pairs in found.values())]
            for low, high in pairwise(EDGES)
        ],
    )


if __name__ == "__main__":
    main()
