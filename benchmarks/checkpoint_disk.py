"""Peak disk use of a population's checkpoints, against keeping every one.

    python benchmarks/checkpoint_disk.py

Scores are noise, so that the leaders change at every boundary. The folder is measured each time a
state is about to be written, with that state counted, which is when it is largest.
"""

import argparse
import tempfile
from pathlib import Path
from random import Random

import forktune as ft


def size_of(folder):
    return sum(file.stat().st_size for file in Path(folder).rglob("*.pkl"))


def measure(scheduler, args):
    sizes = []

    class State:
        def __reduce__(self):
            sizes.append(size_of(folder) + args.megabytes * 10**6)
            return bytes, (bytes(args.megabytes * 10**6),)

    def objective(trial):
        trial.suggest_float("x", 0, 1)
        trial.load_state()
        for step in trial.steps():
            trial.report(Random(f"{trial.number} {step}").random(), step, state=State())

    with tempfile.TemporaryDirectory() as folder:
        storage, horizon = Path(folder, "bench.db"), args.boundaries + 1
        with ft.Study(
            "bench",
            storage=storage,
            horizon=horizon,
            scheduler=scheduler,
            sampler=ft.RandomSampler(),
        ) as study:
            study.run(objective, trials=args.members, progress=False)
            at_end = size_of(folder)
            study.clean()
            return len(sizes) * args.megabytes * 10**6, max(sizes), at_end, size_of(folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--megabytes", type=int, default=100)
    parser.add_argument("--members", type=int, default=16)
    parser.add_argument("--boundaries", type=int, default=20)
    args = parser.parse_args()

    print(f"{'GB':12}{'every one':>10}{'peak':>8}{'at end':>8}{'cleaned':>9}   every one / peak")
    for name, scheduler in {"Pbt": ft.Pbt(1), "Pbt, sync": ft.Pbt(1, sync=True)}.items():
        every, peak, at_end, cleaned = (size / 1e9 for size in measure(scheduler, args))
        sizes = f"{every:10.1f}{peak:8.1f}{at_end:8.1f}{cleaned:9.1f}"
        print(f"{name:12}{sizes}{every / peak:8.1f}", flush=True)


if __name__ == "__main__":
    main()
