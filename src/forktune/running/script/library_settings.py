"""Carrying the global generators and switches of `random`, NumPy and PyTorch, and MLflow's
store, to workers.

The first worker goes on where the script's generators stand, as the script itself would. Each
other is seeded from them, so that no two draw the same numbers.
"""

import os
import pickle
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from types import ModuleType
from typing import Any

# Under `torch.backends`. A backend's own precision comes after the one that it would inherit.
_TORCH_SWITCHES = (
    *("cudnn.enabled", "cudnn.benchmark", "cudnn.deterministic", "cudnn.allow_tf32"),
    *("fp32_precision", "cudnn.fp32_precision", "cuda.matmul.fp32_precision"),
    *("cudnn.conv.fp32_precision", "cudnn.rnn.fp32_precision"),
    *(f"mkldnn.{operation}.fp32_precision" for operation in ("matmul", "conv", "rnn")),
    *(f"cuda.matmul.allow_{kind}_reduced_precision_reduction" for kind in ("fp16", "bf16")),
)


def capture() -> dict[str, bytes]:
    """Return the settings of those that are imported. As bytes, since loading them may import."""
    found = {
        name: read(module) for name, read in _READERS.items() if (module := sys.modules.get(name))
    }
    return {name: pickle.dumps(settings) for name, settings in found.items()}


def apply(module: ModuleType, settings: bytes, ordinal: int) -> None:
    seed = zlib.crc32(settings, ordinal) if ordinal else None
    _WRITERS[module.__name__](module, pickle.loads(settings), seed)


def _write_generator(random: Any, state: Any, seed: int | None) -> None:
    restore = random.setstate if random.__name__ == "random" else random.set_state
    restore(state) if seed is None else random.seed(seed)


def _read_numpy_generator(random: Any) -> Any:
    kind, key, *rest = random.get_state()
    return (kind, key.tolist(), *rest)


def _read_torch(torch: Any) -> Any:
    return (
        torch.initial_seed(),
        torch.get_rng_state().tolist(),
        str(torch.get_default_dtype()).removeprefix("torch."),
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
        _precision(torch),
        {name: _switch(torch, name) for name in _TORCH_SWITCHES},
        _default_device(torch),
    )


def _switch(torch: Any, name: str) -> Any:
    """Return None if this release lacks it, or if a newer switch has overruled it."""
    with suppress(AttributeError, RuntimeError):
        return attrgetter(name)(torch.backends)
    return None


def _default_device(torch: Any) -> str | None:
    """Return the one that was set. `get_default_device` would start CUDA to find its index."""
    context = getattr(getattr(torch, "_GLOBAL_DEVICE_CONTEXT", None), "device_context", None)
    return None if context is None else str(context.device)


def _precision(torch: Any) -> str | None:
    with suppress(RuntimeError):  # It has no one answer if it was set for each backend.
        return str(torch.get_float32_matmul_precision())
    return None


def _write_torch(torch: Any, settings: Any, seed: int | None) -> None:
    first_seed, state, dtype, deterministic, warn_only, precision, switches, device = settings
    torch.manual_seed(first_seed if seed is None else seed)
    if seed is None:
        torch.set_rng_state(torch.tensor(state, dtype=torch.uint8, device="cpu"))
    torch.set_default_dtype(getattr(torch, dtype))
    if deterministic:
        torch.use_deterministic_algorithms(True, warn_only=warn_only)
    if precision not in (None, _precision(torch)):
        torch.set_float32_matmul_precision(precision)
    for name, value in switches.items():
        if value not in (None, _switch(torch, name)):
            owner, _, switch = f"backends.{name}".rpartition(".")
            setattr(attrgetter(owner)(torch), switch, value)
    if device:
        torch.set_default_device(device)


def _read_mlflow(mlflow: Any) -> Any:
    """Return where it logs. That reaches a child through the environment, but not a cluster."""
    names = ("MLFLOW_EXPERIMENT_ID", "MLFLOW_EXPERIMENT_NAME")
    return mlflow.get_tracking_uri(), {
        name: os.environ[name] for name in names if name in os.environ
    }


def _write_mlflow(mlflow: Any, settings: Any, _: int | None) -> None:
    mlflow.set_tracking_uri(settings[0])
    os.environ.update(settings[1])


_READERS: dict[str, Callable[[Any], Any]] = {
    "random": lambda random: random.getstate(),
    "numpy": lambda numpy: numpy.geterr(),
    "numpy.random": _read_numpy_generator,
    "torch": _read_torch,
    "mlflow": _read_mlflow,
}
_WRITERS: dict[str, Callable[[Any, Any, int | None], None]] = {
    "random": _write_generator,
    "numpy": lambda numpy, errors, _: numpy.seterr(**errors),
    "numpy.random": _write_generator,
    "torch": _write_torch,
    "mlflow": _write_mlflow,
}
