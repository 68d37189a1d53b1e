"""`Study.clean`: showing and freeing the disk space of checkpoints that are kept only in case."""

from collections import defaultdict
from typing import NamedTuple

from forktune.core import checks
from forktune.core.engine import Turn, retention
from forktune.core.engine.retention import Purpose
from forktune.core.requests import Sweep
from forktune.driver.driver import Driver


class DiskUse(NamedTuple):
    purpose: Purpose
    checkpoints: int
    bytes: int


def clean(driver: Driver, *, paused: object = False, dry_run: object = False) -> int:
    request = Sweep(keep_spare=False, keep_paused=not checks.flag("paused", paused))
    if checks.flag("dry_run", dry_run):
        with driver.reading() as view:
            return len(retention.freed_by(Turn(view, driver.plugins), request))
    driver.checkpoints.open_folder(again=True)
    deleted = driver.checkpoints.sweep(request)
    driver.checkpoints.delete_orphans()
    return deleted


def disk_use(driver: Driver) -> list[DiskUse]:
    """Return the managed checkpoints, grouped by what they are kept for."""
    with driver.reading() as view:
        purposes = retention.purposes(Turn(view, driver.plugins), ask_scheduler=False)
    sizes: dict[Purpose, list[int]] = defaultdict(list)
    for ref, purpose in purposes.items():
        sizes[purpose or Purpose.DONOR].append(driver.store.size(ref))
    return [DiskUse(each, len(sizes[each]), sum(sizes[each])) for each in Purpose if each in sizes]
