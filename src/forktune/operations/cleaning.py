"""`Study.clean`: freeing the disk space of checkpoints that are kept only in case."""

from forktune.driver.driver import Driver


def clean(driver: Driver) -> int:
    deleted = driver.sweep(keep_donors=False)
    driver.delete_orphans()
    return deleted
