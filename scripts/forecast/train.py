"""Train Auto's forecast on invented curves, and write its weights into the package.

    python scripts/forecast/train.py

It needs only NumPy, and about ten minutes of one core. New weights change Auto's decisions, so
raise the revisions of `Auto` and `AutoSampler` with them.
"""

import argparse
import textwrap
from pathlib import Path

import numpy as np
from network import fit, losses
from searches import examples

WEIGHTS = Path(__file__).parents[2] / "src/forktune/schedulers/auto/weights.py"
MODULE = '''"""The forecast's weights, layer by layer. scripts/forecast/train.py writes this."""

SIZES = {sizes}
NUMBERS = """
{numbers}
"""
'''


def write(layers, path):
    sizes = (len(layers[0][0]), *(len(biases) for _, biases in layers))
    numbers = np.concatenate([array.ravel() for layer in layers for array in layer])
    text = textwrap.fill(" ".join(f"{x:.5f}" for x in numbers), 100, break_on_hyphens=False)
    path.write_text(MODULE.format(sizes=sizes, numbers=text))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--searches", type=int, default=24_000)
    parser.add_argument("--epochs", type=int, default=16)
    parser.add_argument("--hidden", type=int, nargs="*", default=[32, 32], help="the layers' sizes")
    parser.add_argument("--out", type=Path, default=WEIGHTS)
    arguments = parser.parse_args()
    seen, unseen = examples(arguments.searches, 1), examples(arguments.searches // 30 + 1, 2)
    for name, hidden in (("A logistic regression", []), ("The network", arguments.hidden)):
        layers = fit(seen, hidden, arguments.epochs, seed=0)
        print(f"{name}: losses of", *(f"{x:.4f}" for x in losses(layers, unseen)), "on other tasks")
    write(layers, arguments.out)


if __name__ == "__main__":
    main()
