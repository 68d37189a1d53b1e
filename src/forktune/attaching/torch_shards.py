"""Writing and reading sharded tensors with `torch.distributed.checkpoint`.

Each rank writes only its own pieces, and reads only those that it needs, whoever wrote them.
"""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import tensor as dtensor
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.filesystem import FileSystemReader, FileSystemWriter
from torch.distributed.checkpoint.state_dict_loader import load as load_in_place
from torch.distributed.checkpoint.state_dict_saver import save
from torch.distributed.tensor import Replicate, Shard

from forktune.attaching.shards import FOLDER, Place, Stored, is_sharded, mapped, splits_of
from forktune.core.errors import InvalidArgumentError


def write(
    tensors: Mapping[str, Any], checkpoint: Path, checksum: Callable[[Path], int], *, sync: bool
) -> dict[str, int]:
    """All ranks call it at once. Return the checksums of their files, each made by its writer."""
    folder = checkpoint / FOLDER
    state = {key: _summed(tensor) for key, tensor in tensors.items()}
    # PyTorch's own checksums would be a second pass over the data, and it never reads them.
    had_checksums = torch.serialization.get_crc32_options()
    torch.serialization.set_crc32_options(False)
    try:
        save(state, storage_writer=FileSystemWriter(folder, sync_files=False))
    except CheckpointException as error:
        raise _cause_of(error) from None
    finally:
        torch.serialization.set_crc32_options(had_checksums)
    own = list(folder.glob(f"__{dist.get_rank()}_*"))
    with ThreadPoolExecutor(1) as pool:  # The disk and the processor work side by side.
        synced = pool.map(_sync, own if sync else ())
        checksums = {f"{FOLDER}/{path.name}": checksum(path) for path in own}
        list(synced)
    by_rank: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(by_rank, checksums)
    return {name: value for each in by_rank for name, value in each.items()}


def load(saved: Any, own: Any, *, in_place: bool = False, weights: Sequence[Any] = ()) -> Any:
    """Return the `saved` state with its tensors laid out like those at the same places in `own`.

    A sharded one with no counterpart follows the closest of the sharded `weights`, or with none is
    read whole. With `in_place`, the counterparts themselves are filled. No rank waits for another.
    """
    targets: dict[Path, dict[str, Any]] = {}

    def lay_out(place: Place, value: Any) -> Any:
        like = _at(own, place)
        if isinstance(value, Stored) and value.folder:
            fits = in_place and isinstance(like, torch.Tensor) and like.shape == value.shape
            like = like if isinstance(like, torch.Tensor) else _closest(value, weights)
            target = like.detach() if fits else _empty(value, like)
            return targets.setdefault(value.folder, {}).setdefault(value.key, target)
        if _is_plain(value) and is_sharded(like):
            placements = like.placements if value.shape == like.shape else None
            return dtensor.distribute_tensor(
                value, like.device_mesh, placements, src_data_rank=None
            )
        return value

    state = mapped(lay_out, saved)
    for folder, tensors in targets.items():
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "torch.distributed is disabled")
                load_in_place(tensors, storage_reader=FileSystemReader(folder), no_dist=True)
        except CheckpointException as error:
            raise _cause_of(error) from None
    return state


def load_moments(saved: Any, optimizer: Any, *, was_sharded: bool, ranks_differ: bool) -> Any:
    """Return an optimizer's saved state dict, with the moments laid out like its parameters."""
    parameters = dict(enumerate(e for group in optimizer.param_groups for e in group["params"]))

    def counterpart(place: Place, moment: Any) -> Any:
        parameter = parameters.get(place[0])
        if isinstance(moment, Stored):
            return parameter
        if not (_is_plain(moment) and moment.ndim and is_sharded(parameter)):
            return None  # Such as a count of steps.
        if was_sharded and ranks_differ and moment.numel() > 1:
            raise InvalidArgumentError(
                f"The optimizer keeps {place[-1]!r} in a plain tensor on each rank, which cannot "
                "be divided among another number of ranks. Resume on as many as saved it."
            )
        return None if was_sharded else parameter

    return saved | {"state": load(saved["state"], mapped(counterpart, saved["state"]))}


def _at(state: Any, place: Place) -> Any:
    for key in place:
        if isinstance(state, list | tuple):
            state = state[key] if isinstance(key, int) and key < len(state) else None
        else:
            state = state.get(key) if isinstance(state, dict) else None
    return state


def _is_plain(value: object) -> bool:
    return isinstance(value, torch.Tensor) and not is_sharded(value)


def _closest(stored: Stored, weights: Sequence[Any]) -> Any:
    """Return the weight that it most likely goes with, as a moving average does."""

    def likeness(weight: Any) -> tuple[bool, bool]:
        return weight.shape == stored.shape, splits_of(weight) == stored.splits

    return max(weights, key=likeness, default=None)


def _empty(stored: Stored, like: Any) -> Any:
    if not is_sharded(like):
        return torch.empty(stored.shape, dtype=stored.dtype, device="cpu")
    if like.shape == stored.shape:
        return torch.empty_like(like, dtype=stored.dtype, requires_grad=False)
    mesh = like.device_mesh
    splits = stored.splits if len(stored.splits) == mesh.ndim else (None,) * mesh.ndim
    placements = [Replicate() if dim is None else Shard(dim) for dim in splits]
    return dtensor.empty(stored.shape, dtype=stored.dtype, device_mesh=mesh, placements=placements)


def _summed(tensor: Any) -> Any:
    """Where each rank holds a term of a sum, only one rank's would be written."""
    placements = tuple(Replicate() if each.is_partial() else each for each in tensor.placements)
    return tensor if placements == tensor.placements else tensor.redistribute(placements=placements)


def _cause_of(error: CheckpointException) -> Exception:
    """That is no `Exception`, and holds each rank's own."""
    rank, (cause, _) = min(error.failures.items())
    if isinstance(cause, OSError):
        return cause
    return InvalidArgumentError(f"torch.distributed.checkpoint failed on rank {rank}: {cause!r}.")


def _sync(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file)
