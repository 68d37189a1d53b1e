"""Flax NNX's modules, generators and optimizers."""

from pathlib import Path
from typing import Any, TypeAlias

import jax
import numpy as np
from flax import nnx, serialization, traverse_util

from forktune.attaching.parts import Notes, Part, Start
from forktune.attaching.settings import merged, require_same_shapes
from forktune.core.errors import InvalidArgumentError

Flat: TypeAlias = dict[tuple[Any, ...], Any]

# What `optax.inject_hyperparams` keeps beside its count of steps. None of it is a moment.
_INJECTED = {"count", "hyperparams", "hyperparams_states", "inner_state"}


class Node(Part):
    """Its state dict is NNX's pure one, which `nnx.update` takes."""

    has_weights = True

    def __init__(self, target: Any) -> None:
        super().__init__(target)
        arrays, weights = _flat(target), _flat(target, nnx.Param)
        if not all(getattr(each, "is_fully_addressable", True) for each in arrays.values()):
            raise InvalidArgumentError(
                "trial.attach cannot save arrays that are spread over several JAX processes. "
                "Save them with Orbax, in trial.checkpoint_dir()."
            )
        self._built = _scalars({path: arrays[path] for path in arrays.keys() - weights.keys()})

    def capture(self) -> Any:
        arrays = _flat(self.target).items()
        return traverse_util.unflatten_dict(
            {path: each if _is_key(each) else np.asarray(each) for path, each in arrays}
        )

    def notes(self) -> Notes:
        return {"built": self._built}

    def restore(self, state: Any, notes: Notes, start: Start) -> None:
        saved, own = traverse_util.flatten_dict(state), _flat(self.target)
        require_same_shapes(_shapes(saved), _shapes(own))
        for path in notes["built"].keys() & self._built.keys():
            values = (saved[path].item(), notes["built"][path], self._built[path])
            if start.is_changed or "hyperparams" in path:
                value = merged(*values, _in_any_precision(start), path=path)
                saved[path] = np.asarray(value, saved[path].dtype)
        if start.restart:
            saved |= self._restarted(saved, own, start)
        placed = {path: _placed(saved[path], like) for path, like in own.items()}
        nnx.update(self.target, traverse_util.unflatten_dict(placed))

    @staticmethod
    def export(state: Any, notes: Notes, stem: Path) -> None:
        plain = jax.tree.map(lambda x: jax.random.key_data(x) if _is_key(x) else x, state)
        Path(f"{stem}.msgpack").write_bytes(serialization.to_bytes(plain))

    def _restarted(self, saved: Flat, own: Flat, start: Start) -> Flat:
        assert start.restart
        shrink, noise = start.restart.shrink, start.restart.noise
        return {
            path: (shrink * saved[path] + noise * own[path]).astype(saved[path].dtype)
            for path in _flat(self.target, nnx.Param)
        }


class Optimizer(Node):
    """Optax keeps its settings in its functions, and a schedule's position as a count."""

    has_weights = False

    @property
    def learning_rate(self) -> float | None:
        """Known only under `optax.inject_hyperparams`."""
        wanted = ("hyperparams", "learning_rate")
        rates = (each for path, each in _flat(self.target).items() if path[-2:] == wanted)
        return next(map(float, rates), None)

    def _restarted(self, saved: Flat, own: Flat, start: Start) -> Flat:
        """Return the moments as they were built, with the counts that correct their bias."""
        counters = {path[:-1] for path in own if path[-1] == "count"}
        of_schedules = {
            (*node, "count")
            for node in counters
            if all(path[len(node)] in _INJECTED for path in own if path[: len(node)] == node)
        }
        kept = {("step",), *of_schedules, *(path for path in own if "hyperparams" in path)}
        return {path: own[path] for path in own.keys() - kept}


def _flat(node: Any, *kinds: Any) -> Flat:
    return dict(traverse_util.flatten_dict(nnx.to_pure_dict(nnx.state(node, *kinds))))


def _is_key(array: Any) -> bool:
    return isinstance(array, jax.Array) and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def _scalars(arrays: Flat) -> Flat:
    return {
        path: np.asarray(each).item()
        for path, each in arrays.items()
        if not _is_key(each) and np.shape(each) == ()
    }


def _shapes(arrays: Flat) -> dict[str, Any]:
    return {".".join(map(str, path)): np.shape(each) for path, each in arrays.items()}


def _in_any_precision(start: Start) -> Any:
    """Return `start.scales`, for numbers that were rounded to single precision."""
    drawn = [pair for pair in start.changes.values() if all(isinstance(x, float) for x in pair)]
    return lambda key, *built: (
        start.scales(key, *built) or any(np.allclose(built, pair, 1e-6, 0) for pair in drawn)
    )


def _placed(saved: Any, like: Any) -> Any:
    """Return it on the devices of the array that it replaces, and split over them as that is."""
    if not isinstance(like, jax.Array):
        return saved if isinstance(like, np.ndarray) else type(like)(saved)
    return jax.device_put(saved, like.sharding if getattr(like, "committed", False) else None)
