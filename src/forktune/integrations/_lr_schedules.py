"""Making a fork's hyperparameters win over the donor's optimizer and learning-rate schedule."""

import copy
import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

Setup: TypeAlias = dict[str, list[dict[str, Any]]]


def setup_of(optimizer: Optimizer, schedulers: Sequence[Any]) -> Setup:
    """Return the settings of an optimizer and its schedulers, before training or loading."""
    groups = [
        {key: value for key, value in group.items() if key != "params"}
        for group in optimizer.param_groups
    ]
    return copy.deepcopy({"groups": groups, "schedulers": [s.state_dict() for s in schedulers]})


def apply_mutation(
    optimizer: Optimizer, schedulers: Sequence[Any], own: Setup, donor: Setup
) -> None:
    """Put the child's `own` setup back, over the state that was loaded from the donor.

    A schedule that depends on the step alone is run again up to the donor's step. A rate that
    was changed in any other way, such as on a plateau, keeps its ratio to the initial rate.
    """
    replayed = any(map(_follows_the_step, schedulers))
    for group, mine, theirs in zip(
        optimizer.param_groups, own["groups"], donor["groups"], strict=False
    ):
        rate = group["lr"]
        group.update(copy.deepcopy(mine))
        if not replayed and theirs["lr"]:
            group["lr"] = mine["lr"] * (rate / theirs["lr"])
    for scheduler, mine, theirs in zip(
        schedulers, own["schedulers"], donor["schedulers"], strict=True
    ):
        if _follows_the_step(scheduler):
            _replay(scheduler, mine)
        else:
            changed = {key: value for key, value in mine.items() if value != theirs.get(key)}
            scheduler.load_state_dict(scheduler.state_dict() | changed)


def _follows_the_step(scheduler: object) -> bool:
    return isinstance(scheduler, LRScheduler) and not isinstance(scheduler, ReduceLROnPlateau)


def _replay(scheduler: LRScheduler, start: dict[str, Any]) -> None:
    steps = _position(scheduler.state_dict()) - _position(start)
    scheduler.load_state_dict(copy.deepcopy(start))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
        for _ in range(steps):
            scheduler.step()


def _position(state: dict[str, Any]) -> int:
    """Return a scheduler's step count. A chain keeps none, so its first member's is taken."""
    return state["last_epoch"] if "last_epoch" in state else _position(state["_schedulers"][0])
