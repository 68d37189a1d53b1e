"""Keeping the checkpoint folder in line with the log: deleting what is spent, noticing losses."""

import threading
from contextlib import suppress

from forktune.checkpoints import orphans
from forktune.checkpoints.integrity import DamagedCheckpoint
from forktune.checkpoints.store import folder_of, makers
from forktune.core import engine
from forktune.core.engine import Turn
from forktune.core.errors import StorageError
from forktune.core.events import Checkpoint
from forktune.core.requests import MarkFound, MarkMissing, Sweep
from forktune.core.wording import show_trials
from forktune.driver import folder_owner
from forktune.driver.transactions import Transactions
from forktune.storage import outages

# A sweep looks at every managed checkpoint, so with many it waits for a share of them to change.
_CHECKPOINTS_PER_CHANGE = 16
# Embedded ones cost only a little room in the database, so they are swept in batches.
_EMBEDDED_PER_SWEEP = 64
# Deleting more than this takes about as long as syncing it did, so no report waits for that.
_MOST_BYTES_DELETED_AT_ONCE = 2**18
_CONSEQUENCE = "Such donors are skipped, and unfinished trials train again from an earlier step."


class CheckpointUpkeep:
    def __init__(self, driver: Transactions) -> None:
        self._driver = driver
        self._changes_since_sweep = self._embedded_since_sweep = 0
        self._owns_folder = False
        self._deleter: threading.Thread | None = None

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

    def sweep_if_due(self, turn: Turn, *, embeds: bool) -> None:
        """Call it after each request. `embeds` says that its checkpoint went in the database."""
        if managed := len(turn.view.managed):
            changes = sum(map(orphans.may_free_a_checkpoint, turn.events))
            self._embedded_since_sweep += embeds
            self._changes_since_sweep += changes > embeds
            weight = self._changes_since_sweep * _CHECKPOINTS_PER_CHANGE
            older = managed - self._embedded_since_sweep
            is_full = self._embedded_since_sweep >= max(_EMBEDDED_PER_SWEEP, older)
            if is_full or weight >= max(older, 1):
                self.sweep(Sweep())

    def sweep(self, request: Sweep) -> int:
        """Delete the managed checkpoints that nothing needs, and return how many."""
        self.open_folder()
        self._changes_since_sweep = self._embedded_since_sweep = 0
        driver, store = self._driver, self._driver.store

        def work(turn: Turn) -> tuple[list[Checkpoint], set[str], list[str]]:
            held, embedded = dict(turn.view.managed), driver.log.embedded_refs()
            refs = engine.handle(turn, request)
            driver.log.drop_embedded(embedded.intersection(refs))
            kept = makers(embedded.difference(refs)).items()
            settled = [ref for ref, maker in kept if maker not in turn.view.open_attempts]
            return [held[ref].checkpoint for ref in refs], embedded, settled

        (freed, embedded, settled), _ = driver.transact(work)
        # A program may still be using its files, so those wait for `delete_orphans`.
        whole = (each for each in freed if each.ref == folder_of(each.ref))
        only_embedded = embedded.difference(store.contents()) if embedded else embedded
        on_disk = [each for each in whole if each.ref not in only_embedded]
        size = sum(size for each in on_disk for _, size, _ in each.files)
        self._delete([each.ref for each in on_disk], wait=size <= _MOST_BYTES_DELETED_AT_ONCE)
        if settled:  # No later report of their attempts can replace them, so they get folders.
            outages.patiently(lambda: list(map(store.unpack, settled)), driver.patience)
            driver.transact(lambda _: driver.log.drop_embedded(settled))
        return len(freed)

    def delete_orphans(self) -> None:
        if not self._owns_folder:
            return
        driver = self._driver
        self._await_deleter()
        stored = outages.patiently(driver.store.contents, driver.patience)
        with driver.reading() as view:
            refs = orphans.find(view, stored)
        self._delete(refs)

    def record_missing(self) -> None:
        """Stop using the checkpoints that are not there."""
        with self._driver.reading() as view:
            refs = list(view.managed)
        self._record_missing_among(refs)

    def record_damaged(self, damage: DamagedCheckpoint) -> None:
        driver = self._driver
        driver.transact(lambda turn: engine.handle(turn, MarkMissing((damage.ref,))))
        driver.warn("checkpoint-damaged", f"{damage} It is kept but not used. {_CONSEQUENCE}")

    def _delete(self, refs: list[str], *, wait: bool = True) -> None:
        if not refs:
            return
        # Or a power cut could take the log back to a checkpoint that was deleted.
        self._driver.log.sync(others_too=True)
        self._await_deleter()  # So that what is spent cannot pile up.
        if wait:
            self._driver.store.delete(refs)
        else:
            deleter = threading.Thread(target=self._driver.store.delete, args=(refs,))
            deleter.start()
            self._deleter = deleter

    def _await_deleter(self) -> None:
        if self._deleter:
            self._deleter.join()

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
            driver.warn("checkpoint-missing", message)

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
