"""`forktune demo`: a search that forks beside those that do not, on the same budget."""

from typing import Any, NamedTuple

import click
import numpy as np
from sklearn.datasets import load_digits

from forktune.cli.demo_model import DigitsObjective, Split
from forktune.cli.tables import schedule_lines
from forktune.results.text import aligned
from forktune.running.summary import RunSummary
from forktune.samplers import RandomSampler
from forktune.schedulers import Auto, Pbt
from forktune.study import Study

DATABASE = "forktune-demo.db"
FULL_RUNS = 12
EPOCHS = 40
INTERVAL = 5
WORKERS = 2
COPIES = 3


class Search(NamedTuple):
    label: str
    study: str
    settings: dict[str, Any]
    limits: dict[str, Any]
    story: str

    def open(self, storage: str = ":memory:", seed: int = 0) -> Study:
        return Study(
            self.study, storage=storage, unit="epoch", horizon=EPOCHS, seed=seed, **self.settings
        )


AUTO = Search(
    "Auto(fork=True)",
    "shifted-digits-auto",
    {"scheduler": Auto(fork=True)},
    {"budget": FULL_RUNS * EPOCHS},
    f"Small networks learn to read off-centre digits, on the budget of {FULL_RUNS} runs of\n"
    f"{EPOCHS} epochs. Weak ones stop early, and the leaders are forked to try other values.",
)
PBT = Search(
    "PBT",
    "shifted-digits-pbt",
    {"scheduler": Pbt(INTERVAL, sync=True)},
    {"trials": FULL_RUNS, "workers": WORKERS},
    f"{FULL_RUNS} small networks learn to read off-centre digits for {EPOCHS} epochs. Every "
    f"{INTERVAL} epochs, the\nworst are replaced by mutated copies of the best.",
)
NO_FORKS = Search(
    "Auto, no forks",
    "no forks",
    {"scheduler": Auto()},
    AUTO.limits,
    "For comparison, the same search without forks.",
)
RANDOM = Search(
    "random search",
    "random search",
    {"sampler": RandomSampler(), "score": "best"},
    PBT.limits,
    f"For comparison, {FULL_RUNS} random networks, trained in full.",
)


def run_demo(search: Search) -> None:
    objective, held_out = task()
    click.echo(f"{search.story}\nStop it at any time: run again, it continues.\n", err=True)
    rows = [["", "epochs trained", "validation loss", "held-out loss", "held-out accuracy"]]
    with search.open(DATABASE) as study:
        rows.append(
            [search.label, *_scores(study, study.run(objective, **search.limits), held_out)]
        )
        line = " -> ".join(str(trial.number) for trial in study.lineage())
        schedule = schedule_lines(study.schedule(), "epoch")
    for other in (NO_FORKS, RANDOM) if search is AUTO else (RANDOM,):
        click.echo(f"\n{other.story}\n", err=True)
        with other.open() as study:
            summary = study.run(objective, **other.limits)
            rows.append([other.label, *_scores(study, summary, held_out)])
    click.echo(f"\nThe winner's lineage under {search.label} is trial {line}, and its schedule:\n")
    click.echo("\n".join([*schedule, "", *aligned(rows)]))
    command = f"forktune show {DATABASE} --study {search.study}"
    click.echo(f"\nThat is one seed. To see every trial: {command}")


def task() -> tuple[DigitsObjective, Split]:
    """Return the objective, whose learning rate is constant, and the held-out images."""
    train, *others = digit_splits()
    validation, held_out = (each.shifted(np.random.default_rng(0), COPIES) for each in others)
    return DigitsObjective(train, validation, shifts=True), held_out


def digit_splits() -> list[Split]:
    """Half to train on, a quarter to tune on, and a quarter that tuning never sees."""
    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    parts = np.split(order, [len(order) // 2, len(order) * 3 // 4])
    return [Split(images[part] / 16, labels[part]) for part in parts]


def _scores(study: Study, summary: RunSummary, held_out: Split) -> list[str]:
    loss, accuracy = study.load_state().evaluate(held_out)
    return [f"{summary.steps:,}", f"{study.best.value:.4f}", f"{loss:.4f}", f"{accuracy:.1%}"]
