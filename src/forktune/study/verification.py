"""`Study.verify`: replay the stored log through its schedulers, and check its checksum."""

from collections.abc import Iterable

from forktune.core.errors import VerificationError
from forktune.core.scheduler import Scheduler
from forktune.driver.driver import Driver
from forktune.driver.opening import instance
from forktune.results.verify import Verified
from forktune.results.verify import verify as replay_log


def verify(driver: Driver, own_schedulers: Iterable[Scheduler]) -> Verified:
    for scheduler in own_schedulers:
        driver.plugins.add_scheduler(instance("scheduler", scheduler, Scheduler))
    events, unaltered = driver.audit()
    checked = replay_log(events, driver.plugins)
    if not unaltered:
        raise VerificationError(
            "No decision differs, but the log was altered: its events do not match their "
            "checksum. Restore a backup."
        )
    return checked
