"""`forktune demo`: population-based training beside random search, on the same budget."""

import click
import numpy as np
from sklearn.datasets import load_digits

from forktune.cli.demo_model import DigitsObjective, Split
from forktune.runs.summary import RunSummary
from forktune.samplers import RandomSampler
from forktune.schedulers import Pbt
from forktune.study import Study
from forktune.ui.tables import aligned, schedule_lines

DATABASE = "forktune-demo.db"
POPULATION = 20
EPOCHS = 60
INTERVAL = 5
WORKERS = 2


def run_demo() -> None:
    train, validation, held_out = digit_splits()
    objective = DigitsObjective(train, validation)
    click.echo(
        f"{POPULATION} small networks learn to read digits for {EPOCHS} epochs. Every {INTERVAL} "
        "epochs, the worst are\nreplaced by mutated copies of the best. Stop it at any time: run "
        "again, it continues.\n",
        err=True,
    )
    scheduler = Pbt(INTERVAL, sync=True)
    with Study(
        "digits", storage=DATABASE, unit="epoch", horizon=EPOCHS, scheduler=scheduler
    ) as pbt:
        evolved = pbt.run(objective, trials=POPULATION, workers=WORKERS)

        click.echo(f"\nFor comparison, the same {POPULATION} networks with no forks.\n", err=True)
        baseline = Study(
            "random search",
            storage=":memory:",
            unit="epoch",
            horizon=EPOCHS,
            sampler=RandomSampler(),
        )
        fixed = baseline.run(objective, trials=POPULATION, workers=WORKERS)

        line = " -> ".join(str(trial.number) for trial in pbt.lineage())
        click.echo(f"\nThe winner's lineage is trial {line}, and its schedule:\n")
        click.echo("\n".join(schedule_lines(pbt.schedule(), "epoch")) + "\n")
        rows = [
            ["", "epochs trained", "validation loss", "held-out loss", "held-out accuracy"],
            ["PBT", *_scores(pbt, evolved, held_out)],
            ["random search", *_scores(baseline, fixed, held_out)],
        ]
    click.echo("\n".join(aligned(rows)))
    click.echo(f"\nThat is one seed. To see every trial: forktune show {DATABASE}")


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
