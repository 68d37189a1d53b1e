"""What the integrations that are built on PyTorch share."""

import copy
import random
from collections.abc import MutableMapping
from typing import Any

import numpy as np
import torch

from forktune.core.decisions import ShrinkPerturb


def generator_states() -> dict[str, Any]:
    """Return the random generators' states, so that a resumed trial does not repeat its draws."""
    return {
        "python": random.getstate(),
        "numpy": np.random.get_state(),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else [],  # type: ignore[no-untyped-call]
    }


def restore_generators(states: dict[str, Any]) -> None:
    random.setstate(states["python"])
    np.random.set_state(states["numpy"])
    torch.set_rng_state(states["torch"])
    torch.cuda.set_rng_state_all(states["cuda"][: torch.cuda.device_count()])


def shrink_and_perturb(
    weights: MutableMapping[str, Any], fresh: torch.nn.Module, mode: ShrinkPerturb
) -> None:
    """Mix the parameters of a module that was just built into the saved `weights`."""
    for name, parameter in fresh.named_parameters(remove_duplicate=False):
        if parameter.requires_grad:  # A frozen backbone could never learn its weights again.
            weights[name] = mode.shrink * weights[name] + mode.noise * parameter.detach().cpu()


def on_cpu(state: Any) -> Any:
    """Move a state's tensors to the CPU, so that it loads on a worker with another GPU, or none."""
    if isinstance(state, torch.Tensor):
        return state.detach().cpu()
    if isinstance(state, dict):
        # A copy keeps a state dict's type and metadata.
        moved = copy.copy(state)
        for key, item in state.items():
            moved[key] = on_cpu(item)
        return moved
    return [on_cpu(item) for item in state] if type(state) is list else state
