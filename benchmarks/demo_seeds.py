"""The demo's search over several seeds, with forks and without.

python benchmarks/demo_seeds.py [--seeds 10] [--first-seed 0]
"""

import argparse

import numpy as np
from learning_curves import cell, print_table

from forktune.cli import demo


def scores(search, seed):
    """Return the winner's validation loss, and its held-out loss and accuracy."""
    objective, held_out = demo.task()
    with search.open(seed=seed) as study:
        study.run(objective, **search.limits, progress=False)
        network, value = study.load_state(), study.best.value
    assert network.evaluate(objective.validation)[0] == value
    found = (value, *network.evaluate(held_out))
    print(f"Seed {seed}, {search.label}:", *(f"{each:.4f}" for each in found), flush=True)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    searches = (demo.AUTO, demo.NO_FORKS)
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    found = np.array([[scores(search, seed) for search in searches] for seed in seeds])
    rows = []
    for search, own in zip(searches, found.transpose(1, 2, 0), strict=True):
        gaps = own[1] - found[:, 1, 1]
        rows.append([search.label, *map(cell, own), cell(gaps, "+"), f"{(gaps < 0).sum()}"])
    losses = ["Validation loss", "Held-out loss"]
    print_table(["", *losses, "Held-out accuracy", "Loss less no forks", "Seeds ahead"], rows)


if __name__ == "__main__":
    main()
