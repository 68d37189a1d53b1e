"""Keeping the checkpoint folder in line with the log: deleting what is spent, noticing losses."""

from contextlib import suppress
from typing import TYPE_CHECKING

from forktune.core import engine
from forktune.core.engine import Turn
from forktune.core.errors import StorageError
from forktune.core.events import Event
from forktune.core.requests import MarkFound, MarkMissing, Sweep
from forktune.core.wording import show_trials
from forktune.driver import folder_owner, orphaned_checkpoints
from forktune.storage import outages
from forktune.storage.checkpoints import folder_of
from forktune.storage.integrity import DamagedCheckpoint

if TYPE_CHECKING:
    from forktune.driver.driver import Driver

# A sweep looks at every managed checkpoint, so with many it waits for a share of them to change.
_CHECKPOINTS_PER_CHANGE = 16
_CONSEQUENCE = "Such donors are skipped, and unfinished trials train again from an earlier step."


class MissingCheckpoint(Exception):
    """Undoes a request that would have started work from a folder that is not there."""


class CheckpointUpkeep:
    def __init__(self, driver: "Driver") -> None:
        self._driver = driver
        self._changes_since_sweep = 0
        self._owns_folder = False

    def open_folder(self, *, again: bool = False) -> None:
        """Make sure that the folder is this database's, and note what has gone or come back."""
        if again or not self._owns_folder:
            outages.patiently(lambda: folder_owner.take(self._driver), self._driver.patience)
            self._owns_folder = True
            self._record_found()
            self._record_missing_among(self._absent())

    def close_folder(self) -> None:
        if self._owns_folder:
            with suppress(StorageError):
                folder_owner.sign(self._driver)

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
        self.open_folder()
        self._changes_since_sweep = 0
        # Durable, or a power cut could take the log back to a checkpoint that was deleted.
        refs, _ = self._driver.transact(lambda turn: engine.handle(turn, request), durable=True)
        # A program may still be using its files, so those wait for `delete_orphans`.
        self._driver.store.delete(ref for ref in refs if ref == folder_of(ref))
        return len(refs)

    def delete_orphans(self) -> None:
        if not self._owns_folder:
            return
        driver = self._driver
        stored = outages.patiently(driver.store.contents, driver.patience)
        with driver.reading() as view:
            refs = orphaned_checkpoints.find(view, stored)
        driver.store.delete(refs)

    def record_missing(self) -> None:
        """Stop using the checkpoints that are not there."""
        with self._driver.reading() as view:
            refs = list(view.managed)
        self._record_missing_among(refs)

    def record_damaged(self, damage: DamagedCheckpoint) -> None:
        driver = self._driver
        driver.transact(lambda turn: engine.handle(turn, MarkMissing((damage.ref,))))
        driver.warn(damage.ref, f"{damage} It is kept but not used. {_CONSEQUENCE}")

    def _absent(self) -> list[str]:
        driver = self._driver
        with driver.reading() as view:
            refs = list(view.managed)
        stored = outages.patiently(driver.store.contents, driver.patience) if refs else {}
        return [ref for ref in refs if folder_of(ref) not in stored]

    def _record_missing_among(self, refs: list[str]) -> None:
        driver = self._driver

        def mark(turn: Turn) -> list[int]:
            driver.store.require_reachable()
            managed = turn.view.managed
            missing = tuple(ref for ref in refs if ref in managed and not driver.store.exists(ref))
            trials = sorted({managed[ref].trial for ref in missing})
            engine.handle(turn, MarkMissing(missing))
            return trials

        if refs and (trials := driver.transact(mark)[0]):
            message = (
                f"Checkpoints are missing from {driver.store.place}: those of "
                f"{show_trials(trials)}. {_CONSEQUENCE} Keep that folder with the database; "
                "checkpoints that are put back are used again."
            )
            driver.warn(message, message)

    def _record_found(self) -> None:
        driver, found = self._driver, []
        with driver.reading() as view:
            missing = [holder.checkpoint for holder in view.missing.values()]
        for checkpoint in missing:
            with suppress(StorageError):
                driver.store.for_attempt().fetch_intact(checkpoint)
                found.append(checkpoint.ref)
        if found:
            driver.transact(lambda turn: engine.handle(turn, MarkFound(tuple(found))))
