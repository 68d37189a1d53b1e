"""Opening a large SQLite study, and importing, beside Optuna; and growth to 100,000 trials.

    python benchmarks/large_study.py

Each figure is the median of fresh processes, which take turns. Times are CPU seconds, and leave out
`import` unless they say otherwise. Memory is the peak of the whole process.
"""

import argparse
import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from peers import fill_optuna, times_less

import forktune as ft

NAMES = ("a", "b", "c")

# Not ru_maxrss, which a process inherits from the one that started it.
MEASURE = """
import time
began = time.process_time()
import {module}
{module}{first_use}
imported = time.process_time()
{work}
ended = time.process_time()
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print([imported - began, ended - imported, int(peak.split()[1]) / 1024])
"""
FILL = """
def objective(trial):
    level = sum(trial.suggest_float(name, 0, 1) for name in {names})
    for step in trial.steps():
        trial.report(level + 1 / step, step)

sampler = forktune.RandomSampler()
study = forktune.Study("bench", storage="{path}", horizon={reports}, sampler=sampler)
study.run(objective, trials={trials}, progress=False)
"""
OURS = 'forktune.load("bench", "{}")'
THEIRS = 'optuna.load_study(study_name="bench", storage="sqlite:///optuna.db")'


def measure(work, module=None, first_use=".Study"):
    module = module or ("optuna" if "optuna." in work else "forktune")
    source = MEASURE.format(module=module, first_use=first_use, work=work)
    return json.loads(subprocess.check_output([sys.executable, "-c", source]))


def medians(works, rounds):
    """For each: the seconds of its import, the seconds of its work, and its megabytes."""
    results = [[measure(work) for work in works] for _ in range(rounds)]
    by_work = zip(*results, strict=True)
    return [[statistics.median(each) for each in zip(*own, strict=True)] for own in by_work]


def fill(path, trials, reports):
    return measure(FILL.format(names=NAMES, path=path, trials=trials, reports=reports))


def show(label, theirs, ours, unit):
    figures = f"Optuna {theirs:9,.3f} {unit:2}, forktune {ours:7,.3f} {unit:2}"
    print(f"{label:28}{figures}: {times_less(theirs, ours)}", flush=True)


def beside_optuna(trials, rounds):
    fill_optuna("optuna.db", trials, 100, NAMES)
    fill("forktune.db", trials, 100)
    ours = OURS.format("forktune.db")
    check = f"assert sum(len(trial.{{}}) for trial in {{}}) == {trials * 100}"
    # Without Optuna's default deep copy, which would only add to its time.
    loads = [
        check.format("intermediate_values", f"{THEIRS}.get_trials(deepcopy=False)"),
        check.format("reports", f"{ours}.trials"),
    ]
    (_, peer_time, peer_memory), (_, time, memory) = medians(loads, min(rounds, 3))
    show("Open and load", peer_time, time, "s")
    show("  its memory", peer_memory, memory, "MB")
    peer, own = medians([f"{THEIRS}.best_trial", f"{ours}.best"], rounds)
    show("Open and read the best", peer[1], own[1], "s")
    show("  with import", sum(peer[:2]), sum(own[:2]), "s")
    show("import, and find Study", peer[0], own[0], "s")
    bare = [
        [measure("", module, "")[0] for module in ("optuna", "forktune")] for _ in range(rounds)
    ]
    show("import alone", *map(statistics.median, zip(*bare, strict=True)), "s")


def growth(trials, rounds):
    paths = {f"{size}.db": size for size in (trials, 10 * trials)}
    rows = {"Run": [fill(path, size, 10) for path, size in paths.items()]}
    for label, part in (("Open and load", "trials"), ("Open and read the best", "best")):
        rows[label] = medians([f"{OURS.format(path)}.{part}" for path in paths], min(rounds, 3))
    print(f"\nFrom {trials:,} to {10 * trials:,} trials of 10 reports")
    for label, ((_, time, memory), (_, more_time, more_memory)) in rows.items():
        print(
            f"{label:28}{time:6.2f} to {more_time:6.2f} s ({more_time / time:4.1f} times), "
            f"{memory:4.0f} to {more_memory:5.0f} MB ({more_memory / memory:.1f} times)"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", choices=["beside_optuna", "growth"])
    args = parser.parse_args()
    # pip does this for an ordinary install, as it has for Optuna, but not for an editable one.
    compileall.compile_dir(Path(ft.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for part in (beside_optuna, growth):
            if args.only in (None, part.__name__):
                part(args.trials, args.rounds)


if __name__ == "__main__":
    main()
