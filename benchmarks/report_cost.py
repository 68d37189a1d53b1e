"""What one report and its decision cost on SQLite, beside Optuna in the same run.

    python benchmarks/report_cost.py

Each tuner first fills a study with trials of up to 10 reports. The timed trials are then added in
alternating rounds, so that a busy spell on the machine touches every row alike. Only the calls
that report and decide are timed: `report` here, `report` and `should_prune` in Optuna.
"""

import argparse
import itertools
import platform
import sqlite3
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from random import Random

import optuna

import forktune as ft

STEPS = 10
ft.silence("steps-misfit")  # Trials end a step short of the horizon on purpose.
PLUGINS = {"scheduler": ft.Pbt(1), "sampler": ft.RandomSampler()}


class Forktune:
    """PBT with a boundary at every step, so that each report is ranked and may fork."""

    def __init__(self, path, size):
        # One step more than is reported: a final report is not judged, and would be cheaper.
        self.study = ft.Study("bench", storage=path, horizon=STEPS + 1, **PLUGINS)
        self.rng = Random(0)
        for _ in range(size):
            self.trial()

    def trial(self):
        trial = self.study.ask()
        level = trial.suggest_float("x", 0, 1)
        costs = []
        for step in trial.steps(STEPS):
            value = level / step + self.rng.random()
            trial.record_checkpoint(f"{trial.number}@{step}")
            began = time.perf_counter()
            stops = trial.report(value, step).stops
            costs.append(time.perf_counter() - began)
            if stops:
                break
        self.study.tell(trial, value if costs else 1.0)
        return costs


class Optuna:
    """Optuna cannot fork, so its decision is that of its successive-halving pruner."""

    def __init__(self, path, size):
        self.study = optuna.create_study(
            storage=f"sqlite:///{path}",
            sampler=optuna.samplers.RandomSampler(seed=0),
            pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=3),
        )
        self.rng = Random(0)
        for _ in range(size):
            self.trial()

    def trial(self):
        trial = self.study.ask()
        level = trial.suggest_float("x", 0, 1)
        costs = []
        for step in range(1, STEPS + 1):
            value = level / step + self.rng.random()
            began = time.perf_counter()
            trial.report(value, step)
            stops = trial.should_prune()
            costs.append(time.perf_counter() - began)
            if stops:
                self.study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                return costs
        self.study.tell(trial, value)
        return costs


class BareSqlite:
    """The floor: one row in one transaction, as durable as forktune's."""

    def __init__(self, path):
        self.connection = sqlite3.connect(path, isolation_level=None)
        self.connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; CREATE TABLE log (body)"
        )

    def trial(self):
        costs = []
        for _ in range(STEPS):
            began = time.perf_counter()
            self.connection.execute("BEGIN IMMEDIATE")
            self.connection.execute("INSERT INTO log VALUES (?)", ("x" * 100,))
            self.connection.execute("COMMIT")
            costs.append(time.perf_counter() - began)
        return costs


def timed_in_a_run(path, size, *, state=None, **options):
    """The same reports from inside `Study.run`, in the second half of a study of `size`."""

    def objective(trial):
        rng, level = Random(trial.number), trial.suggest_float("x", 0, 1)
        costs = []
        if state:
            trial.load_state()
        for step in trial.steps(STEPS):
            if not state:
                trial.record_checkpoint(f"{trial.number}@{step}")
            began = time.perf_counter()
            decision = trial.report(level / step + rng.random(), step, state=state, unwind=False)
            costs.append(time.perf_counter() - began)
            if decision.stops:
                break
        trial.set_attr("costs", costs)
        return 0.0

    study = ft.Study("bench", storage=path, horizon=STEPS + 1, **PLUGINS)
    study.run(objective, trials=size, progress=False, **options)
    trials = study.trials
    return [cost for trial in trials[len(trials) // 2 :] for cost in trial.attrs["costs"]]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--small", type=int, default=200, help="trials in the small studies")
    parser.add_argument("--large", type=int, default=10_000, help="trials in the large study")
    parser.add_argument("--rounds", type=int, default=4, help="small studies of each tuner")
    parser.add_argument("--timed", type=int, default=100, help="trials timed in each round")
    args = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)

    peer, small = f"Optuna, {args.small:,} trials", f"forktune, {args.small:,} trials"
    large = f"forktune, {args.large:,} trials"
    costs = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        paths = (Path(folder, f"{number}.db") for number in itertools.count())
        large_study, bare = Forktune(next(paths), args.large), BareSqlite(next(paths))
        for _ in range(args.rounds):
            filled = max(args.small - args.timed // 2, 0)
            tuners = {
                peer: Optuna(next(paths), filled),
                small: Forktune(next(paths), filled),
                large: large_study,
                "bare SQLite transaction": bare,
            }
            for label, tuner in tuners.items():
                costs[label] += [cost for _ in range(args.timed) for cost in tuner.trial()]
            size = args.small // 2
            costs["forktune, process worker"] += timed_in_a_run(
                next(paths), size, executor="process"
            )
            costs["forktune, saving 1 kB"] += timed_in_a_run(next(paths), size, state=bytes(1000))

    versions = f"Optuna {optuna.__version__}, SQLite {sqlite3.sqlite_version}"
    print(f"Python {platform.python_version()}, {versions}\n")
    print(f"{'':26}{'reports':>8}{'mean µs':>10}{'median µs':>11}{'Optuna / this':>15}")
    mean = {label: statistics.fmean(timed) * 1e6 for label, timed in costs.items()}
    for label, timed in costs.items():
        median, ratio = statistics.median(timed) * 1e6, mean[peer] / mean[label]
        print(f"{label:26}{len(timed):8,}{mean[label]:10,.0f}{median:11,.0f}{ratio:15.1f}")
    print(f"\nOptuna over forktune: {mean[peer] / mean[small]:.1f}")
    print(f"Large study over small: {mean[large] / mean[small]:.2f}")


if __name__ == "__main__":
    main()
