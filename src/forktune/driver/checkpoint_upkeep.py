"""Keeping the checkpoint folder in line with the log: deleting what is spent, noticing losses."""

from typing import TYPE_CHECKING

from forktune.core import engine
from forktune.core.engine import Turn
from forktune.core.events import Event
from forktune.core.requests import MarkMissing, Sweep
from forktune.driver import orphaned_checkpoints
from forktune.storage import outages
from forktune.storage.checkpoints import folder_of

if TYPE_CHECKING:
    from forktune.driver.driver import Driver

# A sweep looks at every managed checkpoint, so with many it waits for a share of them to change.
_CHECKPOINTS_PER_CHANGE = 16


class MissingCheckpoint(Exception):
    """Undoes a request that would have started work from a folder that is not there."""


class CheckpointUpkeep:
    def __init__(self, driver: "Driver") -> None:
        self._driver = driver
        self._changes_since_sweep = 0

    def require_present(self, events: list[Event]) -> None:
        """Raise `MissingCheckpoint` if these events start work from one that is missing."""
        refs = orphaned_checkpoints.needed_to_start(events)
        if refs and not all(map(self._driver.store.exists, refs)):
            raise MissingCheckpoint

    def sweep_if_due(self, turn: Turn) -> None:
        if managed := len(turn.view.managed):
            freeing = map(orphaned_checkpoints.may_free_a_checkpoint, turn.events)
            self._changes_since_sweep += any(freeing)
            if self._changes_since_sweep * _CHECKPOINTS_PER_CHANGE >= managed:
                self.sweep(Sweep())

    def sweep(self, request: Sweep) -> int:
        """Delete the managed checkpoints that nothing needs, and return how many."""
        self._changes_since_sweep = 0
        # Durable, or a power cut could take the log back to a checkpoint that was deleted.
        refs, _ = self._driver.transact(lambda turn: engine.handle(turn, request), durable=True)
        # A program may still be using its files, so those wait for `delete_orphans`.
        self._driver.store.delete(ref for ref in refs if ref == folder_of(ref))
        return len(refs)

    def delete_orphans(self) -> None:
        driver = self._driver
        stored = outages.patiently(driver.store.contents, driver.patience)
        with driver.reading() as view:
            refs = orphaned_checkpoints.find(view, stored)
        driver.store.delete(refs)

    def record_missing(self) -> None:
        driver = self._driver

        def forget(turn: Turn) -> None:
            driver.store.require_reachable()
            missing = tuple(ref for ref in turn.view.managed if not driver.store.exists(ref))
            engine.handle(turn, MarkMissing(missing))

        driver.transact(forget)
        driver.warn(
            "missing checkpoints",
            f"Checkpoints are missing from {driver.store.place}. Their donors are skipped, and "
            "their trials train again from an earlier step. Keep that folder with the database.",
        )
