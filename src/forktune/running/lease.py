"""Keeping a run's lease alive, and giving back what it holds when it ends."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from forktune.core.errors import StorageError
from forktune.core.requests import CloseRun, Sweep
from forktune.driver.driver import Driver, Hear
from forktune.storage.leases import ENDED_HERE, Lease

_SECONDS_TO_LEAVE = 1.0


@contextmanager
def holding_lease(driver: Driver, lease: Lease, hear: Hear) -> Iterator[None]:
    """Renew `lease` during the block. However that ends, no trial stays behind as running."""
    leaving = threading.Event()

    def renew() -> None:
        while not leaving.wait(min(lease.seconds / 4, threading.TIMEOUT_MAX)):
            # The run itself meets and reports a storage that stays broken.
            with suppress(StorageError):
                driver.renew(lease)

    def leave(error: BaseException | None = None) -> None:
        leaving.set()
        if renewer.is_alive():
            renewer.join()
        ENDED_HERE.add(lease.owner)
        driver.resign(_cut_short(lease.owner, error), hear)
        ENDED_HERE.discard(lease.owner)
        driver.checkpoints.delete_orphans()
        driver.snapshot_if_due(leaving=True)
        driver.flush()
        driver.checkpoints.close_folder()

    renewer = threading.Thread(target=renew, name="forktune-lease", daemon=True)
    driver.hold = lease.seconds
    try:
        renewer.start()
        driver.checkpoints.open_folder(again=True)
        driver.checkpoints.delete_orphans()
        yield
        driver.checkpoints.sweep(Sweep())
    except BaseException as error:
        # If the storage is what failed, that error is the one to show.
        driver.patience = _SECONDS_TO_LEAVE
        try:
            with suppress(StorageError):
                leave(error)
        finally:
            driver.patience = None
        raise
    leave()


def _cut_short(owner: str, error: BaseException | None) -> CloseRun:
    if isinstance(error, Exception):
        # Not its message, which may name the storage, as no page does.
        return CloseRun(owner, "error", f"It raised {type(error).__name__}. Its terminal says why.")
    return CloseRun(owner, "interrupted", "It was interrupted. Run it again to go on.")
