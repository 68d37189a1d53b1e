"""`Study.ask` and `Study.tell`: trials that the caller runs in a loop of their own."""

import secrets

from forktune.checkpoints.integrity import DamagedCheckpoint
from forktune.core import checks
from forktune.core.errors import InvalidArgumentError, NotReady
from forktune.core.requests import Claim, Done, Release, Wait
from forktune.core.settings import Limits
from forktune.driver.driver import Driver
from forktune.running.launchers import refuse_a_study_on_each_rank
from forktune.running.objective import failure
from forktune.storage.leases import Lease
from forktune.study.asking_host import naming_this_host
from forktune.study.named_attempts import AskedLink, find_attempt
from forktune.trial import RunningAttempt, Trial, attempt_of


def ask(
    driver: Driver, limits: Limits, lease_seconds: float | None, token: str | None = None
) -> Trial | None:
    refuse_a_study_on_each_rank(first_may=True)
    token = secrets.token_hex(6) if token is None else checks.label("token", token)
    # The study's own mark keeps one token apart in two studies of one file.
    owner = f"{driver.store.name} {token}"
    lease = None if lease_seconds is None else Lease(owner, checks.positive("lease", lease_seconds))
    driver.checkpoints.open_folder()
    claim = Claim(token, lease.owner if lease else None)
    work = driver.claim(claim, limits, naming_this_host(driver, lease))
    if isinstance(work, Wait):
        raise NotReady("There is no work until running trials report. Ask again after they have.")
    if isinstance(work, Done):
        return None
    attempt = RunningAttempt(work, AskedLink(driver, limits, lease), driver.store, asked=True)
    try:
        if work.checkpoint:  # Now, since the caller's own loop could not start over.
            attempt.saver.local_path(work.checkpoint)
    except DamagedCheckpoint as damage:
        driver.checkpoints.record_damaged(damage)
        driver.submit(Release(work.attempt, str(damage), counts=False))
        return ask(driver, limits, lease_seconds, f"{token} again")
    return Trial(attempt)


def tell(
    driver: Driver,
    trial: Trial | int,
    value: object,
    error: BaseException | str | None,
    replicate: int | None,
) -> int:
    """End the trial, and return its number."""
    if value is not None and error is not None:
        raise InvalidArgumentError("tell takes a value or an error, not both.")
    if not isinstance(error, BaseException | str | None):
        raise checks.refuse("error", "an exception or a message", error)
    if not isinstance(trial, Trial):
        find_attempt(driver, trial, replicate).tell(value, error)
        return trial
    attempt = attempt_of(trial)
    if attempt.saver.store.name != driver.store.name or not attempt.asked:
        raise InvalidArgumentError(f"Trial {trial.number} did not come from this study's ask.")
    ending = attempt.finish(value) if error is None else attempt.timed(failure(attempt.id, error))
    attempt.link.send(ending)
    attempt.saver.store.tidy()
    return trial.number
