"""Checking the limits of a run or an ask against the study's scheduler and sampler."""

from forktune.core.engine import sizes
from forktune.core.engine.setup import require_an_end, settle_limits
from forktune.core.errors import InvalidArgumentError
from forktune.core.scheduler import Scheduler, capabilities_of
from forktune.core.settings import Limits
from forktune.driver.driver import Driver
from forktune.running.options import RunOptions


def limits_for_running(driver: Driver, options: RunOptions) -> Limits:
    scheduler, limits = _settled(
        driver, options.trials, options.budget, options.max_forks, options.max_cost
    )
    finite = driver.plugins.sampler(driver.settings.sampler).finite
    ends_otherwise = bool(finite or options.timeout or options.patience)
    require_an_end(scheduler, limits, ends_otherwise=ends_otherwise)
    return limits


def limits_for_asking(driver: Driver, trials: object, *others: object) -> Limits:
    """`others` are the budget, `max_forks` and `max_cost`."""
    scheduler, limits = _settled(driver, trials, *others)
    scheduler.check_limits(limits)
    if capabilities_of(scheduler).synchronous and not trials:
        raise InvalidArgumentError("A synchronous population needs trials=, its size.")
    return limits


def _settled(driver: Driver, *limits: object) -> tuple[Scheduler, Limits]:
    settings = driver.settings
    scheduler = driver.plugins.scheduler(settings.scheduler)
    driver.plugins.sampler(settings.sampler)  # A missing one is refused before any trial starts.
    settled = settle_limits(scheduler, settings.horizon, *limits)
    sizes.check_limits(settings, settled)
    return scheduler, settled
