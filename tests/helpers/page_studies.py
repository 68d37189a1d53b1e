"""Small studies of every kind that a page must show. Each is made in the database it is given."""

import math
import random

import forktune as ft

MARKUP = "<img src=x onerror=alert(1)></script><b>&amp;%{x}$y$"


def study_in(storage, name, **settings):
    return ft.Study(name, storage=storage, sampler=ft.RandomSampler(), **settings)


def descend(trial):
    """Noisy gradient descent, in which the best rate falls as the loss does."""
    lr = trial.suggest_float("lr", 1e-3, 0.4, log=True)
    momentum = trial.suggest_float("momentum", 0.1, 0.9)
    trial.suggest_categorical("activation", ["relu", "tanh", "gelu"])
    loss = trial.load_state(init=lambda: 2.0)
    for epoch in trial.steps():
        noise = random.Random(f"{trial.number} {epoch}").lognormvariate(0, 0.08)
        loss = (loss * (1 - lr * (0.6 + momentum)) + 0.3 * lr**2) * noise
        trial.report(loss, epoch, state=loss, metrics={"accuracy": math.exp(-loss)})


def learn(trial):
    """Accuracy that depends much on lr, a little on dropout, and not at all on the rest."""
    lr = trial.suggest_float("lr", 1e-5, 1e-1, log=True)
    dropout = trial.suggest_float("dropout", 0.0, 0.6)
    width = trial.suggest_int("width", 16, 512, log=True)
    if trial.suggest_categorical("optimizer", ["adam", "sgd"]) == "sgd":
        trial.suggest_bool("nesterov")
    if width > 420:
        raise MemoryError(f"Tried to allocate {width * 37} MiB")
    top = 0.95 - 0.07 * (math.log10(lr) + 3) ** 2 - 0.6 * (dropout - 0.2) ** 2
    for epoch in trial.steps():
        noise = random.Random(f"{trial.number} {epoch}").gauss(0, 0.006)
        trial.report(top * (1 - math.exp(-(epoch + 1) / 4)) + noise, epoch)


def pbt(storage):
    study = study_in(storage, "descent", unit="epoch", horizon=24, scheduler=ft.Pbt(4, sync=True))
    study.run(descend, trials=10, progress=False)
    return study


def asha(storage):
    settings = {"direction": "maximize", "unit": "epoch", "horizon": 27}
    study = study_in(storage, "classifier", scheduler=ft.AshaPruner(), **settings)
    study.run(learn, trials=60, progress=False)
    return study


def fan(storage):
    def play(trial):
        gamma = trial.suggest_float("gamma", 0.8, 0.999)
        entropy = trial.suggest_float("entropy", 1e-4, 1e-1, log=True)
        luck = random.Random(trial.seed + trial.number)
        top = 2000 * (gamma - 0.75) * luck.uniform(0.8, 1.1) - 500 * entropy
        trial.load_state()
        for step in trial.steps(every=1000):
            trial.report(top * (1 - math.exp(-step / 4000)) + luck.gauss(0, 8), step, state=0)

    settings = {"direction": "maximize", "horizon": 12_000, "replicates": 3}
    study = study_in(storage, "cartpole", scheduler=ft.AshaPruner(2000, 2), **settings)
    study.run(play, trials=8, progress=False)
    return study


def two_objectives(storage):
    def trade(trial):
        width, depth = trial.suggest_int("width", 8, 128), trial.suggest_int("depth", 1, 6)
        waste = trial.suggest_float("waste", 0, 0.1)
        return 1 - 2 / math.sqrt(width * depth + 8) - waste, width * depth**1.5 / 10

    study = study_in(storage, "accuracy and latency", direction=["maximize", "minimize"])
    study.run(trade, trials=40, progress=False)
    return study


def empty(storage):
    return study_in(storage, "nothing yet")


def all_failed(storage):
    study = study_in(storage, "broken", horizon=5)
    for number in range(7):
        trial = study.ask()
        size = trial.suggest_int("batch", 64, 4096)
        try:
            raise (
                KeyError("label") if number % 3 == 2 else MemoryError(f"{size * 3} MiB is too much")
            )
        except (KeyError, MemoryError) as error:
            study.tell(trial, error=error)
    return study


def hostile(storage):
    """Markup wherever a user's text can go, and every value that is not finite."""

    def objective(trial):
        x = trial.suggest_float(MARKUP, 0.1, 1.0)
        trial.suggest_categorical(f"kind {MARKUP}", [MARKUP, None, True, math.inf])
        trial.suggest_int("__proto__", 0, 2**70, frozen=True)
        trial.set_attr(MARKUP, {MARKUP: [MARKUP]})
        if trial.number == 2:
            raise ValueError(MARKUP)
        odd = {1: math.nan, 3: math.inf, 4: 1e308, 5: -math.inf}.get(trial.number)
        for step in trial.steps():
            trial.record_checkpoint(f"{MARKUP}{trial.number}@{step}")
            value = x / step if odd is None or (trial.number == 5 and step != 1) else odd
            trial.report(value, step, metrics={MARKUP: value})

    study = study_in(storage, MARKUP, unit=MARKUP, horizon=6, scheduler=ft.Pbt(2, sync=True))
    study.run(objective, trials=14, progress=False)
    return study


ALL = {make.__name__: make for make in (pbt, asha, fan, two_objectives, empty, all_failed, hostile)}
