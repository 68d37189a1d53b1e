"""Population methods against random search and ASHA, on real training at equal steps.

    python benchmarks/populations.py

Every method gets the steps of ten full runs. The digits winner is scored by its loss on held-out
images. The CartPole winner, tuned on a fan of three seeds, is scored by training its schedule again
on five fresh ones. A tuner seed gives every method the same first configurations and training
seeds, so the differences from random search are paired.
"""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"
sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))

import cartpole_fan
import numpy as np
import scipy.stats

import forktune as ft
from forktune.cli.demo import digit_splits
from forktune.cli.demo_model import DigitsObjective

POPULATION = 10
HORIZON = 40
INTERVAL = 5
METHODS = {
    "random search": ft.NopScheduler(),
    "AshaPruner": ft.AshaPruner(),
    "Pbt": ft.Pbt(INTERVAL),
    "Pbt, replace=False": ft.Pbt(INTERVAL, replace=False),
    "Pbt, sync": ft.Pbt(INTERVAL, sync=True),
    "Pb2, sync": ft.Pb2(INTERVAL, sync=True),
}


def search(objective, method, seed, direction, replicates):
    scheduler = METHODS[method]
    study = ft.Study(
        "bench",
        storage=":memory:",
        sampler=ft.RandomSampler(),
        direction=direction,
        horizon=HORIZON,
        seed=seed,
        replicates=replicates,
        scheduler=scheduler,
    )
    trials = POPULATION if scheduler.needs_trials() else None
    study.run(objective, trials=trials, budget=POPULATION * HORIZON * replicates, progress=False)
    return study


def digits(method, seed):
    train, validation, held_out = digit_splits()
    study = search(DigitsObjective(train, validation), method, seed, "minimize", 1)
    return study.load_state().evaluate(held_out)[0], study.best.value


def cartpole(method, seed):
    study = search(cartpole_fan.train, method, seed, "maximize", 3)
    return study.validate(cartpole_fan.train, seeds=5).mean, study.best.value


def whole_curve(trial):
    """The example's objective, but scored on the mean of its curve so far, which has no ceiling."""
    lr = trial.suggest_float("lr", 0.01, 1000, log=True)
    lookahead = trial.suggest_float("lookahead", 2, 200, log=True)
    agent, total = trial.load_state(init=lambda: (cartpole_fan.Agent(trial.seed), 0.0))
    for update in trial.steps():
        agent.update(lr, discount=1 - 1 / lookahead)
        total += agent.score()
        trial.report(total / update, update, state=(agent, total))


def cartpole_by_curve(method, seed):
    study = search(whole_curve, method, seed, "maximize", 3)
    return study.validate(cartpole_fan.train, seeds=5).mean, study.best.value


TASKS = {
    "digits": (digits, "held-out loss, less is better"),
    "cartpole": (cartpole, "steps for each fall on fresh seeds, more is better"),
    "cartpole-by-curve": (cartpole_by_curve, "the same score, tuned on the mean of the curve"),
}


def with_interval(values, sign=""):
    margin = scipy.stats.t.ppf(0.975, len(values) - 1) * scipy.stats.sem(values)
    return f"{np.mean(values):{sign}.3g} ± {margin:.3g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", nargs="+", choices=list(TASKS), default=list(TASKS))
    parser.add_argument("--methods", nargs="+", choices=list(METHODS), default=list(METHODS))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()

    seeds = range(args.first_seed, args.first_seed + args.seeds)
    with ProcessPoolExecutor() as pool:
        for name in args.tasks:
            task, meaning = TASKS[name]
            print(f"\n{name}: {meaning}; means with 95% intervals")
            print(f"{'':26}{'score':>18}{'less random search':>22}{'in tuning':>12}")
            baseline = None
            for method in dict.fromkeys(["random search", *args.methods]):
                scores, tuned = np.array(list(pool.map(task, [method] * len(seeds), seeds))).T
                versus = "" if baseline is None else with_interval(scores - baseline, "+")
                baseline = scores if baseline is None else baseline
                row = f"{method:26}{with_interval(scores):>18}{versus:>22}{tuned.mean():12.3g}"
                print(row, flush=True)


if __name__ == "__main__":
    main()
