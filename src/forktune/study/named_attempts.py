"""Report and tell for an attempt that is named by numbers, as another process must name it."""

import time
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from forktune.core import checks
from forktune.core.decisions import AnyDecision
from forktune.core.errors import InvalidArgumentError
from forktune.core.events import Checkpoint
from forktune.core.lookup import numbered, replica_of
from forktune.core.records import AttemptId
from forktune.core.requests import Fail, Finish, Report, Request, SetConstraint
from forktune.core.settings import Limits
from forktune.diagnostics.codes import Code
from forktune.driver.driver import Driver
from forktune.running.objective import failure
from forktune.storage.leases import Lease
from forktune.study.asking_host import naming_this_host


@dataclass(frozen=True)
class AskedLink:
    """Asked work has no process to watch, so each of its requests renews its lease."""

    driver: Driver
    limits: Limits
    lease: Lease | None

    def send(self, request: Request) -> Any:
        is_last = isinstance(request, Finish | Fail)
        lease = naming_this_host(self.driver, self.lease, holds_work=not is_last)
        reply = self.driver.submit(request, self.limits, lease)
        if lease and lease.host and getattr(reply, "stops", False):
            self.driver.renew(naming_this_host(self.driver, self.lease, holds_work=False) or lease)
        return reply

    def warn(self, code: Code, message: str) -> None:
        self.driver.warn(code, message)


@dataclass(frozen=True)
class NamedAttempt:
    id: AttemptId
    objectives: int
    link: AskedLink
    # Since its last report, or else its start. No worker measures it, so the log's times do.
    seconds: float | None

    def report(
        self, value: object, step: int, checkpoint: str | None, cost: float | None = None
    ) -> AnyDecision:
        request = Report(
            self.id,
            checks.whole("step", step, minimum=0),
            checks.objective_values(value, self.objectives),
            checkpoint=Checkpoint(checks.text("checkpoint", checkpoint)) if checkpoint else None,
            seconds=self.seconds,
            cost=checks.cost(cost),
        )
        decision: AnyDecision = self.link.send(request)
        return decision

    def set_constraints(self, constraints: object) -> None:
        for name, value in checks.constraints(constraints).items():
            self.link.send(SetConstraint(self.id, name, value))

    def tell(self, value: object, error: BaseException | str | None) -> None:
        values = None if value is None else checks.objective_values(value, self.objectives)
        ending = Finish(self.id, values) if error is None else failure(self.id, error)
        self.link.send(replace(ending, seconds=self.seconds))


def find_attempt(
    driver: Driver,
    trial: int,
    replicate: int | None,
    attempt: int | None = None,
    limits: Limits | None = None,
) -> NamedAttempt:
    """By default the trial's latest attempt, under the study's latest limits."""
    with driver.reading() as view:
        record = numbered(view, trial)
        if replicate is None and record.is_fan:
            raise InvalidArgumentError(f"Trial {record.number} is a fan. Say which replicate.")
        if not (attempts := replica_of(record, replicate or 0).attempts):
            raise InvalidArgumentError(f"Trial {record.number} has not started. Ask for it first.")
        if attempt is not None and attempt not in range(len(attempts)):
            raise checks.refuse("attempt", f"one that ask gave, so below {len(attempts)}", attempt)
        found = attempts[-1 if attempt is None else attempt]
        lease = driver.lease_of(found.owner) if found.open else None
        if lease and lease.pid is not None:
            raise InvalidArgumentError(
                f"Trial {record.number} belongs to a run, not to an ask, and only it may report."
            )
        link = AskedLink(driver, limits or view.plan, lease)
        since = found.reported_at or found.started_at
        seconds = None if since is None else round(max(time.time() - since, 0), 6)
        return NamedAttempt(found.id, len(view.directions), link, seconds)
