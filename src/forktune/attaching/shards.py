"""Tensors that are spread over a trial's ranks, and what stands for them in a pickled state.

`torch_shards` writes and reads their data. This module needs no PyTorch.
"""

import copy
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

# Inside a checkpoint, the folder of `torch.distributed.checkpoint`.
FOLDER = "forktune-shards"

# The keys that lead to a value in a nested state.
Place: TypeAlias = tuple[Any, ...]

_DTENSOR_MODULE = "torch.distributed.tensor"


@dataclass(frozen=True)
class Stored:
    """A sharded tensor on disk, which any number of ranks can read. Checkpoints name this class."""

    key: str
    shape: tuple[int, ...]
    dtype: Any
    # For each axis of its mesh, the tensor's dimension that was split along it, or None.
    splits: tuple[int | None, ...]
    # It is set as the state is read, since checkpoints move.
    folder: Path | None = None


def is_sharded(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get(_DTENSOR_MODULE), "DTensor", ()))


def is_under_fsdp(module: Any) -> bool:
    return isinstance(module, getattr(sys.modules.get("torch.distributed.fsdp"), "FSDPModule", ()))


def weights_of(module: Any) -> list[Any]:
    """Return those of a model's parameters that are sharded."""
    return list(filter(is_sharded, module.parameters()))


def splits_of(tensor: Any) -> tuple[int | None, ...]:
    return tuple(getattr(each, "dim", None) for each in tensor.placements)


def world_size() -> int:
    return int(sys.modules["torch.distributed"].get_world_size())


def found_in(state: Any) -> bool:
    """Return whether a state holds a sharded tensor, in memory or on disk."""
    marked = mapped(lambda _, e: None if isinstance(e, Stored) or is_sharded(e) else e, state)
    return marked is not state


def split(state: Any) -> tuple[Any, dict[str, Any]]:
    """Return the state with a `Stored` for each sharded tensor, and those tensors by key."""
    tensors: dict[str, Any] = {}

    def take_out(place: Place, value: Any) -> Any:
        if not is_sharded(value):
            return value
        key, mesh = ".".join(map(str, place)), value.device_mesh
        # Another group of ranks may hold other numbers under the same name, as in a pipeline.
        if first := int(mesh.mesh.min()):
            key += f"@{first}"
        while key in tensors:
            key += "'"
        tensors[key] = value
        return Stored(key, tuple(value.shape), value.dtype, splits_of(value))

    return mapped(take_out, state) if _DTENSOR_MODULE in sys.modules else state, tensors


def located(state: Any, checkpoint: Path) -> Any:
    """Return a state that was read from this folder, ready for its sharded tensors to be loaded."""
    if not (folder := checkpoint / FOLDER).is_dir():
        return state
    return mapped(
        lambda _, each: replace(each, folder=folder) if isinstance(each, Stored) else each, state
    )


def whole(state: Any, checkpoint: Path) -> Any:
    """Return a state that was read from this folder, with each sharded tensor as a plain one."""
    if not (checkpoint / FOLDER).is_dir():
        return state
    from forktune.attaching import torch_shards

    return torch_shards.load(located(state, checkpoint), None)


def mapped(change: Callable[[Place, Any], Any], state: Any, place: Place = ()) -> Any:
    """Change each value in nested dicts, lists and tuples. Only what then differs is copied."""
    if not isinstance(state, dict | list) and type(state) is not tuple:
        return change(place, state)
    items = state.items() if isinstance(state, dict) else enumerate(state)
    changed = {
        key: new for key, old in items if (new := mapped(change, old, (*place, key))) is not old
    }
    if not changed:
        return state
    # A copy keeps a state dict's type and metadata.
    result = list(state) if isinstance(state, tuple) else copy.copy(state)
    for key, new in changed.items():
        result[key] = new
    return tuple(result) if isinstance(state, tuple) else result
