"""Taking stock of the objective's variables, to see which of them a resume did not restore."""

import inspect
import os
import random
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType, FunctionType, ModuleType
from typing import Any

from msgspec.structs import replace

from forktune.attaching.shards import is_sharded, is_under_fsdp
from forktune.core.events import Inventory
from forktune.core.rehearsal_verdict import MACHINE
from forktune.trial.state_digest import (
    LIBRARIES,
    digest_of,
    is_a,
    is_array,
    is_float_array,
    is_opaque,
    leaves_of,
    local,
    parts_of,
)

_DEEPEST, _MOST_LOOKED_AT, _MOST_PARTS, _MOST_OF_A_KIND = 5, 5000, 32, 32
_UNSEEN = "what cannot be seen"
# Their next rate follows from the last, or from a function that may allow for the resume.
_NEED_NO_POSITION = frozenset({"ExponentialLR", "LambdaLR", "MultiplicativeLR"})


def take_inventory() -> Inventory:
    """Return digests of what the calling objective holds, by the names that it gave them."""
    return _Stocktaking().inventory


def completed_at_report(inventory: Inventory | None) -> Inventory:
    """Return one from the top of the loop, with its sources of chance as they are now.

    One that was never drawn from does not matter, nor does one that the loop seeds itself. If the
    top of the loop was not seen, only what counts steps is listed, since noise hardly moves that.
    """
    if inventory is None:
        return Inventory(counts=_Stocktaking().counts, chance={_UNSEEN: None})
    before, now = inventory.chance, take_inventory().chance
    used = {name: each for name, each in now.items() if each not in (None, before.get(name))}
    unknown = {name: each for name, each in before.items() if each is None}
    return replace(inventory, chance=used | unknown | {MACHINE: digest_of([os.uname().nodename])})


class _Stocktaking:
    """Walks the variables breadth first, so that each thing gets its shortest name."""

    def __init__(self) -> None:
        self.counts: dict[str, float] = {}
        self.inventory = Inventory()
        self._pending = deque[tuple[str, object, int]]()
        self._models: dict[str, list[Any]] = {}
        self._bundles: dict[str, list[Any]] = {}
        self._has_shards = False
        try:
            self.inventory.chance.update(_ambient_chance())
            self._walk()
            self._note_weights()
        except Exception:  # A check must never fail the trial that it checks.
            self.inventory.chance[_UNSEEN] = None

    def _walk(self) -> None:
        self._pending += ((name, value, 0) for name, value in _variables())
        seen: dict[int, object] = {}
        while self._pending and len(seen) < _MOST_LOOKED_AT:
            name, value, depth = self._pending.popleft()
            if id(value) not in seen or isinstance(value, float):
                seen[id(value)] = value
                with suppress(Exception):  # It is the user's, so it may do anything.
                    self._look_at(name, value, depth)
        if self._pending:
            self.inventory.chance[_UNSEEN] = None

    def _look_at(self, name: str, value: Any, depth: int) -> None:
        inventory = self.inventory
        if is_a(value, "torch.optim.lr_scheduler", "LRScheduler"):
            rates = [float(group["lr"]) for group in value.optimizer.param_groups]
            position = None if type(value).__name__ in _NEED_NO_POSITION else value.last_epoch
            _note(inventory.schedules, name, digest_of([position, *map("{:.5g}".format, rates)]))
            _note(self.counts, name, rates[0] if position is None else float(position))
        elif is_a(value, "torch.optim", "Optimizer"):
            weights = (each for group in value.param_groups for each in group["params"])
            states = list(filter(None, map(value.state.get, weights)))
            _note(self.counts, name, max((float(s.get("step", 0)) for s in states), default=0.0))
            _note(inventory.optimizers, name, digest_of(filter(is_array, leaves_of(states))))
        elif is_a(value, "torch.nn", "Module"):
            self._models.setdefault(name, _matrices(list(value.parameters())))
            self._has_shards |= any(map(is_under_fsdp, value.modules()))
        elif state := _generator_state(value):
            _note(inventory.chance, name, digest_of(leaves_of(state)))
        elif isinstance(value, Iterator):
            if not (hasattr(value, "fileno") or _is_the_loop(value)):
                inventory.chance[_UNSEEN] = None
        elif _may_be_shuffled(value):
            _note(inventory.chance, name, digest_of(leaves_of(value)))
        elif tensors := _only_tensors(value):
            self._bundles.setdefault(name, _matrices(tensors))
        elif is_array(value) or isinstance(value, float):
            if depth < 2:
                _note(inventory.numbers, name, digest_of([value]))
        else:
            self._look_inside(name, value, depth)

    def _look_inside(self, name: str, value: Any, depth: int) -> None:
        package = type(value).__module__.partition(".")[0]
        if package in ("forktune", "logging") or isinstance(value, type | ModuleType):
            return
        parts = list(_parts(value))
        if is_opaque(value) or (parts and depth == _DEEPEST):
            self.inventory.chance[_UNSEEN] = None
        if depth < _DEEPEST:
            self._pending += ((f"{name}{key}", part, depth + 1) for key, part in parts)

    def _note_weights(self) -> None:
        """Note each model, and each list or dict that has a model's shapes, as an average does."""
        shapes = [[each.shape for each in model] for model in self._models.values()]
        shadows = {k: v for k, v in self._bundles.items() if [each.shape for each in v] in shapes}
        noted: list[list[int]] = []
        for name, tensors in (self._models | shadows).items():
            # After an evaluation FSDP holds some weights whole, and at other times in shards.
            if self._has_shards and not all(map(is_sharded, tensors)):
                continue
            # A state dict or a wrapper is only another name for the same memory.
            if tensors and (memory := [local(each).data_ptr() for each in tensors]) not in noted:
                noted.append(memory)
                _note(self.inventory.weights, name, digest_of(tensors))


def _note(kind: dict[str, Any], name: str, digest: float) -> None:
    if len(kind) < _MOST_OF_A_KIND:
        kind.setdefault(name, digest)


def _only_tensors(value: object) -> list[Any]:
    """Return what a list or dict holds, if that is tensors, and not a whole data set of them."""
    if not isinstance(value, list | dict) or len(value) > _MOST_LOOKED_AT:
        return []
    parts = list(value.values() if isinstance(value, dict) else value)
    return parts if all(is_a(each, "torch", "Tensor") for each in parts) else []


def _matrices(tensors: list[Any]) -> list[Any]:
    """Leave out the vectors, as a state dict has more of those than its model has parameters."""
    floats = list(filter(is_float_array, tensors))
    return [each for each in floats if each.ndim > 1] or floats


def _variables() -> Iterator[tuple[str, object]]:
    """Yield the locals, then the globals that the code names, and any global generator."""
    frames = list(_frames_of_the_objective())
    for frame in frames:
        yield from [each for each in frame.f_locals.items() if not each[0].startswith("__")]
    for frame in frames:
        named = frame.f_code.co_names
        yield from [(k, v) for k, v in frame.f_globals.items() if k in named or _is_a_generator(v)]


def _frames_of_the_objective() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        module = frame.f_globals.get("__name__", "")
        if module == "forktune.running.objective":
            return
        if not (module.startswith("forktune.") or frame.f_code.co_filename.startswith(LIBRARIES)):
            yield frame


def _is_the_loop(iterator: Any) -> bool:
    """Whether it is a generator that is running now, as the one of `trial.steps()` is."""
    return inspect.isgenerator(iterator) and iterator.gi_running


def _parts(value: Any) -> Iterator[tuple[str, object]]:
    if isinstance(value, FunctionType):
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        yield from ((f".{name}", cell.cell_contents) for name, cell in cells)
    is_indexed = isinstance(value, dict | list | tuple | deque)
    for key, part in list(parts_of(value, _MOST_PARTS))[: 4 * _MOST_PARTS]:
        if isinstance(key, str | int):
            yield f"[{key!r:.40}]" if is_indexed else f".{key}", part


def _is_a_generator(value: object) -> bool:
    kinds = (("numpy.random", "Generator"), ("numpy.random", "RandomState"), ("torch", "Generator"))
    return isinstance(value, random.Random) or any(is_a(value, *kind) for kind in kinds)


def _generator_state(value: Any) -> object:
    if not _is_a_generator(value):
        return None
    if isinstance(value, random.Random):
        return value.getstate()
    return [value.get_state() if hasattr(value, "get_state") else value.bit_generator.state]


def _may_be_shuffled(value: Any) -> bool:
    """Whether it might be indexes or examples that are shuffled in place, or a key of JAX."""
    if is_array(value):
        return not is_float_array(value)
    return isinstance(value, list) and len(value) > 1 and type(value[0]) in (int, str, tuple)


def _ambient_chance() -> dict[str, int | None]:
    """Return the global generators, and a GPU, which need not round the same way twice."""
    states: dict[str, object] = {"random": random.getstate()}
    if numpy := sys.modules.get("numpy.random"):
        states["numpy.random"] = numpy.get_state()
    if torch := sys.modules.get("torch"):
        states["torch.random"] = torch.get_rng_state()
    found: dict[str, int | None] = {k: digest_of(leaves_of(v)) for k, v in states.items()}
    return found | ({_UNSEEN: None} if torch and torch.cuda.is_initialized() else {})
