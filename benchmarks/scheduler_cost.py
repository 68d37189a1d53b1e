"""Each scheduler's cost for a report, in a small study and in a large one.

    python benchmarks/scheduler_cost.py [NAME ...]

Studies are in memory, so that storage hides nothing. Each round adds the same number of trials to
a new small study and to the one large study. The first figures are the mean time in `trial.report`.
The last is the same ratio for all the time of `Study.run`, so handing out and resuming trials too;
it also rises when a large study prunes sooner, and has fewer reports to a trial.
"""

import argparse
import gc
import time
import timeit
from random import Random

import numpy as np
import scipy.stats

import forktune as ft
from forktune.schedulers import wilcoxon_signed_rank

HORIZON = 12
SCHEDULERS = {
    "NopScheduler": ft.NopScheduler(),
    "MedianPruner": ft.MedianPruner(),
    "MedianPruner, std": ft.MedianPruner(dispersion="std"),
    "MedianPruner, mad": ft.MedianPruner(dispersion="mad"),
    "AshaPruner": ft.AshaPruner(),
    "HyperbandPruner": ft.HyperbandPruner(),
    "PromotionAsha": ft.PromotionAsha(),
    "Pasha": ft.Pasha(),
    "Patient, median": ft.Patient(ft.MedianPruner(), 2, min_delta=0.02),
    "WilcoxonPruner": ft.WilcoxonPruner(),
    "FreezeThaw": ft.FreezeThaw(),
    "Pbt": ft.Pbt(3),
    "Pbt, sync": ft.Pbt(3, sync=True),
    "Pb2": ft.Pb2(6),
    "AshaPruner, pareto": ft.AshaPruner(pareto=True),
    "PromotionAsha, pareto": ft.PromotionAsha(pareto=True),
}


class Search:
    def __init__(self, scheduler, seed):
        self.objectives = 2 if getattr(scheduler, "pareto", False) else 1
        self.study = ft.Study(
            "bench",
            storage=":memory:",
            direction=["minimize"] * self.objectives,
            horizon=HORIZON,
            scheduler=scheduler,
            sampler=ft.RandomSampler(),
            seed=seed,
        )
        self.rng, self.trials, self.reports, self.seconds = Random(seed), 0, 0, 0.0

    def objective(self, trial):
        floors = [trial.suggest_float(f"floor {n}", 0, 1) for n in range(self.objectives)]
        for step in trial.steps():
            trial.record_checkpoint(f"{trial.number}@{step}")
            values = [floor + 1 / step + self.rng.gauss(0, 0.02) for floor in floors]
            began = time.perf_counter()
            decision = trial.report(values, step, unwind=False)
            self.seconds += time.perf_counter() - began
            self.reports += 1
            if decision.stops:
                return

    def grow(self, trials):
        """The seconds in reports, the seconds in all, and the reports that were made."""
        self.trials += trials
        began, self.reports, self.seconds = time.perf_counter(), 0, 0.0
        self.study.run(self.objective, trials=self.trials, progress=False)
        return self.seconds, time.perf_counter() - began, self.reports


def costs(scheduler, args):
    large = Search(scheduler, 0)
    large.grow(args.large - args.rounds * args.timed // 2)
    small_rounds, large_rounds = [], []
    for seed in range(args.rounds):
        small = Search(scheduler, seed)
        small.grow(args.small - args.timed // 2)
        gc.collect()  # Or the small study might pay for collecting the large one.
        small_rounds.append(small.grow(args.timed))
        large_rounds.append(large.grow(args.timed))
    totals = np.sum([small_rounds, large_rounds], axis=1)
    return totals[:, :2] / totals[:, 2:] * 1e6


def signed_rank_costs():
    """Why the test is not SciPy's: 13 differences with ties, each call on new ranks."""
    rng = Random(0)
    samples = [[rng.choice([-3, -2, -1, 1, 2, 3, 4]) for _ in range(13)] for _ in range(5)]
    ours = timeit.timeit(lambda: [wilcoxon_signed_rank(sample) for sample in samples], number=1)
    theirs = timeit.timeit(
        lambda: [scipy.stats.wilcoxon(sample, alternative="greater") for sample in samples],
        number=1,
    )
    return ours / len(samples) * 1e3, theirs / len(samples) * 1e3


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(SCHEDULERS))
    parser.add_argument("--small", type=int, default=200)
    parser.add_argument("--large", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--timed", type=int, default=100, help="trials added in each round")
    args = parser.parse_args()

    print(f"{'µs a report':24}{args.small:>8,}{args.large:>8,}   ratio (target: 2)   whole run")
    for name in args.names:
        small, large = costs(SCHEDULERS[name], args)
        ratios = "{:8.2f}{:24.2f}".format(*large / small)
        print(f"{name:24}{small[0]:8,.0f}{large[0]:8,.0f}{ratios}", flush=True)
    ours, theirs = signed_rank_costs()
    print(f"\nSigned-rank test, 13 pairs with ties: {ours:.2f} ms; SciPy's {theirs:,.0f} ms")


if __name__ == "__main__":
    main()
