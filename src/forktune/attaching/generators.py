"""The global random generators of Python, NumPy and PyTorch."""

import random
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from forktune.attaching.contents import fingerprint


def capture() -> dict[str, Any]:
    """Return the states of those that are imported."""
    states: dict[str, Any] = {"python": random.getstate()}
    if numpy_random := sys.modules.get("numpy.random"):
        states["numpy"] = numpy_random.get_state(legacy=False)
    if torch := sys.modules.get("torch"):
        states["torch"] = torch.get_rng_state()
        # There are none until CUDA is initialised.
        states["cuda"] = [each.get_state() for each in torch.cuda.default_generators]
    return states


def changed(states: Mapping[str, Any], earlier: Mapping[str, Any]) -> dict[str, Any]:
    """Return the states that are not as they were."""
    return {
        name: state
        for name, state in states.items()
        if name not in earlier or _comparable(state) != _comparable(earlier[name])
    }


def prints_of(states: Mapping[str, Any]) -> dict[str, str]:
    return {name: fingerprint(state) for name, state in states.items()}


def restore(states: Mapping[str, Any]) -> None:
    if "python" in states:
        random.setstate(states["python"])
    if "numpy" in states:
        import numpy as np

        np.random.set_state(states["numpy"])
    if "torch" in states or states.get("cuda"):
        import torch

        if "torch" in states:
            torch.set_rng_state(states["torch"])
        if states.get("cuda") and torch.cuda.is_available():
            # Or a seed that still waits for CUDA to start would win.
            torch.cuda.init()  # type: ignore[no-untyped-call]
            for generator, state in zip(
                torch.cuda.default_generators, states["cuda"], strict=False
            ):
                generator.set_state(state)


@contextmanager
def untouched() -> Iterator[None]:
    """Undo whatever the block draws."""
    before = capture()
    try:
        yield
    finally:
        restore(before)


def _comparable(state: Any) -> Any:
    if isinstance(state, dict | list):
        return [
            _comparable(each) for each in (state.values() if isinstance(state, dict) else state)
        ]
    array = state.numpy() if hasattr(state, "numpy") else state
    return array.tobytes() if hasattr(array, "tobytes") else array
