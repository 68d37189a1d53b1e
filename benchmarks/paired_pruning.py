"""How many evaluations WilcoxonPruner saves on a table of scores, and how good its winner is.

    python benchmarks/paired_pruning.py TABLE.npz

TABLE.npz holds `curves`, with a row for each configuration and a column for each instance. A row's
true score is its mean. Each seed shuffles the rows and the columns, and tries every row once.
"""

import argparse
from pathlib import Path

import numpy as np

import forktune as ft


def search(table, direction, seed):
    """The share of the table that was evaluated, and how many rows truly beat the winner."""
    rng = np.random.default_rng(seed)
    rows, columns = rng.permutation(len(table)), rng.permutation(table.shape[1]).tolist()

    def objective(trial):
        for column in columns:
            trial.report(table[rows[trial.number], column], column)

    study = ft.Study(
        "paired",
        storage=":memory:",
        direction=direction,
        unit="instance",
        scheduler=ft.WilcoxonPruner(),
    )
    summary = study.run(objective, trials=len(table), progress=False)
    losses = table.mean(axis=1) * (1 if direction == "minimize" else -1)
    return summary.steps / table.size, int((losses < losses[rows[study.best.number]]).sum())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", type=Path)
    parser.add_argument("--direction", choices=["minimize", "maximize"], default="minimize")
    parser.add_argument("--seeds", type=int, default=10)
    args = parser.parse_args()

    table = np.load(args.table)["curves"].astype(float)
    shares, beaten_by = zip(
        *(search(table, args.direction, seed) for seed in range(args.seeds)), strict=True
    )
    for seed, (share, better) in enumerate(zip(shares, beaten_by, strict=True)):
        print(f"seed {seed}: {share:.1%} of evaluations; winner ranks {better + 1} of {len(table)}")
    near_best = sum(better + 1 <= 0.02 * len(table) for better in beaten_by)
    print(f"Evaluations: mean {np.mean(shares):.1%}, most {max(shares):.1%}")
    print(f"Winner in the best 2%: {near_best} of {args.seeds} seeds")


if __name__ == "__main__":
    main()
