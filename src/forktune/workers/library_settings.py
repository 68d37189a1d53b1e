"""Carrying the global generators and switches of `random`, NumPy and PyTorch to workers.

The first worker goes on where the script's generators stand, as the script itself would. Each
other is seeded from them, so that no two draw the same numbers.
"""

import pickle
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any

_TORCH_SWITCHES = ("benchmark", "deterministic")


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
        {name: getattr(torch.backends.cudnn, name) for name in _TORCH_SWITCHES},
    )


def _precision(torch: Any) -> str | None:
    with suppress(RuntimeError):  # It has no one answer if it was set for each backend.
        return str(torch.get_float32_matmul_precision())
    return None


def _write_torch(torch: Any, settings: Any, seed: int | None) -> None:
    first_seed, state, dtype, deterministic, warn_only, precision, switches = settings
    torch.manual_seed(first_seed if seed is None else seed)
    if seed is None:
        torch.set_rng_state(torch.tensor(state, dtype=torch.uint8))
    torch.set_default_dtype(getattr(torch, dtype))
    if deterministic:
        torch.use_deterministic_algorithms(True, warn_only=warn_only)
    if precision not in (None, _precision(torch)):
        torch.set_float32_matmul_precision(precision)
    for name, value in switches.items():
        setattr(torch.backends.cudnn, name, value)


_READERS: dict[str, Callable[[Any], Any]] = {
    "random": lambda random: random.getstate(),
    "numpy": lambda numpy: numpy.geterr(),
    "numpy.random": _read_numpy_generator,
    "torch": _read_torch,
}
_WRITERS: dict[str, Callable[[Any, Any, int | None], None]] = {
    "random": _write_generator,
    "numpy": lambda numpy, errors, _: numpy.seterr(**errors),
    "numpy.random": _write_generator,
    "torch": _write_torch,
}
