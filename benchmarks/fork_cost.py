"""The CPU time that `Auto(fork=True)` spends on deciding its forks, as a study grows.

    python benchmarks/fork_cost.py [TRIALS]

The objective costs nothing, and saves a checkpoint. Forks pay on it, so later trials finish by a
ramp, and the experiments pile up.
"""

import sys
import time
from collections import Counter
from functools import wraps

import forktune as ft
from forktune.schedulers.auto.forks import ForkPlan

HORIZON, PARTS = 16, 6
seconds = Counter()


def timed(method):
    @wraps(method)
    def call(*arguments):
        start = time.thread_time()
        try:
            return method(*arguments)
        finally:
            seconds[method.__name__] += time.thread_time() - start

    return call


def descend(trial):
    rate, floor = trial.suggest_float("rate", 1e-3, 0.9, log=True), trial.suggest_float("x", 0, 1)
    loss, floor = trial.load_state(init=lambda: (2.0, floor))
    for step in trial.steps():
        loss += rate * (floor + 0.3 * rate - loss)
        trial.report(loss, step, state=(loss, floor))


def main(trials="6000"):
    asked = ("next_fork", "on_report", "finish_by_ramp", "needs_a_complete_trial", "may_donate")
    for name in ("__init__", *asked):
        setattr(ForkPlan, name, timed(getattr(ForkPlan, name)))
    settings = {"scheduler": ft.Auto(fork=True), "sampler": ft.RandomSampler(), "rehearse": False}
    study = ft.Study("s", storage=":memory:", horizon=HORIZON, seed=0, **settings)
    print("| Trials | Forks | µs a trial on forks | Of the run's time | In `may_donate` |")
    print("|---" * 5 + "|")
    budget, done = 0, 0
    while done < int(trials):
        seconds.clear()
        budget, start = budget + 3 * int(trials) // PARTS, time.process_time()
        summary = study.run(descend, budget=budget, progress=False)
        whole, spent = time.process_time() - start, sum(seconds.values())
        added, done = sum(summary.states.values()) - done, sum(summary.states.values())
        shares = f"{spent / whole:.0%} | {seconds['may_donate'] / whole:.0%}"
        print(f"| {done} | {summary.forks} | {1e6 * spent / added:.0f} | {shares} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
