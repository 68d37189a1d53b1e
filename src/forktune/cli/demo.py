"""`forktune demo`: a search that forks beside random search, on the same budget."""

from typing import Any, NamedTuple

import click
import numpy as np
from sklearn.datasets import load_digits

from forktune.cli.demo_model import DigitsObjective, Split
from forktune.runs.summary import RunSummary
from forktune.samplers import RandomSampler
from forktune.schedulers import Auto, Pbt, Scheduler
from forktune.study import Study
from forktune.ui.tables import aligned, schedule_lines

DATABASE = "forktune-demo.db"
FULL_RUNS = 20
EPOCHS = 60
INTERVAL = 5
WORKERS = 2


class Search(NamedTuple):
    label: str
    study: str
    scheduler: Scheduler
    limits: dict[str, Any]
    story: str


AUTO = Search(
    "Auto(fork=True)",
    "digits-auto",
    Auto(fork=True),
    {"budget": FULL_RUNS * EPOCHS},
    f"Small networks learn to read digits, on the budget of {FULL_RUNS} runs of {EPOCHS} epochs. "
    "Weak ones stop\nearly, and the leaders are forked to try other values.",
)
PBT = Search(
    "PBT",
    "digits",
    Pbt(INTERVAL, sync=True),
    {"trials": FULL_RUNS, "workers": WORKERS},
    f"{FULL_RUNS} small networks learn to read digits for {EPOCHS} epochs. Every {INTERVAL} "
    "epochs, the worst are\nreplaced by mutated copies of the best.",
)


def run_demo(search: Search) -> None:
    train, validation, held_out = digit_splits()
    objective = DigitsObjective(train, validation)
    click.echo(f"{search.story} Stop it at any time: run again, it continues.\n", err=True)
    settings: dict[str, Any] = {"unit": "epoch", "horizon": EPOCHS}
    with Study(search.study, storage=DATABASE, scheduler=search.scheduler, **settings) as study:
        forked = study.run(objective, **search.limits)

        click.echo(f"\nFor comparison, {FULL_RUNS} random networks, trained in full.\n", err=True)
        baseline = Study("random search", storage=":memory:", sampler=RandomSampler(), **settings)
        fixed = baseline.run(objective, trials=FULL_RUNS, workers=WORKERS)

        line = " -> ".join(str(trial.number) for trial in study.lineage())
        click.echo(f"\nThe winner's lineage is trial {line}, and its schedule:\n")
        click.echo("\n".join(schedule_lines(study.schedule(), "epoch")) + "\n")
        rows = [
            ["", "epochs trained", "validation loss", "held-out loss", "held-out accuracy"],
            [search.label, *_scores(study, forked, held_out)],
            ["random search", *_scores(baseline, fixed, held_out)],
        ]
    click.echo("\n".join(aligned(rows)))
    command = f"forktune show {DATABASE} --study {search.study}"
    click.echo(f"\nThat is one seed. To see every trial: {command}")


def digit_splits() -> list[Split]:
    """Half to train on, a quarter to tune on, and a quarter that tuning never sees."""
    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    parts = np.split(order, [len(order) // 2, len(order) * 3 // 4])
    return [Split(images[part] / 16, labels[part]) for part in parts]


def _scores(study: Study, summary: RunSummary, held_out: Split) -> list[str]:
    loss, accuracy = study.load_state().evaluate(held_out)
    size = len(held_out.labels)
    right = f"{accuracy:.1%} ({round(accuracy * size)} of {size})"
    return [f"{summary.steps:,}", f"{study.best.value:.4f}", f"{loss:.4f}", right]
