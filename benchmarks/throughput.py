"""The most reports a second that one study takes, from trials that do nothing else.

    python benchmarks/throughput.py

Trials report 100 times under `AshaPruner(10)`. Drivers, workers and servers share this machine.
"""

import multiprocessing
import tempfile
import time
from collections import Counter

from peers import services

import forktune as ft

SECONDS = 8


def objective(trial):
    level = trial.suggest_float("x", 0, 1)
    for step in trial.steps():
        trial.report(level + 1 / step, step)


def drive(name, storage, gate, results, options):
    plugins = {"scheduler": ft.AshaPruner(10), "sampler": ft.RandomSampler()}
    study, moments = ft.Study(name, storage=storage, horizon=100, **plugins), []

    def listener(event):
        if event.kind == "reported":
            moments.append(time.time())

    gate.wait()
    study.run(objective, timeout=SECONDS, listeners=[listener], progress=False, **options)
    results.put(moments)


def show(label, each):
    """Over the second half, by when every worker has started."""
    end = max(moment for moments in each for moment in moments)
    counts = Counter(i for i, own in enumerate(each) for at in own if at > end - SECONDS / 2)
    fewest = min(counts[index] for index in range(len(each))) * len(each) / counts.total()
    rate = counts.total() / (SECONDS / 2)
    print(f"{label:36}{rate:7,.0f} a second; the slowest driver had {fewest:.0%} of an even share")


def measure(label, storage, drivers, **options):
    context = multiprocessing.get_context("fork")
    gate, results = context.Barrier(drivers), context.Queue()
    arguments = (label, storage, gate, results, {"executor": "inline"} | options)
    processes = [context.Process(target=drive, args=arguments) for _ in range(drivers)]
    for process in processes:
        process.start()
    show(label, [results.get() for _ in processes])
    for process in processes:
        process.join()


def main():
    with tempfile.TemporaryDirectory() as folder, services.Postgres(durable=True) as server:
        sqlite = f"{folder}/forktune.db"
        measure("SQLite, inline", sqlite, 1)
        measure("SQLite, 4 process workers", sqlite, 1, executor="process", workers=4)
        for drivers in (1, 4, 32):
            measure(f"PostgreSQL, {drivers} driver(s)", server.url(), drivers)
        with services.ray_cluster(num_cpus=2):
            results, label = multiprocessing.Queue(), "SQLite, 2 Ray actors"
            options = {"executor": "ray", "workers": 2}
            drive(label, sqlite, multiprocessing.Barrier(1), results, options)
            show(label, [results.get()])
        with services.dask_cluster() as client:
            results, label = multiprocessing.Queue(), "SQLite, 2 Dask workers"
            options = {"executor": client, "workers": 2}
            drive(label, sqlite, multiprocessing.Barrier(1), results, options)
            show(label, [results.get()])


if __name__ == "__main__":
    main()
