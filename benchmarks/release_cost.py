"""What a report and its decision cost, beside an earlier commit in the same run.

    python benchmarks/release_cost.py COMMIT

The two take turns, each in fresh processes, and the least CPU time of each counts.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from random import Random

ROOT = Path(__file__).parents[1]
ROUNDS, TRIALS, HORIZON = 7, 300, 27


def microseconds(scheduler, storage):
    import forktune as ft

    settings = {"horizon": HORIZON, "scheduler": scheduler, "sampler": ft.RandomSampler()}
    study, rng, costs = ft.Study("s", storage=storage, **settings), Random(0), []
    for _ in range(TRIALS):
        level = (trial := study.ask()).suggest_float("x", 0, 1)
        for step in trial.steps():
            trial.record_checkpoint(f"{trial.number}@{step}")
            value, began = level + (1 + rng.random() / 10) / step, time.thread_time()
            stops = trial.report(value, step).stops
            costs.append(time.thread_time() - began)
            if stops:
                break
        study.tell(trial)
    return 1e6 * sum(costs) / len(costs)


def measure():
    import forktune as ft

    with tempfile.TemporaryDirectory() as folder:
        return {
            f"{type(each).__name__}, {place}": microseconds(each, storage)
            for index, each in enumerate([ft.NopScheduler(), ft.AshaPruner(), ft.Pbt(1), ft.Auto()])
            for place, storage in {"SQLite": f"{folder}/{index}.db", "memory": ":memory:"}.items()
        }


def main(commit):
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        rounds = {Path(folder, "src"): [], ROOT / "src": []}
        for source in [*rounds] * ROUNDS:
            environment = os.environ | {"PYTHONPATH": str(source)}
            output = subprocess.check_output([sys.executable, __file__], env=environment)
            rounds[source].append(json.loads(output))
    print(f"| µs a report | {commit} | Now | Ratio |\n|---|---|---|---|")
    for name in rounds[ROOT / "src"][0]:
        then, now = (min(each[name] for each in found) for found in rounds.values())
        print(f"| {name} | {then:.0f} | {now:.0f} | {now / then:.2f} |")


if __name__ == "__main__":
    main(sys.argv[1]) if sys.argv[1:] else print(json.dumps(measure()))
