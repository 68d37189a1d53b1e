"""Work that the caller runs in a loop of their own."""

import secrets
from dataclasses import dataclass
from typing import Any

from forktune.core import checks
from forktune.core.errors import InvalidArgumentError, NotReady
from forktune.core.requests import Done, Finish, Request, Wait
from forktune.core.results import numbered, replica_of
from forktune.core.settings import Limits
from forktune.runtime.driver import Driver
from forktune.runtime.objective import failure
from forktune.storage.leases import Lease
from forktune.trial import Trial


@dataclass(frozen=True)
class AskedLink:
    """Asked work has no process to watch, so each of its requests renews its lease."""

    driver: Driver
    limits: Limits
    lease: Lease | None

    def send(self, request: Request) -> Any:
        return self.driver.submit(request, self.limits, self.lease)

    def warn(self, topic: str, message: str) -> None:
        self.driver.warn(topic, message)


def ask(driver: Driver, limits: Limits, lease_seconds: float | None) -> Trial | None:
    token = secrets.token_hex(6)
    lease = None if lease_seconds is None else Lease(token, lease_seconds)
    work = driver.claim(token, limits, lease)
    if isinstance(work, Wait):
        raise NotReady("There is no work until running trials report. Ask again after they have.")
    if isinstance(work, Done):
        return None
    return Trial(work, AskedLink(driver, limits, lease), driver.store, asked=True)


def tell(
    driver: Driver,
    trial: Trial | int,
    value: object,
    error: BaseException | str | None,
    replicate: int | None,
) -> int:
    """A number stands for the trial's latest attempt, so that another process can tell it."""
    if isinstance(trial, Trial):
        if trial._store != driver.store or not trial._asked:
            raise InvalidArgumentError(f"Trial {trial.number} did not come from this study's ask.")
        attempt = trial._assignment.attempt
        trial._link.send(trial._finish(value) if error is None else failure(attempt, error))
        return trial.number
    with driver.reading() as view:
        record, limits, objectives = numbered(view, trial), view.plan, len(view.directions)
        if replicate is None and record.is_fan:
            raise InvalidArgumentError(f"Trial {record.number} is a fan. Say which replicate=.")
        if not (attempts := replica_of(record, replicate or 0).attempts):
            raise InvalidArgumentError(f"Trial {record.number} has not started. Ask for it first.")
        attempt = attempts[-1].id
    values = None if value is None else checks.objective_values(value, objectives)
    driver.submit(Finish(attempt, values) if error is None else failure(attempt, error), limits)
    return attempt.trial
