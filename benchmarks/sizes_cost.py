"""What choosing a trial's size and values costs at 500 trials, beside Optuna's TPE.

python benchmarks/sizes_cost.py [PARAMETERS ...]
"""

import random
import statistics
import sys
import time

import optuna

import forktune as ft

SIZES = [{"width": width, "tokens": tokens} for width in (1, 2, 4) for tokens in (1, 2, 4)]
TRIALS, TIMED = 500, 7


def loss(values, width=1):
    return 1 / width + sum((value - 0.6 + 0.03 * width) ** 2 for value in values)


def median_seconds(suggest):
    """In CPU time, after one call that pays for the imports."""
    suggest()
    times = []
    for _ in range(TIMED):
        start = time.process_time()
        suggest()
        times.append(time.process_time() - start)
    return statistics.median(times)


def main():
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for count in map(int, sys.argv[1:] or (2, 6, 12)):
        names, rng = [f"x{index}" for index in range(count)], random.Random(0)
        ours = ft.Study("s", storage=":memory:", sizes=SIZES, target={"width": 32, "tokens": 16})
        theirs = optuna.create_study()
        spaces = dict.fromkeys(names, optuna.distributions.FloatDistribution(0, 1))
        for _ in range(TRIALS):
            params, size = {name: rng.random() for name in names}, rng.choice(SIZES)
            value = loss(params.values(), size["width"]) + rng.gauss(0, 0.01)
            ours.add_trial(params, value, size=size)
            theirs.add_trial(optuna.create_trial(params=params, distributions=spaces, value=value))

        def one_trial(study, names=names):
            trial = study.ask()
            study.tell(trial, loss([trial.suggest_float(name, 0, 1) for name in names]))

        own, peer = (median_seconds(lambda s=study: one_trial(s)) for study in (ours, theirs))
        print(f"{count:2} parameters: {1000 * own:.0f} ms, {own / peer:.1f} times Optuna's TPE")


if __name__ == "__main__":
    main()
