"""What one report and its decision cost on SQLite, beside Optuna in the same run.

    python benchmarks/report_cost.py

Each tuner first fills a study with trials of 10 reports. Then the timed trials are added in
alternating rounds, so that a busy moment on the machine touches every row alike. Only the calls
that report and decide are timed: `report` here, `report` and `should_prune` in Optuna.
"""

import argparse
import platform
import sqlite3
import statistics
import tempfile
import time
from pathlib import Path
from random import Random

import optuna

import forktune as ft

STEPS = 10


class Forktune:
    """PBT with a boundary at every step, so that each report is ranked and may fork."""

    def __init__(self, path, size):
        # One step more than is reported: a final report is not judged, and would be cheaper.
        self.study = ft.Study("bench", storage=path, horizon=STEPS + 1, scheduler=ft.Pbt(1))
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


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--small", type=int, default=200, help="trials in the small studies")
    parser.add_argument("--large", type=int, default=10_000, help="trials in the large study")
    parser.add_argument("--repeats", type=int, default=5, help="small studies of each tuner")
    parser.add_argument("--timed", type=int, default=40, help="trials timed in each")
    args = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)

    peer, small = f"Optuna, {args.small:,} trials", f"forktune, {args.small:,} trials"
    large, floor = f"forktune, {args.large:,} trials", "bare SQLite transaction"
    costs = {peer: [], small: [], large: [], floor: []}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tuners = {
            large: Forktune(folder / "large.db", args.large),
            floor: BareSqlite(folder / "bare.db"),
        }
        for repeat in range(args.repeats):
            tuners[peer] = Optuna(folder / f"optuna-{repeat}.db", args.small)
            tuners[small] = Forktune(folder / f"small-{repeat}.db", args.small)
            for label, tuner in tuners.items():
                for _ in range(args.timed):
                    costs[label] += tuner.trial()

    versions = f"Optuna {optuna.__version__}, SQLite {sqlite3.sqlite_version}"
    print(f"Python {platform.python_version()}, {versions}\n")
    print(f"{'':26}{'reports':>8}{'mean µs':>10}{'median µs':>11}")
    mean = {label: statistics.fmean(timed) * 1e6 for label, timed in costs.items()}
    for label, timed in costs.items():
        print(
            f"{label:26}{len(timed):8,}{mean[label]:10,.0f}{statistics.median(timed) * 1e6:11,.0f}"
        )
    print(f"\nOptuna over forktune, by means: {mean[peer] / mean[small]:.1f} (target: 30 or more)")
    print(f"Large over small, by means: {mean[large] / mean[small]:.2f} (target: 2 or less)")


if __name__ == "__main__":
    main()
