"""What earlier studies, defaults and costs save `Auto`, on recorded learning curves.

    python benchmarks/knowledge.py FOLDER [TUNER ...] [--seeds 10] [--results FILE]

The folder and the options are those of `learning_curves.py`.
"""

import copy
import functools
import time
from functools import partial
from random import Random

import numpy as np
from curve_peers import Training, with_blend_search, with_priorband
from curve_tasks import BUDGETS, FULL_RUNS, at_each_budget
from learning_curves import Figures, cell, parse, print_table, runs_to_reach, saving, searches
from msgspec.structs import asdict

import forktune as ft


def search(
    task,
    seed,
    full_runs=FULL_RUNS,
    *,
    defaults=None,
    learn_from=(),
    by_cost=False,
    told_of_cost=True,
):
    """Return the study and its `Training`. A full run costs the table's mean."""
    training, started = Training(task, seed, by_cost=by_cost, full_runs=full_runs), set()

    def suggest(trial, name, space):
        arguments = asdict(space) | (
            {"default": defaults[name]} if name in (defaults or {}) else {}
        )
        return getattr(trial, f"suggest_{type(space).__name__.lower()}")(name, **arguments)

    def objective(trial):
        if trial.number not in started:
            started.add(training.start(partial(suggest, trial)))
        for step in trial.steps():
            trial.record_checkpoint(f"{trial.number}@{step}")
            trial.report(
                training.value(trial.number, step), step, cost=training.step_cost(trial.number)
            )

    settings = {"direction": task.direction, "horizon": task.horizon, "learn_from": learn_from}
    study = ft.Study(task.name, storage=":memory:", scheduler=ft.Auto(), seed=seed, **settings)
    limit = {"max_cost" if by_cost else "budget": full_runs * task.horizon}
    if by_cost and not told_of_cost:
        limit = {"listeners": [lambda _: ft.STOP if training.is_spent else None]}
    study.run(objective, progress=False, **limit)
    return study, training


def auto(task, seed, **options):
    return at_each_budget(
        lambda *args, **more: search(*args, **more)[1].result(), task, seed, **options
    )


@functools.cache
def earlier(task, seed):
    return search(task, 1000 + seed)[0]


def retold(source, order):
    """Return a study of the same parameters, whose ranks `order` has changed."""
    study = ft.Study(source.name, storage=":memory:")
    for place, trial in enumerate(order(source.top(10**6))):
        study.add_trial(trial.params, place)
    return study


def from_siblings(task, seed, order=None):
    sources = [earlier(sibling, seed) for sibling in task.siblings]
    sources = [retold(each, order) for each in sources] if order else sources
    return auto(task, seed, learn_from=sources)


@functools.cache
def upside_down(task):
    """The same table, for a search that seeks its worst."""
    flipped = copy.copy(task)
    flipped.sign, flipped.direction = -task.sign, "maximize" if task.sign > 0 else "minimize"
    return flipped


def from_opposites(task, seed):
    return auto(task, seed, learn_from=[earlier(upside_down(s), seed) for s in task.siblings])


def shuffled(trials):
    return Random(len(trials)).sample(trials, len(trials))


def with_default(tuner, tenth, task, seed):
    """The default is a random run of the table's best tenth (0), or of its worst (9)."""
    losses = np.nan_to_num(task.sign * task.curves, nan=np.inf).mean(axis=1).min(axis=1)
    rows = np.array_split(np.argsort(losses, kind="stable"), 10)[tenth]
    params = task.params[Random(seed).choice(rows)]
    return tuner(
        task, seed, defaults={name: _fitted(task.space[name], v) for name, v in params.items()}
    )


def _fitted(space, value):
    return value if isinstance(space, ft.Categorical) else space.fit(value)


# Each group has the tasks that it applies to, and its tuners. The rest are set against the first.
GROUPS = [
    (
        lambda task: task.siblings,
        {
            "Auto, from cold": auto,
            "Auto, with siblings": from_siblings,
            "Auto, with siblings that sought the worst": from_opposites,
            "Auto, with their ranks shuffled": partial(from_siblings, order=shuffled),
        },
    ),
    (
        lambda task: True,
        {
            "Auto, from cold": auto,
            "Auto, a good default": partial(with_default, auto, 0),
            "Auto, a bad default": partial(with_default, auto, 9),
            "PriorBand, a good default": partial(with_default, with_priorband, 0),
        },
    ),
    (
        lambda task: task.costs is not None,
        {
            "Auto, counting steps": partial(auto, by_cost=True, told_of_cost=False),
            "Auto, max_cost": partial(auto, by_cost=True),
            "BlendSearch, by cost": partial(with_blend_search, by_cost=True),
        },
    ),
]


def report(figures):
    first = next(iter(figures.values()))
    header = ["Regret after full runs", *map(str, BUDGETS), "At 20, less the first"]
    header += ["Runs to reach the first's at 10", "Times less, for 20"]
    rows = [
        [
            name,
            *(cell(each.after(runs)) for runs in BUDGETS),
            cell(each.after(20) - first.after(20), "+"),
            f"{runs_to_reach(each.of('trace'), first.after(10).mean()):.1f}",
            saving(each.of("trace"), first.of("trace")),
        ]
        for name, each in figures.items()
    ]
    print_table(header, rows)


def time_to_learn(sources=50, trials=1000):
    rng, studies = Random(0), [ft.Study(f"s{n}", storage=":memory:") for n in range(sources)]
    for study in studies:
        for _ in range(trials):
            study.add_trial({f"x{i}": rng.random() for i in range(8)}, rng.random())
    began = time.process_time()
    ft.Study("new", storage=":memory:", learn_from=studies)
    print(f"{sources} sources of {trials:,} trials are read in {time.process_time() - began:.2f} s")


def main():
    names = {name for _, tuners in GROUPS for name in tuners}
    arguments, tasks, seeds = parse(__doc__, sorted(names))
    for applies, tuners in GROUPS:
        chosen = list(filter(applies, tasks))
        figures = {
            name: Figures(searches(name, tuner, chosen, seeds, arguments.results), chosen, seeds)
            for name, tuner in tuners.items()
            if chosen and name in (arguments.tuners or names)
        }
        if figures:
            report(figures)
    if not arguments.tuners:
        time_to_learn()


if __name__ == "__main__":
    main()
