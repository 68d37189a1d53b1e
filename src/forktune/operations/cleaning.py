"""`Study.clean`: freeing the disk space of checkpoints that are kept only in case."""

from forktune.core.requests import Sweep
from forktune.driver.driver import Driver


def clean(driver: Driver) -> int:
    deleted = driver.checkpoints.sweep(Sweep(keep_donors=False))
    driver.checkpoints.delete_orphans()
    return deleted
