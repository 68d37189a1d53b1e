"""How often the rehearsal catches an omission from a checkpoint, and stops a sound objective.

    python benchmarks/rehearsal.py [SEEDS] [design]

Each study tunes the rate of a small PyTorch model until its rehearsal gives a verdict. An omission
matters if pausing at Auto's rungs moves the final score, on average, by more than the standard
deviation of that score over seeds, at the best rate of a small grid. The rule's constants were set
on the `design` tasks; by default it runs the others.
"""

import itertools
import statistics
import sys
import warnings
from collections import defaultdict
from contextlib import suppress
from functools import partial

import torch
from learning_curves import print_table
from rehearsal_tasks import DESIGN, HELD_OUT, HORIZON, LOOPS, NOISES, OMISSIONS, TASKS, train

import forktune as ft
from forktune.core.engine.rehearsal import _second_look_from
from forktune.study import driver_of

RUNGS, SEEDS_FOR_EFFECT = (1, 2, 4, 8), 5
SCHEDULERS = {"Auto": ft.Auto, "Pbt": partial(ft.Pbt, 4, sync=True)}


class Pausing(ft.Scheduler):
    def __init__(self, steps):
        self.steps = steps

    def on_report(self, study, trial, step, values):
        return ft.Pause("It is a rung.") if step in self.steps else ft.Continue()

    def resume_candidates(self, study):
        return [ft.schedulers.Resume(0, "It goes on.")] if study.trials else []


def final_score(name, lr, seed, omitted=None, averaged=False):
    scheduler = Pausing(RUNGS if omitted else ())
    settings = {"horizon": HORIZON, "seed": seed, "scheduler": scheduler, "rehearse": False}
    study = ft.Study("effect", storage=":memory:", **settings)
    study.enqueue({"lr": lr})
    objective = partial(train, name=name, omitted=omitted, averaged=averaged)
    return study.run(objective, trials=1, progress=False).best.value


def omissions_that_matter(name):
    low, high = TASKS[name].rates
    grid = [low * (high / low) ** share for share in (0.2, 0.4, 0.6, 0.8)]
    lr, seeds = min(grid, key=lambda lr: final_score(name, lr, 0)), range(SEEDS_FOR_EFFECT)
    unbroken = {a: [final_score(name, lr, k, None, a) for k in seeds] for a in (False, True)}

    def matters(omitted):
        own = unbroken[averaged := omitted == "average"]
        moves = [abs(final_score(name, lr, k, omitted, averaged) - own[k]) for k in seeds]
        return statistics.fmean(moves) > statistics.stdev(own)

    return set(filter(matters, OMISSIONS))


def rehearse(scheduler, seed, **objective):
    """Return the study's rehearsal, once it has its last verdict or the budget is spent."""
    settings = {"horizon": HORIZON, "seed": seed, "scheduler": SCHEDULERS[scheduler]()}
    study = ft.Study("rehearsal", storage=":memory:", **settings)

    def rehearsal():
        with driver_of(study).reading() as view:
            return view.rehearsal

    def is_over():
        now = rehearsal()
        with driver_of(study).reading() as view:
            return now.verdict and not now.stretch and _second_look_from(view) is None

    limits = {"budget": 10 * HORIZON, "trials": 4 if scheduler == "Pbt" else None}
    listeners = [lambda _: ft.STOP if is_over() else None]
    with suppress(ft.RunFailedError):
        study.run(partial(train, **objective), listeners=listeners, progress=False, **limits)
    return rehearsal()


def share(stops):
    return f"{sum(stops)} of {len(stops)}"


def main(seeds=2, tasks=HELD_OUT):
    stops, side_runs = defaultdict(list), defaultdict(list)
    for name in tasks:
        matter = omissions_that_matter(name)
        print(f"{name}: leaving out {', '.join(sorted(matter))} matters", flush=True)
        cases = itertools.product([None, *sorted(matter)], NOISES, SCHEDULERS, LOOPS)
        for index, (omitted, noise, scheduler, loop) in enumerate(cases):
            for seed in range(seeds if omitted else 2 * seeds):
                objective = {"name": name, "omitted": omitted, "noise": noise, "loop": loop}
                objective["averaged"] = omitted == "average" if omitted else seed % 2 == 1
                found = rehearse(scheduler, 100 * index + seed, **objective)
                rows = (omitted, f"any, with noise: {noise}") if omitted else (f"sound: {noise}",)
                for row in (*rows, "all omissions" if omitted else "all sound"):
                    stops[row, loop, scheduler].append(found.has_failed)
                side_runs[bool(omitted), noise].append(len(found.attempts))
    columns = list(itertools.product(LOOPS, SCHEDULERS))
    heads = [f"{each}, {loop}" for loop, each in columns]
    rows = [
        [row, *(share(stops[row, *each]) for each in columns)]
        for row in sorted({k[0] for k in stops})
    ]
    print_table(["Stopped", *heads], rows)
    for noise in NOISES:
        counts = side_runs[False, noise]
        print(f"Side runs of a sound objective, noise {noise}: {min(counts)} to {max(counts)}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    main(int(sys.argv[1]) if sys.argv[1:] else 2, DESIGN if "design" in sys.argv else HELD_OUT)
