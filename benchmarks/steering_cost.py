"""How discarding, restoring and verifying grow with a study: CPU seconds at two sizes."""

import tempfile
import time
from pathlib import Path

import forktune as ft

SIZES = (1500, 6000)


def objective(trial):
    x = trial.suggest_float("x", 0, 1)
    for step in trial.steps():
        trial.report(x + 1 / step, step)


def seconds(action):
    began = time.process_time()
    action()
    return time.process_time() - began


def measure(size, database):
    settings = {"horizon": 4, "scheduler": ft.AshaPruner(), "sampler": ft.RandomSampler()}
    study = ft.Study("s", storage=database, **settings)
    study.run(objective, trials=size, progress=False)
    # The best half, best first, so that every discard changes the winner.
    half = [trial.number for trial in study.top(size // 2)]
    return {
        "discard half": seconds(lambda: study.discard(half)),
        "verify": seconds(study.verify),
        "restore": seconds(lambda: study.restore(half)),
        "discard one by one": seconds(lambda: [study.discard(number) for number in half]),
        "open": seconds(lambda: ft.load("s", database).best),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        small, large = (measure(size, Path(folder, f"{size}.db")) for size in SIZES)
    for name in small:
        ratio = large[name] / small[name]
        print(f"{name:20} {small[name]:6.2f} s {large[name]:6.2f} s  {ratio:.1f} times")
