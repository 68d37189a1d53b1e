"""Work that the caller runs in a loop of their own."""

import secrets
from dataclasses import dataclass
from typing import Any

from forktune.core import checks
from forktune.core.errors import InvalidArgumentError, NotReady
from forktune.core.requests import Claim, Done, Request, Wait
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


def ask(
    driver: Driver, limits: Limits, lease_seconds: float | None, token: str | None = None
) -> Trial | None:
    token = secrets.token_hex(6) if token is None else checks.label("token", token)
    # The study's own mark keeps one token apart in two studies of one file.
    owner = f"{driver.store.name} {token}"
    lease = None if lease_seconds is None else Lease(owner, lease_seconds)
    work = driver.claim(Claim(token, lease.owner if lease else None), limits, lease)
    if isinstance(work, Wait):
        raise NotReady("There is no work until running trials report. Ask again after they have.")
    if isinstance(work, Done):
        return None
    return Trial(work, AskedLink(driver, limits, lease), driver.store, asked=True)


def tell(driver: Driver, trial: Trial, value: object, error: BaseException | str | None) -> None:
    if trial._saver.store.name != driver.store.name or not trial._asked:
        raise InvalidArgumentError(f"Trial {trial.number} did not come from this study's ask.")
    attempt = trial._assignment.attempt
    trial._link.send(trial._finish(value) if error is None else failure(attempt, error))
    trial._saver.store.tidy()
