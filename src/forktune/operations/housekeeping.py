"""Deleting and renaming a stored study."""

import os
import shutil
import time
from contextlib import closing

from msgspec.structs import replace

from forktune.core import checks, codec
from forktune.core.errors import StorageError
from forktune.core.events import Configured
from forktune.driver import folder_owner
from forktune.driver.driver import Driver
from forktune.driver.opening import open_existing


def delete(name: str, storage: str | os.PathLike[str]) -> None:
    with closing(open_existing(checks.label("The study's name", name), storage)) as driver:
        store, doubt, log = driver.store, folder_owner.doubt_about(driver), driver.log
        try:
            log.begin(durable=True)
            _require_idle(driver)
            log.delete()
            log.commit()
        finally:
            log.rollback()
    if doubt:
        driver.warn(doubt, f"The study is deleted, but not {store.place}, which {doubt}.")
    else:
        store.delete_all()
        shutil.rmtree(store.logs, ignore_errors=True)


def rename(name: str, new: str, storage: str | os.PathLike[str]) -> None:
    new = checks.label("The new name", new)
    with closing(open_existing(checks.label("The study's name", name), storage)) as driver:
        log = driver.log
        if new in log.study_names():
            raise StorageError(f"{log.place} already has a study named {new!r}.")
        try:
            head = log.begin(durable=True)
            _require_idle(driver)
            settings = driver.settings
            # The folder stays where it is, since the two could not change in one step.
            renamed = replace(settings.renamed(new), folder_name=settings.folder_name or name)
            rows = [(time.time(), codec.encode(Configured(renamed, keeps_state=True)))]
            log.append(rows, head.after(rows))
            log.rename(new)
            log.commit()
        finally:
            log.rollback()


def _require_idle(driver: Driver) -> None:
    log = driver.log
    with driver.reading() as view:
        busy = {attempt.owner for attempt in view.open_attempts.values()}
    held = (lease for lease in log.leases() if lease.pid is not None or lease.owner in busy)
    if any(lease.lapse(log.began_at(), log.host) is None for lease in held):
        raise StorageError(
            f"Study {view.name!r} has a live run. End it first, with `forktune stop` or "
            "study.stop()."
        )
