"""Small PyTorch tasks for benchmarks/rehearsal.py, and a training loop with faults to plant."""

import copy
import math
import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pydoc_data.topics import topics
from typing import NamedTuple

import torch
from sklearn import datasets
from torch import nn, optim
from torch.optim import lr_scheduler, swa_utils

HORIZON, BATCHES, BATCH, DECAY = 16, 6, 32, 0.97
OMISSIONS = {
    "weights": "model",
    "moments": "optimizer",
    "schedule": "schedule",
    "average": "average",
}
# How the objective falls short of repeating itself. None of these is a fault.
NOISES = ("none", "order", "order, constant seed", "unrepeatable", "unrepeatable, order")
# It loops over trial.steps(), or over its own range; or it reports from another thread, so that its
# variables are out of sight, as those of a program that prints its reports are.
LOOPS = ("steps()", "own range", "reports alone")


class Task(NamedTuple):
    data: Callable
    model: Callable
    optimizer: Callable
    rates: tuple[float, float]
    schedule: Callable
    scores_errors: bool = False
    # Whether the average is a dict that is copied into a spare model, and not an AveragedModel.
    averages_by_hand: bool = False


def split(inputs, targets):
    inputs, targets = torch.as_tensor(inputs), torch.as_tensor(targets)
    if inputs.is_floating_point():
        inputs = ((inputs - inputs.mean(0)) / (inputs.std(0) + 0.1 * inputs.std())).float()
    if targets.is_floating_point():
        targets = ((targets - targets.mean()) / targets.std()).float()[:, None]
    order = torch.randperm(len(inputs), generator=torch.Generator().manual_seed(0))
    held_out, train = order[:200], order[200:]
    return inputs[train], targets[train], inputs[held_out], targets[held_out]


def characters():
    text = " ".join(" ".join(topics.values()).split()).encode("ascii", "ignore")[:20_000]
    pieces = torch.tensor(list(text)).view(-1, 5)
    return pieces[:, :4], pieces[:, 4]


def mlp(inputs, outputs, *middle):
    return nn.Sequential(nn.Linear(inputs, 24), *middle, nn.ReLU(), nn.Linear(24, outputs))


def conv():
    layers = [nn.Unflatten(1, (1, 8, 8)), nn.Conv2d(1, 6, 3, 2), nn.ReLU(), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(54, 10))


DESIGN = {
    "moons": Task(
        lambda: datasets.make_moons(800, noise=0.25, random_state=0),
        lambda: mlp(2, 2),
        optim.Adam,
        (3e-3, 0.3),
        lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, HORIZON),
    ),
    "clusters": Task(
        lambda: datasets.make_classification(900, 12, n_informative=8, n_classes=3, random_state=0),
        lambda: mlp(12, 3, nn.Dropout(0.1)),
        optim.AdamW,
        (1e-3, 0.1),
        lambda optimizer: lr_scheduler.ExponentialLR(optimizer, 0.85),
        scores_errors=True,
    ),
    "friedman": Task(
        lambda: datasets.make_friedman1(800, noise=0.5, random_state=0),
        lambda: mlp(10, 1),
        lambda weights, lr: optim.SGD(weights, lr, momentum=0.9),
        (1e-3, 0.1),
        lambda optimizer: lr_scheduler.StepLR(optimizer, 6, 0.3),
        averages_by_hand=True,
    ),
}
HELD_OUT = {
    "digits": Task(
        lambda: datasets.load_digits(return_X_y=True),
        conv,
        optim.AdamW,
        (3e-3, 0.2),
        lambda optimizer: lr_scheduler.LinearLR(optimizer, 1.0, 0.02, HORIZON),
        scores_errors=True,
    ),
    "characters": Task(
        characters,
        lambda: nn.Sequential(nn.Embedding(128, 8), nn.Flatten(), mlp(32, 128, nn.LayerNorm(24))),
        optim.RMSprop,
        (1e-3, 0.05),
        lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda k: min(k + 1, 3) / (3 + k)),
    ),
    "cancer": Task(
        lambda: datasets.load_breast_cancer(return_X_y=True),
        lambda: mlp(30, 2, nn.Dropout(0.2)),
        lambda weights, lr: optim.SGD(weights, lr, momentum=0.9, nesterov=True),
        (1e-3, 0.3),
        lambda optimizer: lr_scheduler.MultiStepLR(optimizer, [10, 14], 0.1),
        averages_by_hand=True,
    ),
    "diabetes": Task(
        lambda: datasets.load_diabetes(return_X_y=True),
        lambda: mlp(10, 1),
        optim.NAdam,
        (1e-3, 0.1),
        lambda optimizer: lr_scheduler.CosineAnnealingWarmRestarts(optimizer, HORIZON),
    ),
}
TASKS = DESIGN | HELD_OUT


@cache
def data_of(name):
    return split(*TASKS[name].data())


class Average:
    def __init__(self, model):
        self.shadow = copy.deepcopy(model.state_dict())

    def update_parameters(self, model):
        for name, weights in model.state_dict().items():
            self.shadow[name].lerp_(weights, 1 - DECAY)

    def state_dict(self):
        return self.shadow

    def load_state_dict(self, shadow):
        self.shadow = shadow


def loss_of(outputs, targets):
    is_regression = targets.is_floating_point()
    return (nn.functional.mse_loss if is_regression else nn.functional.cross_entropy)(
        outputs, targets
    )


def train(trial, *, name, omitted=None, noise="none", loop="steps()", averaged=False):
    """`loop` is how much of it the rehearsal can see: see LOOPS."""
    task, (inputs, targets, *held_out) = TASKS[name], data_of(name)
    seed = 0 if "constant" in noise else trial.seed
    torch.manual_seed(seed)
    order, model = torch.Generator().manual_seed(seed), task.model()
    optimizer = task.optimizer(model.parameters(), trial.suggest_float("lr", *task.rates, log=True))
    schedule = task.schedule(optimizer)
    if task.averages_by_hand:
        average, scored = Average(model), copy.deepcopy(model)
    else:
        update = swa_utils.get_ema_multi_avg_fn(DECAY)
        average = scored = swa_utils.AveragedModel(model, multi_avg_fn=update)
    parts = {"model": model, "optimizer": optimizer, "schedule": schedule, "average": average}
    parts.pop(OMISSIONS.get(omitted), None)
    if state := trial.load_state():
        for key, part in parts.items():
            part.load_state_dict(state[key])
        # Each omission is planted alone: the rate stays with the schedule, and not the moments.
        rate = schedule.base_lrs[0] if omitted == "schedule" else state["rate"]
        optimizer.param_groups[0]["lr"] = rate
        if "order" not in noise:
            order.set_state(state["order"])
            torch.set_rng_state(state["dropout"])
    for step in trial.steps() if loop == "steps()" else range(trial.start_step + 1, HORIZON + 1):
        for batch in torch.randperm(len(inputs), generator=order)[: BATCHES * BATCH].split(BATCH):
            optimizer.zero_grad()
            loss_of(model(inputs[batch]), targets[batch]).backward()
            if "unrepeatable" in noise:
                jitter(model)
            optimizer.step()
            average.update_parameters(model)
        schedule.step()
        if task.averages_by_hand:
            scored.load_state_dict(average.shadow)
        state = {key: part.state_dict() for key, part in parts.items()}
        state |= {"rate": optimizer.param_groups[0]["lr"], "order": order.get_state()}
        score = evaluate(scored if averaged else model, *held_out, errors=task.scores_errors)
        state["dropout"] = torch.get_rng_state()
        if loop == "reports alone":
            with ThreadPoolExecutor(1) as elsewhere:
                elsewhere.submit(trial.report, score, step, state=state).result()
        else:
            trial.report(score, step, state=state)


def jitter(model):
    """Move each gradient by about half precision's rounding, differently on every run."""
    entropy = torch.Generator().manual_seed(secrets.randbits(63))
    for weights in model.parameters():
        weights.grad *= 1 + 1e-3 * torch.randn(weights.shape, generator=entropy)


@torch.no_grad()
def evaluate(model, inputs, targets, *, errors):
    outputs = model.eval()(inputs)
    score = (outputs.argmax(1) != targets).float().mean() if errors else loss_of(outputs, targets)
    return score.item() if score.isfinite() else math.inf
