"""Auto's time for a decision as a study grows, and the share of trials that it trains in full.

    python benchmarks/auto_cost.py [--trials 10000]

The task is smooth, and its best trials start slowly. The study is in memory. Times are CPU times:
of a report, and of handing out a trial with its parameters, which is when Auto picks one to resume.
"""

import argparse
import math
import time

import numpy as np

import forktune as ft

HORIZON, TIMED = 27, 200


def train(study, asks, reports):
    began = time.process_time()
    trial = study.ask()
    rate = trial.suggest_float("rate", 0.03, 1, log=True)
    floor = rate / 4 + sum((trial.suggest_float(name, 0, 1) - 0.3) ** 2 for name in "abc")
    asks.append(time.process_time() - began)
    for step in trial.steps():
        trial.record_checkpoint(f"{trial.number}@{step}")
        began = time.process_time()
        decision = trial.report(floor + math.exp(-rate * step), step)
        reports.append(time.process_time() - began)
        if decision.stops:
            return trial.number
    study.tell(trial)
    return trial.number


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=10_000)
    most = parser.parse_args().trials
    study = ft.Study("large", storage=":memory:", horizon=HORIZON, scheduler=ft.Auto(), seed=0)
    print("| Trials | Report, ms: mean, 99th centile | Next trial | Trained in full | Best |")
    started = 0
    for size in sorted({min(size, most) for size in (TIMED, 1000, most)}):
        asks, reports = [], []
        while started < size:
            if started == size - TIMED:
                asks, reports = [], []
            started = max(started, train(study, asks, reports) + 1)
        times = (
            f"{1e3 * np.mean(t):.1f}, {1e3 * np.quantile(t, 0.99):.1f}" for t in (reports, asks)
        )
        full = np.mean([trial.state == "complete" for trial in study.trials])
        print(
            f"| {size:,} | {' | '.join(times)} | {full:.1%} | {study.best.value:.4f} |", flush=True
        )


if __name__ == "__main__":
    main()
