"""Deleting and renaming a stored study."""

import os
import shutil
from contextlib import closing

from msgspec.structs import replace

from forktune.core import checks
from forktune.core.engine import Turn
from forktune.core.errors import StorageError
from forktune.core.events import Configured
from forktune.driver import folder_owner
from forktune.driver.opening import open_existing
from forktune.driver.transactions import Transactions, Work


def delete(name: str, storage: str | os.PathLike[str]) -> None:
    with closing(open_existing(checks.label("The study's name", name), storage)) as driver:
        store, doubt = driver.store, folder_owner.doubt_about(driver)
        _change_when_idle(driver, lambda _: driver.log.delete())
    if doubt:
        driver.warn(
            "folder-not-owned", f"The study is deleted, but not {store.place}, which {doubt}."
        )
    else:
        store.delete_all()
        shutil.rmtree(store.logs, ignore_errors=True)


def rename(name: str, new: str, storage: str | os.PathLike[str]) -> None:
    new = checks.label("The new name", new)
    with closing(open_existing(checks.label("The study's name", name), storage)) as driver:
        log = driver.log
        if new in log.study_names():
            raise StorageError(f"{log.place} already has a study named {new!r}.")

        def change_name(turn: Turn) -> None:
            settings = turn.view.settings
            # The folder stays where it is, since the two could not change in one step.
            renamed = replace(settings.renamed(new), folder_name=settings.folder_name or name)
            turn.emit(Configured(renamed, keeps_state=True))
            log.rename(new)

        _change_when_idle(driver, change_name)


def _change_when_idle(driver: Transactions, change: Work) -> None:
    def work(turn: Turn) -> None:
        log, busy = driver.log, {attempt.owner for attempt in turn.view.open_attempts.values()}
        held = (lease for lease in log.leases() if lease.pid is not None or lease.owner in busy)
        if any(lease.lapse(log.began_at(), log.host) is None for lease in held):
            raise StorageError(
                f"Study {turn.view.name!r} has a live run. End it first, with `forktune stop` or "
                "study.stop()."
            )
        change(turn)

    driver.transact(work)
    driver.log.sync()
