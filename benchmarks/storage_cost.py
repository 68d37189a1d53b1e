"""A report and its ASHA decision on each storage, beside Optuna in the same run.

    python benchmarks/storage_cost.py

Trials report up to 100 steps, and stop when they are pruned. Only the calls that report and decide
are timed: by the wall clock on a database, and in CPU time in memory. The tuners take turns, so
that a busy spell touches both alike. PostgreSQL is a server of its own on loopback, with its
default of syncing each commit. With TMPDIR=/dev/shm a sync costs nothing.
"""

import argparse
import statistics
import tempfile
import time
from random import Random

import optuna
from peers import services, times_less

import forktune as ft

STEPS = 100
TURN = 10


def loss(rng, level, step):
    return level + 1 / step + rng.random() / 10


class Forktune:
    def __init__(self, storage, clock=time.perf_counter):
        self.clock = clock
        plugins = {"scheduler": ft.AshaPruner(1, 3), "sampler": ft.RandomSampler()}
        self.study, self.rng = ft.Study("bench", storage=storage, **plugins), Random(0)

    def trial(self):
        trial, level = self.study.ask(), self.rng.random()
        trial.suggest_float("x", 0, 1)
        for step in range(1, STEPS + 1):
            value, began = loss(self.rng, level, step), self.clock()
            stops = trial.report(value, step).stops
            yield self.clock() - began
            if stops:
                return
        self.study.tell(trial)


class Optuna:
    def __init__(self, storage, clock=time.perf_counter):
        self.clock = clock
        self.rng = Random(0)
        self.study = optuna.create_study(
            storage=storage,
            sampler=optuna.samplers.RandomSampler(seed=0),
            pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=3),
        )

    def trial(self):
        trial, level = self.study.ask(), self.rng.random()
        trial.suggest_float("x", 0, 1)
        for step in range(1, STEPS + 1):
            value, began = loss(self.rng, level, step), self.clock()
            trial.report(value, step)
            stops = trial.should_prune()
            yield self.clock() - began
            if stops:
                self.study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                return
        self.study.tell(trial, value)


def compare(label, tuners, filled, timed):
    costs = [[], []]
    for tuner in tuners:
        for _ in range(filled):
            list(tuner.trial())
    for _ in range(timed // TURN):
        for tuner, own in zip(tuners, costs, strict=True):
            own += [cost * 1e6 for _ in range(TURN) for cost in tuner.trial()]
    print(f"{label}, trials {filled:,} to {filled + timed:,}, {len(costs[1]):,} reports")
    for name, average in (("mean", statistics.fmean), ("median", statistics.median)):
        theirs, ours = map(average, costs)
        times = f"Optuna {theirs:7,.0f} µs, forktune {ours:5,.0f} µs"
        print(f"  {name:6} {times}: {times_less(theirs, ours)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--storages", nargs="+", default=["sqlite", "postgres", "memory"])
    parser.add_argument("--timed", type=int, default=300, help="trials timed on a database")
    args = parser.parse_args()
    if "sqlite" in args.storages:
        with tempfile.TemporaryDirectory() as folder:
            tuners = Optuna(f"sqlite:///{folder}/optuna.db"), Forktune(f"{folder}/forktune.db")
            compare("SQLite", tuners, 50, args.timed)
    if "postgres" in args.storages:
        with services.Postgres(durable=True) as server:
            peer = Optuna(server.url().replace("postgresql", "postgresql+psycopg"))
            compare("PostgreSQL", (peer, Forktune(server.url())), 50, args.timed)
    if "memory" in args.storages:
        tuners = Optuna(None, time.thread_time), Forktune(":memory:", time.thread_time)
        compare("Memory", tuners, 10_000, 1000)


if __name__ == "__main__":
    main()
