"""Tune a small transformer, and train one eight times as wide and four times as long.

    python benchmarks/sizes_transformer.py [--seeds 5] [--budget 1] [--cache FILE] [TUNER ...]

The model has one block, and reads Python's own help texts by character. Each tuner may spend what
one target run costs, counted as tokens times the square of the width. Its guess is then trained at
the target, and scored in percent over the best of a grid there. Every run is cached.
"""

import argparse
import functools
import itertools
import json
import statistics
from pathlib import Path
from pydoc_data.topics import topics

import torch
from scipy import stats
from torch import nn
from torch.nn import functional

import forktune as ft

CONTEXT, HEADS, TOKENS_A_STEP = 32, 2, 2048
SIZES = [{"width": width, "horizon": horizon} for width in (16, 24, 32, 48) for horizon in (12, 24)]
TARGET = {"width": 128, "horizon": 48}
GRID = {
    "lr": (5e-4, 1e-3, 2e-3, 4e-3, 8e-3),
    "batch": (4, 8, 16),
    "init": (0.02, 0.05, 0.125),
    "decay": (0.01, 0.2),
}


class Transformer(nn.Module):
    def __init__(self, width, init):
        super().__init__()
        self.tokens, self.places = nn.Embedding(128, width), nn.Embedding(CONTEXT, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.head = nn.Linear(width, 128)
        for name, weight in self.named_parameters():
            if weight.dim() > 1:
                nn.init.normal_(weight, std=init)
            elif name.endswith("bias"):
                nn.init.zeros_(weight)

    def forward(self, rows):
        x = self.tokens(rows[:, :-1]) + self.places.weight
        qkv = self.qkv(self.norms[0](x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        heard = functional.scaled_dot_product_attention(*qkv, is_causal=True)
        x = x + self.mix(heard.transpose(1, 2).flatten(2))
        x = x + self.down(functional.relu(self.up(self.norms[1](x))))
        logits = self.head(self.norms[2](x))
        return functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())


@functools.cache
def shuffled_rows():
    text = " ".join(" ".join(topics[name] for name in sorted(topics)).split())
    codes = torch.tensor(list(text.encode("ascii", "ignore")))
    rows = codes.unfold(0, CONTEXT + 1, CONTEXT + 1)
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))]


def train(size, params):
    """Return the loss on held-out text, after a constant rate and a linear cooldown."""
    torch.manual_seed(0)
    rows, held_out = shuffled_rows()[256:], shuffled_rows()[:256]
    batches = rows[: size["horizon"] * TOKENS_A_STEP // CONTEXT].split(params["batch"])
    model = Transformer(size["width"], params["init"])
    optimizer = torch.optim.AdamW(
        model.parameters(), params["lr"], (0.9, 0.95), weight_decay=params["decay"], fused=True
    )
    for done, batch in enumerate(batches):
        optimizer.param_groups[0]["lr"] = params["lr"] * min(1, 5 * (1 - done / len(batches)))
        model(batch).backward()
        optimizer.step()
        optimizer.zero_grad()
    with torch.no_grad():
        return model(held_out).item()


class Runs:
    """Trains each size and set of values once."""

    def __init__(self, path):
        self.path = path
        lines = path.read_text().splitlines() if path.exists() else []
        self.known = dict(map(json.loads, lines))

    def loss(self, size, params):
        rounded = {name: type(value)(float(f"{value:.3g}")) for name, value in params.items()}
        key = json.dumps([dict(size), rounded], sort_keys=True)
        if key not in self.known:
            self.known[key] = train(size, rounded)
            with self.path.open("a") as file:
                print(json.dumps([key, self.known[key]]), file=file)
        return self.known[key]


def cost(size):
    return size["width"] ** 2 * size["horizon"] / (TARGET["width"] ** 2 * TARGET["horizon"])


def draw(trial):
    return {
        "lr": trial.suggest_float("lr", 3e-4, 1e-1, log=True),
        "batch": trial.suggest_int("batch", 4, 64, log=True),
        "init": trial.suggest_float("init", 0.005, 1, log=True),
        "decay": trial.suggest_float("decay", 1e-3, 1, log=True),
    }


def forecast(runs, budget, seed):
    def objective(trial):
        trial.report(runs.loss(trial.size, draw(trial)), trial.horizon, cost=cost(trial.size))

    study = ft.Study("transformer", storage=":memory:", seed=seed, sizes=SIZES, target=TARGET)
    study.run(objective, max_cost=budget, progress=False)
    return study.extrapolate().params


def optuna_copy(runs, budget, seed):
    """Tune the dearest size that allows 25 trials, and copy its best values."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    size = max((size for size in SIZES if 25 * cost(size) <= budget), key=cost)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(lambda trial: runs.loss(size, draw(trial)), n_trials=int(budget / cost(size)))
    return study.best_params


TUNERS = {"forktune": forecast, "optuna-copy": optuna_copy}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tuners", nargs="*", default=list(TUNERS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--budget", type=float, default=1.0)
    parser.add_argument("--cache", type=Path, default=Path("build/sizes_transformer.jsonl"))
    options = parser.parse_args()
    torch.set_num_threads(1)
    options.cache.parent.mkdir(exist_ok=True)
    runs = Runs(options.cache)
    grid = [dict(zip(GRID, values, strict=True)) for values in itertools.product(*GRID.values())]
    best = min(grid, key=lambda params: runs.loss(TARGET, params))
    least = runs.loss(TARGET, best)
    print(f"The best of {len(grid)} runs at the target: {least:.4f}, with {best}", flush=True)
    for name in options.tuners:
        guesses = (TUNERS[name](runs, options.budget, seed) for seed in range(options.seeds))
        over = [100 * (runs.loss(TARGET, guess) / least - 1) for guess in guesses]
        error = stats.t.ppf(0.975, len(over) - 1) * stats.sem(over)
        each = ", ".join(f"{percent:.1f}" for percent in over)
        print(f"{name:12} {statistics.mean(over):.2f}% ± {error:.2f}  ({each})", flush=True)


if __name__ == "__main__":
    main()
