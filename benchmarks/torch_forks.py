"""Whether forks pay on a PyTorch task: a GRU that predicts the next character of Python's manual.

    python benchmarks/torch_forks.py [SEEDS]

Each search gets the steps of ten full runs. Its `study.best` is scored on text that it never saw,
and by `validate` on fresh seeds. The text comes with Python.
"""

import math
import sys
import tempfile
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
from learning_curves import cell, print_table
from torch import nn

import forktune as ft

HORIZON, BATCHES, BATCH, LENGTH = 32, 6, 24, 16
TEXT = torch.tensor(list(" ".join(" ".join(topics.values()).split()).encode("ascii", "ignore")))
PIECES = TEXT[: len(TEXT) // LENGTH * LENGTH].view(-1, LENGTH)
PIECES = PIECES[torch.randperm(len(PIECES), generator=torch.Generator().manual_seed(0))]
VALIDATION, HELD_OUT, TRAIN = PIECES[:400], PIECES[400:3000], PIECES[3000:]


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.gru = nn.Embedding(128, 24), nn.GRU(24, 48, batch_first=True)
        self.dropout, self.head = nn.Dropout(), nn.Linear(48, 128)

    def forward(self, pieces):
        logits = self.head(self.dropout(self.gru(self.embed(pieces[:, :-1]))[0]))
        return nn.functional.cross_entropy(logits.flatten(0, 1), pieces[:, 1:].flatten())

    @torch.no_grad()
    def score(self, pieces):
        return self.eval()(pieces).item()


def train(trial, *, cosine):
    lr = trial.suggest_float("lr", 1e-4, 0.3, log=True)
    decay = trial.suggest_float("decay", 1e-4, 1, log=True)
    torch.manual_seed(trial.seed)
    model, optimizer = trial.load_state(lambda: (m := Model(), torch.optim.AdamW(m.parameters())))
    model.dropout.p = trial.suggest_float("dropout", 0, 0.5)
    for step in trial.steps():
        torch.manual_seed(trial.seed + step)
        model.train()
        for batch in range(BATCHES):
            done = (step - 1 + batch / BATCHES) / HORIZON
            rate = lr * (1 + math.cos(math.pi * done)) / 2 if cosine else lr
            optimizer.param_groups[0].update(lr=rate, weight_decay=decay)
            optimizer.zero_grad()
            model(TRAIN[torch.randint(len(TRAIN), [BATCH])]).backward()
            optimizer.step()
        trial.report(model.score(VALIDATION), step, state=(model, optimizer))


def losses(seed, *, fork, cosine):
    objective = partial(train, cosine=cosine)
    with tempfile.TemporaryDirectory() as folder:
        settings = {"horizon": HORIZON, "seed": seed, "scheduler": ft.Auto(fork=fork)}
        with ft.Study("text", storage=Path(folder, "s.db"), **settings) as study:
            study.run(objective, budget=10 * HORIZON, progress=False)
            fresh = study.validate(objective, seeds=2, progress=False)
            return study.load_state()[0].score(HELD_OUT), fresh.mean


def main(seeds="8"):
    torch.set_num_threads(1)
    searches = {
        "`Auto`": {"fork": False, "cosine": False},
        "`Auto(fork=True)`": {"fork": True, "cosine": False},
        "`Auto`, with a hand-written cosine decay": {"fork": False, "cosine": True},
    }
    found = {
        name: np.array([losses(seed, **options) for seed in range(int(seeds))]).T
        for name, options in searches.items()
    }
    rows = [
        [name, *map(cell, each), *(cell(gap, "+") for gap in each - found["`Auto`"])]
        for name, each in found.items()
    ]
    print_table(["Loss", "Held out", "Fresh seeds", "Held out, less `Auto`", "Fresh, less"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
