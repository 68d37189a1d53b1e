"""A conformance suite for your own scheduler or sampler. It needs no test framework.

>>> import forktune as ft
>>> from forktune.testing import check_sampler, check_scheduler
>>> check_scheduler(ft.AshaPruner)
>>> check_sampler(ft.RandomSampler)
"""

from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

from forktune.core import checks
from forktune.core.sampler import Sampler
from forktune.core.scheduler import Scheduler
from forktune.testing.samplers import SAMPLER_CHECKS
from forktune.testing.schedulers import SCHEDULER_CHECKS

__all__ = ["SAMPLER_CHECKS", "SCHEDULER_CHECKS", "check_sampler", "check_scheduler"]

T = TypeVar("T")


def check_scheduler(make: Callable[[], Scheduler], *, skip: Collection[str] = ()) -> None:
    """Run `SCHEDULER_CHECKS`, and raise one AssertionError that lists each failure.

    `make` must give a new scheduler each time, for one objective and a horizon of 27.
    """
    _run_all(SCHEDULER_CHECKS, make, skip)


def check_sampler(make: Callable[[], Sampler], *, skip: Collection[str] = ()) -> None:
    """Run `SAMPLER_CHECKS`, and raise one AssertionError that lists each failure."""
    _run_all(SAMPLER_CHECKS, make, skip)


def _run_all(
    suite: Mapping[str, Callable[[Callable[[], T]], None]],
    make: Callable[[], T],
    skip: Collection[str],
) -> None:
    if not callable(make):
        raise checks.refuse("make", "a class, or a function that makes a new instance", make)
    skipped = {checks.one_of("Each name in skip", name, list(suite)) for name in skip}
    failures = {}
    for name, check in suite.items():
        if name not in skipped:
            try:
                check(make)
            except AssertionError as failure:
                failures[name] = failure
    if failures:
        listed = "\n".join(f"- {name}: {failure}" for name, failure in failures.items())
        summary = f"{len(failures)} of {len(suite) - len(skipped)} conformance checks failed:"
        raise AssertionError(f"{summary}\n{listed}") from next(iter(failures.values()))
