"""Tuners on recorded learning curves: what result does each get for its training?

    python benchmarks/learning_curves.py FOLDER [TUNER ...] [--results FILE] [--plot FILE]

`curve_tasks.py` gives the folder's format. All tuners take hours, so `--results` keeps each
finished search in a file, and only searches that are not in it are run.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
from curve_tasks import BUDGETS, FULL_RUNS, load_tasks
from curve_tuners import PEERS, TUNERS
from scipy.stats import t as student

SHOWN = (5, 10, 20)


def searches(name, tuner, tasks, seeds, results):
    """By task and seed."""
    known = {}
    if results and results.exists():
        rows = map(json.loads, results.read_text().splitlines())
        known = {(task, seed): found for by, task, seed, found in rows if by == name}
    for seed in seeds:
        for task in tasks:
            if (task.name, seed) not in known:
                known[task.name, seed] = found = tuner(task, seed)
                if results:
                    with results.open("a") as file:
                        print(json.dumps([name, task.name, seed, found]), file=file)
    return known


class Figures:
    """Each is by seed: the mean over a family's tasks, and then over the families."""

    def __init__(self, found, tasks, seeds):
        self._found, self._seeds, self.families = found, seeds, defaultdict(list)
        for task in tasks:
            self.families[task.family].append(task.name)

    def of(self, key, family=None):
        if family is None:
            return np.mean([self.of(key, each) for each in self.families], axis=0)
        tasks = self.families[family]
        return np.mean([[self._found[t, seed][key] for seed in self._seeds] for t in tasks], axis=0)

    def after(self, full_runs, family=None):
        return self.of("trace", family)[:, 10 * full_runs - 1]


def margin(by_seed):
    """Half the 95% interval of the mean."""
    seeds = len(by_seed)
    return student.ppf(0.975, seeds - 1) * by_seed.std(axis=0, ddof=1) / np.sqrt(seeds)


def cell(by_seed, sign=""):
    return f"{by_seed.mean():{sign}.3f} ± {margin(by_seed):.3f}"


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print()


def runs_to_reach(traces, regret):
    reached = np.flatnonzero(traces.mean(axis=0) <= regret)
    return (reached[0] + 1) / 10 if len(reached) else np.inf


def saving(ours, theirs):
    """How many times less training reaches their final regret, and its 95% bootstrap interval."""
    draws = np.random.default_rng(0).integers(len(ours), size=(1000, len(ours)))
    ratios = [FULL_RUNS / runs_to_reach(ours[d], theirs[d, -1].mean()) for d in draws]
    low, high = np.quantile(ratios, [0.025, 0.975])
    return f"{FULL_RUNS / runs_to_reach(ours, theirs[:, -1].mean()):.1f} ({low:.1f} to {high:.1f})"


def report(figures):
    print_table(
        ["Regret after full runs", *map(str, SHOWN), "Last step", "Times sooner", "ms a trial"],
        [
            [
                name,
                *(cell(f.after(runs)) for runs in SHOWN),
                cell(f.of("best")),
                f"{f.of('sooner').mean():.1f}",
                f"{f.of('ms').mean():.1f}",
            ]
            for name, f in figures.items()
        ],
    )
    families = list(next(iter(figures.values())).families)
    for runs in SHOWN:
        rows = [[name, *(cell(f.after(runs, x)) for x in families)] for name, f in figures.items()]
        print_table([f"After {runs}", *families], rows)
    for name, changed in figures.items():
        if (whole := name.rpartition(", ")[0]) in figures:
            gaps = np.mean([changed.after(n) - figures[whole].after(n) for n in SHOWN], axis=0)
            print(f"{name}: mean regret over these budgets is {cell(gaps, '+')} against {whole}")
    if auto := figures.get("Auto"):
        for name in filter(figures.__contains__, [*PEERS]):
            ratio = saving(auto.of("trace"), figures[name].of("trace"))
            print(f"Auto reaches the final regret of {name} with {ratio} times less training")


def plot(figures, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(7.5, 4.2), layout="constrained")
    runs = np.arange(1, 10 * FULL_RUNS + 1) / 10
    dashes = iter(["--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 3))] * len(figures))
    for name, found in figures.items():
        traces = found.of("trace")
        mean, half = traces.mean(axis=0), margin(traces)
        style = {"lw": 2.6, "zorder": 3} if name == "Auto" else {"lw": 1.4, "ls": next(dashes)}
        if name not in PEERS:
            style |= {"marker": "o", "markevery": [10 * budget - 1 for budget in BUDGETS]}
        label = name if name in PEERS else f"forktune, {name}"
        (line,) = axes.plot(runs, mean, label=label, **style)
        axes.fill_between(runs, mean - half, mean + half, color=line.get_color(), alpha=0.12, lw=0)
    axes.set(xlim=(BUDGETS[0] - 0.2, FULL_RUNS + 0.2), ylim=(0, 0.8), xticks=BUDGETS)
    axes.set(xlabel="Budget, in full runs", ylabel="Mean regret (lower is better)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False, handlelength=3, ncols=2, fontsize=9)
    figure.savefig(path, dpi=130)


def parse(about, names):
    """Return the command's arguments, its tasks and its seeds."""
    parser = argparse.ArgumentParser(description=about.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("tuners", nargs="*", help="; ".join(names))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--results", type=Path)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.tuners) - set(names):
        parser.error(f"{unknown.pop()!r} is not one of: {'; '.join(names)}")
    if not (tasks := load_tasks(arguments.folder)):
        parser.error(f"{arguments.folder} holds no tasks")
    return arguments, tasks, range(arguments.first_seed, arguments.first_seed + arguments.seeds)


def main():
    arguments, tasks, seeds = parse(__doc__, TUNERS)
    figures = {
        name: Figures(searches(name, TUNERS[name], tasks, seeds, arguments.results), tasks, seeds)
        for name in arguments.tuners or TUNERS
    }
    report(figures)
    if arguments.plot:
        plot(figures, arguments.plot)


if __name__ == "__main__":
    main()
