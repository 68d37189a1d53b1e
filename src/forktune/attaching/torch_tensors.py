"""Moving PyTorch's tensors into a checkpoint."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from forktune.attaching.parts import Notes, Part
from forktune.attaching.shards import Place, Stored, is_sharded, mapped


class TorchPart(Part):
    @staticmethod
    def export(state: Any, notes: Notes, stem: Path) -> None:
        torch.save(state, f"{stem}.pt")


def on_cpu(state: Any) -> Any:
    """Move a state's tensors to the CPU, so that it loads on a worker with another GPU, or none.

    Tied weights stay one tensor. A sharded tensor stays where it is, as it is written from there.
    """
    moved: dict[object, Any] = {}

    def move(_: Place, tensor: Any) -> Any:
        if not isinstance(tensor, torch.Tensor) or torch.nn.parameter.is_lazy(tensor):
            return tensor
        tensor = tensor.detach()
        if is_sharded(tensor):
            return tensor
        if tensor.is_cpu or tensor.layout != torch.strided:
            return tensor.cpu()
        place = (tensor.device, tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype)
        if place not in moved:
            moved[place] = tensor.cpu()
        return moved[place]

    return mapped(move, state)


def shapes_in(state: Mapping[str, Any]) -> dict[str, Any]:
    """Return the whole shape of each tensor. A lazy module's are yet unknown."""
    return {
        name: tuple(value.shape)
        if not torch.nn.parameter.is_lazy(value) and isinstance(value, torch.Tensor | Stored)
        else None
        for name, value in state.items()
    }
