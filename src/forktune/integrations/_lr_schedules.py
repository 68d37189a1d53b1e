"""Making a fork's hyperparameters win over the donor's optimizer and learning-rate schedule."""

import copy
import warnings
from collections.abc import Sequence
from inspect import signature
from typing import Any, TypeAlias

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

Setup: TypeAlias = dict[str, list[dict[str, Any]]]


def setup_of(optimizer: Optimizer, schedulers: Sequence[Any]) -> Setup:
    """Return the settings of an optimizer and its schedulers, before training or loading."""
    groups = [
        {key: value for key, value in group.items() if key != "params"}
        for group in optimizer.param_groups
    ]
    return copy.deepcopy({"groups": groups, "schedulers": [s.state_dict() for s in schedulers]})


def apply_mutation(
    optimizer: Optimizer,
    schedulers: Sequence[Any],
    own: Setup,
    donor: Setup,
    stretches: Sequence[float],
) -> None:
    """Put the child's `own` setup back, over the state that was loaded from the donor.

    A schedule that depends on the step alone is run again up to the donor's step, times its
    stretch: how many of its steps the child takes for each of the donor's. A rate that was changed
    in any other way, such as on a plateau, keeps its ratio to the initial rate.
    """
    replayed = any(map(_follows_the_step, schedulers))
    for group, mine, theirs in zip(
        optimizer.param_groups, own["groups"], donor["groups"], strict=False
    ):
        rate = group["lr"]
        group.update(copy.deepcopy(mine))
        if not replayed and theirs["lr"]:
            group["lr"] = mine["lr"] * (rate / theirs["lr"])
    # A group that was added in training, as by unfreezing, took its settings from the first.
    mine, theirs = own["groups"][0], donor["groups"][0]
    for group in optimizer.param_groups[len(own["groups"]) :]:
        rate = group["lr"] * rate_ratio(own, donor)
        group |= {key: mine[key] for key in mine if group.get(key) == theirs.get(key)} | {
            "lr": rate
        }
    for scheduler, mine, theirs, stretch in zip(
        schedulers, own["schedulers"], donor["schedulers"], stretches, strict=True
    ):
        if _follows_the_step(scheduler):
            _replay(scheduler, mine, stretch)
        else:
            changed = {key: value for key, value in mine.items() if value != theirs.get(key)}
            scheduler.load_state_dict(scheduler.state_dict() | changed)


def rate_ratio(own: Setup, donor: Setup) -> float:
    """Return the child's first learning rate over its donor's."""
    mine, theirs = (setup["groups"][0] for setup in (own, donor))
    key = "initial_lr" if "initial_lr" in mine and "initial_lr" in theirs else "lr"
    return float(mine[key] / theirs[key]) if theirs[key] else 1.0


def _follows_the_step(scheduler: Any) -> bool:
    return (
        isinstance(scheduler, LRScheduler) and "metrics" not in signature(scheduler.step).parameters
    )


def _replay(scheduler: LRScheduler, start: dict[str, Any], stretch: float) -> None:
    steps = round((_position(scheduler.state_dict()) - _position(start)) * stretch)
    scheduler.load_state_dict(copy.deepcopy(start))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
        for _ in range(steps):
            scheduler.step()


def _position(state: dict[str, Any]) -> int:
    """Return a scheduler's step count. A chain keeps none, so its first member's is taken."""
    return state["last_epoch"] if "last_epoch" in state else _position(state["_schedulers"][0])
