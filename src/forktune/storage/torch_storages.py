"""Pickling the data of PyTorch's tensors as `torch.save` does, and loading it where it belongs."""

import io
import os
import sys
from typing import Any


class SeenStorages:
    """Pickle would write a storage again for each view of it, such as each weight of an LSTM."""

    def __init__(self) -> None:
        self._first: dict[object, object] = {}

    def reduce(self, value: Any) -> Any:
        """Return a reference to the first of its kind, if it is a storage that was met before."""
        kind = type(value)
        if kind.__module__ != "torch.storage" or kind.__name__ != "TypedStorage":
            return None
        data = vars(value)["_untyped_storage"]
        first = self._first.setdefault((data._cdata, value.dtype), value)  # noqa: SLF001
        return None if first is value else (list.pop, ([first],))


def refuse_a_shard(value: Any) -> None:
    """Its pickle would hold one rank's piece, which every rank would then load."""
    kind = type(value)
    is_sharded = kind.__name__ == "DTensor" and kind.__module__.startswith("torch.distributed")
    if is_sharded and value.device_mesh.size() > 1:
        raise TypeError("it holds a sharded tensor, which only trial.attach can save")


def load_storage(saved: bytes) -> Any:
    """Load it on the device that it was saved from, or on the CPU if that is gone.

    With several ranks, what one rank saved from its GPU goes to this rank's.
    """
    import torch

    def place(storage: Any, location: str) -> Any:
        kind, _, index = location.partition(":")
        devices = getattr(torch, kind, None)
        if kind == "cpu" or not hasattr(devices, "device_count"):
            return None
        own = _device_of_this_rank(devices)
        chosen = int(index or 0) if own is None else own
        if chosen >= devices.device_count():  # type: ignore[union-attr]
            return storage
        restore: Any = torch.serialization.default_restore_location
        return restore(storage, f"{kind}:{chosen}")

    return torch.load(io.BytesIO(saved), map_location=place, weights_only=False)


def _device_of_this_rank(devices: Any) -> int | None:
    """Return None in a process that trains alone."""
    distributed = sys.modules.get("torch.distributed")
    is_joined = distributed and distributed.is_available() and distributed.is_initialized()
    ranks = distributed.get_world_size() if distributed and is_joined else os.getenv("WORLD_SIZE")
    if int(ranks or 1) == 1 or not devices.device_count():
        return None
    if getattr(devices, "is_initialized", bool)() and (chosen := devices.current_device()):
        return int(chosen)
    rank = distributed.get_rank() if distributed and is_joined else 0
    return int(os.getenv("LOCAL_RANK") or rank) % int(devices.device_count())
