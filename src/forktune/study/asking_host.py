"""Naming the host that holds asked work, so that a SQLite file refuses other hosts meanwhile."""

from dataclasses import replace

from forktune.driver.driver import Driver
from forktune.storage.leases import DEFAULT_LEASE, Lease
from forktune.storage.sqlite import SqliteLog


def naming_this_host(
    driver: Driver, lease: Lease | None, *, holds_work: bool = True
) -> Lease | None:
    """Return what a request of asked work renews.

    Work with no lease gets one that owns no attempt, so that nothing is taken back when it ends.
    """
    if not isinstance(driver.log, SqliteLog):
        return lease
    lease = lease or Lease("asked with no lease", DEFAULT_LEASE)
    return replace(lease, host=driver.log.host if holds_work else None)
