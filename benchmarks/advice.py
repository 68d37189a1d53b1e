"""How often `advise` finds a planted trouble, and how often it faults a sound study.

python benchmarks/advice.py [SEEDS [FIRST_SEED]]
"""

import sys
import warnings
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests/helpers"))

from troubled_studies import SEARCHES, TRAPS, TROUBLES, findings


def main(count="50", first="0"):
    warnings.simplefilter("ignore")
    seeds = range(int(first), int(first) + int(count))
    print(f"| Of {count} studies | {' | '.join(SEARCHES)} |\n|{'---|' * (len(SEARCHES) + 1)}")
    for trouble in (*TROUBLES, *TRAPS, None):
        cells = []
        for search in SEARCHES:
            found = [findings(trouble, search, seed) for seed in seeds]
            kind = TRAPS.get(trouble, trouble)
            cells.append(sum(kind in each if kind else bool(each) for each in found))
        label = f"{trouble}, wrongly {kind}" if trouble in TRAPS else trouble
        print(f"| {label or 'Sound, but with a finding'} | {' | '.join(map(str, cells))} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
