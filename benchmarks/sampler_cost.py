"""The CPU time of choosing a trial, beside Optuna's, and of Auto in a small and a large study.

python benchmarks/sampler_cost.py
"""

import time
from random import Random

import optuna

import forktune as ft

ROUNDS, TIMED, HORIZON = 5, 10, 50


def floor(trial):
    """Ten parameters: seven real, two whole and a choice."""
    loss = sum((trial.suggest_float(f"x{n}", 0, 1) - 0.3) ** 2 for n in range(7))
    loss += trial.suggest_int("depth", 1, 12) / 50 + trial.suggest_int("width", 8, 512) / 2000
    return loss + 0.1 * (trial.suggest_categorical("kind", ["a", "b", "c"]) != "b")


def learn(trial):
    loss, rng = floor(trial), Random(f"{trial.number} {trial.start_step}")
    for step in trial.steps():
        trial.record_checkpoint(f"{trial.number}@{step}")
        trial.report(loss + 1 / step + rng.gauss(0, 0.02), step)


def milliseconds(grow):
    began = time.process_time()
    grow()
    return 1000 * (time.process_time() - began) / TIMED


class Ours:
    """Grown at random to just under `trials`, where the sampler takes over."""

    def __init__(self, trials, objective, sampler, **settings):
        self.objective, self.trials = objective, trials - ROUNDS * TIMED // 2
        late = type(sampler)(startup_trials=self.trials - 2 * TIMED)
        self.study = ft.Study("cost", storage=":memory:", sampler=late, **settings)
        self.study.run(objective, trials=self.trials, progress=False)

    def __call__(self):
        self.trials += TIMED
        self.study.run(self.objective, trials=self.trials, progress=False)


def optuna_tpe(trials):
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    trials -= ROUNDS * TIMED // 2
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    study.optimize(floor, n_trials=trials)
    study.sampler = optuna.samplers.TPESampler(seed=0)
    return lambda: study.optimize(floor, n_trials=TIMED)


def compare(first, second):
    rounds = [(milliseconds(first), milliseconds(second)) for _ in range(ROUNDS)]
    return [sum(column) / ROUNDS for column in zip(*rounds, strict=True)]


def from_the_start(objective, trials):
    study = ft.Study("cost", storage=":memory:", scheduler=ft.Auto(), horizon=HORIZON)
    began = time.process_time()
    study.run(objective, trials=trials, progress=False)
    return 1000 * (time.process_time() - began) / trials


def main():
    ours, theirs = compare(Ours(1000, floor, ft.TpeSampler()), optuna_tpe(1000))
    print(f"TPE at 1,000 trials: {ours:.1f} ms a trial; Optuna {theirs:.1f}; {theirs / ours:.1f}x")
    auto = ft.Auto()
    for name, objective in (("with curves", learn), ("without", floor)):
        studies = (
            Ours(trials, objective, auto.default_sampler(), scheduler=auto, horizon=HORIZON)
            for trials in (200, 10_000)
        )
        small, large = compare(*studies)
        print(f"Auto, {name}: {small:.1f} ms a trial at 200 trials, and {large:.1f} at 10,000")
        print(f"Auto, {name}: {from_the_start(objective, 200):.1f} ms a trial over the first 200")


if __name__ == "__main__":
    main()
