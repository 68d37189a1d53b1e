"""`Part`, which saves and restores one attached object, and the parts that need no framework."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from forktune.attaching import shards
from forktune.attaching.contents import fingerprint
from forktune.attaching.settings import merged, outline
from forktune.core.decisions import ShrinkPerturb

# What a part needs to know of the trial that saved it, besides the plain state dict.
Notes: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Start:
    """How a trial differs from the one that saved its checkpoint. A resumed one does not."""

    step: int
    # The donor's value and the own, of each parameter in which they differ.
    changes: Mapping[str, tuple[Any, Any]]
    horizon: int | None
    donor_horizon: int | None
    restart: ShrinkPerturb | None
    # Whether another number of ranks saved it, and whether this rank was not among those.
    ranks_differ: bool = False
    is_new_rank: bool = False

    @property
    def is_changed(self) -> bool:
        return bool(self.changes) or self.horizon != self.donor_horizon

    def scales(self, key: object, donor: Any, own: Any) -> bool:
        """Return whether a number that training has changed is a rate, or began as a parameter."""
        is_drawn = isinstance(own, float) and (donor, own) in self.changes.values()
        return is_drawn or key in ("lr", "learning_rate")


class Part:
    """It is made once its object is built, and before anything is loaded into that."""

    # Whether `restore` shrinks and perturbs.
    has_weights = False

    def __init__(self, target: Any) -> None:
        self.target = target

    def meet(self, others: Mapping[str, "Part"]) -> None:
        """Find what it depends on among the parts that are attached with it."""

    def capture(self) -> Any:
        """Return its plain state dict, which may share memory with the object."""
        raise NotImplementedError

    def notes(self) -> Notes:
        """Return its notes. It is called after `capture`."""
        return {}

    def restore(self, state: Any, notes: Notes, start: Start) -> None:
        """Load the progress in place, or raise `Misfit`."""
        raise NotImplementedError

    def settle(self, notes: Notes, start: Start) -> None:
        """Finish restoring, now that all parts are loaded."""

    @property
    def sharded_weights(self) -> list[Any]:
        return []

    @property
    def position(self) -> object:
        """A schedule's count of steps."""
        return None

    @property
    def settings(self) -> set[float]:
        """The numbers that an optimizer was built with."""
        return set()

    @property
    def learning_rate(self) -> float | None:
        """The rate of an optimizer's last update."""
        return None

    @staticmethod
    def export(state: Any, notes: Notes, stem: Path) -> None:
        """Write the state in the framework's own format, to `stem` with that format's suffix."""
        from forktune.attaching import files

        files.write_plain(state, stem)


class OwnState(Part):
    """A report's `state=`, which is only ever exported."""

    @staticmethod
    def export(state: Any, notes: Notes, stem: Path) -> None:
        from forktune.attaching import files

        files.write_pickle(shards.whole(state, stem.parent), stem)


class Stateful(Part):
    """Anything with `state_dict` and `load_state_dict`."""

    def __init__(self, target: Any) -> None:
        super().__init__(target)
        self._built = outline(target.state_dict())

    def meet(self, others: Mapping[str, Part]) -> None:
        self._others = others

    def capture(self) -> Any:
        return self.target.state_dict()

    def notes(self) -> Notes:
        return {"built": self._built}

    def restore(self, state: Any, notes: Notes, start: Start) -> None:
        # In a mere resume, a number that was built otherwise is a random draw, and no setting.
        if start.is_changed:
            state = merged(state, notes["built"], self._built, start.scales)
        if shards.found_in([state, own := self.target.state_dict()]):
            from forktune.attaching import torch_shards

            weights = [each for part in self._others.values() for each in part.sharded_weights]
            state = torch_shards.load(state, own, weights=weights)
        self.target.load_state_dict(state)


class Generator(Part):
    """A random generator of Python, NumPy or PyTorch."""

    def __init__(self, target: Any) -> None:
        super().__init__(getattr(target, "bit_generator", target))
        self._seeded = fingerprint(self.capture())

    def capture(self) -> Any:
        read = getattr(self.target, "getstate", None) or getattr(self.target, "get_state", None)
        return {"state": read() if read else copy.deepcopy(self.target.state)}

    def notes(self) -> Notes:
        return {"seeded": self._seeded}

    def restore(self, state: Any, notes: Notes, start: Start) -> None:
        if start.is_new_rank and notes["seeded"] != self._seeded:
            return  # Each rank has its own seed, so this one must not repeat rank 0's draws.
        write = getattr(self.target, "setstate", None) or getattr(self.target, "set_state", None)
        if write:
            write(state["state"])
        else:
            self.target.state = state["state"]
