"""One ask and one tell from a shell, beside Optuna's command line, at 10,000 trials.

    python benchmarks/scripted_cost.py

Both sample one parameter at random and store in SQLite. They take turns, and each pair of commands
is timed from the outside, process start included.
"""

import argparse
import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from peers import fill_optuna

import forktune as ft

PROGRAMS = Path(sys.executable).parent
OPTUNA = ["--storage", "sqlite:///optuna.db", "--study-name", "bench"]
SPACE = {"x": {"name": "FloatDistribution", "attributes": {"low": 0.0, "high": 1.0}}}


def call(program, *arguments):
    command = [PROGRAMS / program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, check=True).stdout


def with_forktune():
    work = json.loads(call("forktune", "ask", "bench.toml"))
    call("forktune", "tell", "bench.toml", work["trial"], work["params"]["x"])


def with_optuna():
    space = ["--sampler", "RandomSampler", "--search-space", json.dumps(SPACE)]
    work = json.loads(call("optuna", "ask", *OPTUNA, *space))
    call(
        "optuna", "tell", *OPTUNA, "--trial-number", work["number"], "--values", work["params"]["x"]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=10)
    args = parser.parse_args()

    # pip does this for an ordinary install, as it has for Optuna, but not for an editable one.
    compileall.compile_dir(Path(ft.__file__).parent, quiet=1)

    def objective(trial):
        return trial.suggest_float("x", 0, 1)

    seconds = {with_forktune: [], with_optuna: []}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("bench.toml").write_text(
            'sampler = "random"\nspace.x = { type = "float", low = 0, high = 1 }\n'
        )
        with ft.Study("bench", sampler=ft.RandomSampler()) as study:
            study.run(objective, trials=args.trials, progress=False)
        fill_optuna("optuna.db", args.trials, 0, ["x"])
        for _ in range(args.rounds):
            for tuner, timed in seconds.items():
                began = time.perf_counter()
                tuner()
                timed.append(time.perf_counter() - began)

    ours, theirs = map(statistics.median, seconds.values())
    print(f"Median seconds for an ask and a tell: forktune {ours:.3f}, Optuna {theirs:.3f}")
    print(f"forktune over Optuna: {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
