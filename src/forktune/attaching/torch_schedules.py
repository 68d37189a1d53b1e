"""Making a trial's own settings win over the optimizer and schedules that it has loaded.

`trial.attach`, Lightning and Transformers all restore through `keep_settings`.
"""

import copy
import warnings
from collections.abc import Sequence
from inspect import signature
from typing import Any, TypeAlias

from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from forktune.attaching.contents import fingerprint
from forktune.attaching.settings import merged, rescaled

Setup: TypeAlias = dict[str, list[dict[str, Any]]]


class AppliedRate:
    """Notes the rate of each update. By a report, a schedule may have moved on to the next."""

    def __init__(self, optimizer: Any) -> None:
        self._rate: Any = None
        inner = getattr(optimizer, "optimizer", optimizer)  # Accelerate's wrapper has no hooks.
        if hasattr(inner, "_optimizer_step_post_hooks"):
            inner.register_step_post_hook(self._note)

    def read(self) -> float | None:
        return None if self._rate is None else float(self._rate)

    def _note(self, optimizer: Any, *_: object) -> None:
        group = optimizer.param_groups[0]
        rate = group.get("scheduled_lr", group.get("lr"))
        self._rate = rate.clone() if isinstance(rate, Tensor) else rate


def setup_of(optimizer: Optimizer, schedulers: Sequence[Any]) -> Setup:
    """Return the settings of an optimizer and its schedulers, before training or loading."""
    groups = [_settings(group) for group in optimizer.param_groups]
    return copy.deepcopy({"groups": groups, "schedulers": [s.state_dict() for s in schedulers]})


def keep_settings(
    optimizer: Optimizer,
    schedulers: Sequence[Any],
    own: Setup,
    donor: Setup,
    *,
    is_changed: bool,
    stretch: float = 1.0,
) -> None:
    """Put the `own` setup back, over the state that was loaded from the donor.

    A lone schedule that depends on the step alone is run again up to the donor's step, times
    `stretch`: how many steps the child takes for each of the donor's. A rate that was changed in
    any other way, such as on a plateau, keeps its ratio to the initial rate. `is_changed` says that
    the trial has other parameters, which a schedule's function can hold where no setup shows them.
    """
    if not is_changed and fingerprint(own) == fingerprint(donor):
        return
    groups, built = optimizer.param_groups, len(own["groups"])
    for index, group in enumerate(groups):
        # A group that was added in training, as by unfreezing, took its settings from the first.
        mine, theirs = (setup["groups"][index if index < built else 0] for setup in (own, donor))
        rate = group.get("lr")
        group.update(copy.deepcopy(mine) | merged(_settings(group), theirs, mine, _is_decay))
        if rate is not None:
            group["lr"] = rescaled(rate, *_initial_rates(theirs, mine))
    if len(schedulers) == 1 and len(groups) == built and _follows_the_step(schedulers[0]):
        for group, mine in zip(groups, own["groups"], strict=True):
            group["lr"] = copy.deepcopy(mine["lr"])
        _replay(schedulers[0], own["schedulers"][0], stretch)
        return
    for each, mine, theirs in zip(schedulers, own["schedulers"], donor["schedulers"], strict=True):
        state = merged(each.state_dict(), theirs, mine, _is_decay)
        if "_last_lr" in state:
            state["_last_lr"] = [copy.deepcopy(group["lr"]) for group in groups]
        each.load_state_dict(state)


def forget_moments(optimizer: Optimizer, own: Setup) -> None:
    """Drop what an optimizer has learnt of weights that are now shrunk, and keep its schedule."""
    optimizer.state.clear()
    for group, mine in zip(optimizer.param_groups, own["groups"], strict=False):
        scheduled = ("lr", "weight_decay", "momentum", "betas")
        group.update({key: copy.deepcopy(mine[key]) for key in mine if key not in scheduled})


def rate_ratio(own: Setup, donor: Setup) -> float:
    """Return the child's first learning rate over its donor's."""
    return float(rescaled(1.0, *_initial_rates(donor["groups"][0], own["groups"][0])))


def position(state: dict[str, Any]) -> Any:
    """Return a scheduler's step count. A chain keeps none, so its first member's is taken."""
    if "last_epoch" not in state and "_schedulers" in state:
        return position(state["_schedulers"][0])
    return state.get("last_epoch", 0)


def _settings(group: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in group.items() if key not in ("params", "param_names")}


def _initial_rates(*groups: dict[str, Any]) -> list[Any]:
    key = "initial_lr" if all("initial_lr" in group for group in groups) else "lr"
    return [group[key] for group in groups]


def _is_decay(key: object, donor: Any, own: Any) -> bool:
    return key == "weight_decay"


def _follows_the_step(scheduler: Any) -> bool:
    return (
        isinstance(scheduler, LRScheduler) and "metrics" not in signature(scheduler.step).parameters
    )


def _replay(scheduler: LRScheduler, start: dict[str, Any], stretch: float) -> None:
    loaded = scheduler.state_dict()
    steps = round((position(loaded) - position(start)) * stretch)
    scheduler.load_state_dict(copy.deepcopy(start))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
        for _ in range(steps):
            scheduler.step()
        # Warm restarts can be stepped by fractions of an epoch.
        if fraction := loaded.get("T_cur", 0) % 1:
            scheduler.step(steps + fraction)
