"""What `score="best"` adds to a step on SQLite, when every report is the best so far.

    python benchmarks/best_score_cost.py [ROUNDS]

The baseline is the same trial, which passes its state only at its last report. Both are timed in
alternating rounds, and the medians are shown. A step sleeps, and the time that it really slept is
replaced by the time that it asked for.

A "save" is what a script would do with no tuner: pickle the same state to a new file, and sync it.
"Unsynced" leaves out the sync.
"""

import os
import pickle
import statistics
import sys
import tempfile
import time
from pathlib import Path
from random import Random

import forktune as ft

# The seconds in a step, the bytes in a state, and the steps in a trial.
CASES = [
    (0.001, 10**3, 3000),
    (0.1, 10**3, 20),
    (0.1, 10**6, 20),
    (0.001, 10**8, 6),
    (0.1, 10**8, 6),
    (6.0, 10**8, 4),
]


def new_state(size):
    return {"weights": Random(0).randbytes(size)}


def seconds_a_step(step_seconds, size, steps, *, saves_each):
    began = slept = 0.0

    def objective(trial):
        nonlocal began, slept
        state = new_state(size)
        began = time.perf_counter()
        for step in trial.steps():
            before = time.perf_counter()
            time.sleep(step_seconds)
            slept += time.perf_counter() - before
            trial.report(-step, step, state=state if saves_each or step == steps else None)

    with (
        tempfile.TemporaryDirectory() as folder,
        ft.Study("bench", storage=Path(folder, "bench.db"), horizon=steps, score="best") as study,
    ):
        study.run(objective, trials=1, executor="inline", progress=False)
        seconds = time.perf_counter() - began
        assert len(study.load_state()["weights"]) == size
    return (seconds - slept) / steps + step_seconds


def seconds_a_save(state, *, sync):
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        with Path(folder, "state.pkl").open("wb") as file:
            pickle.dump(state, file)
            file.flush()
            if sync:
                os.fsync(file)
        return time.perf_counter() - began


def measure(step_seconds, size, steps):
    state = new_state(size)
    return (
        seconds_a_save(state, sync=True),
        seconds_a_save(state, sync=False),
        seconds_a_step(step_seconds, size, steps, saves_each=False),
        seconds_a_step(step_seconds, size, steps, saves_each=True),
    )


def main(rounds="5", *cases):
    seconds_a_step(0, 1, 2, saves_each=True)  # For the imports.
    print("| Step | State | Save | Unsynced | A step, saving once | Saving each | Added |")
    print("|---" * 7 + "|")
    for step_seconds, size, steps in [CASES[int(case)] for case in cases] or CASES:
        rows = [measure(step_seconds, size, steps) for _ in range(int(rounds))]
        *_, once, each = medians = list(map(statistics.median, zip(*rows, strict=True)))
        shown = f"{size // 10**6} MB" if size >= 10**6 else f"{size // 1000} kB"
        cells = [f"{step_seconds * 1000:g} ms", shown, *(f"{s * 1000:,.2f} ms" for s in medians)]
        print("|", " | ".join(cells), f"| {each / once - 1:.0%} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
