"""Taking back the attempts of owners who have died, fallen silent or left."""

import time

from forktune.core import engine
from forktune.core.engine import Turn
from forktune.core.requests import Release
from forktune.core.view import StudyView
from forktune.storage.leases import ENDED_HERE
from forktune.storage.log import Log


def release_expired(turn: Turn, log: Log, spare: str | None) -> None:
    leases = {lease.owner: lease for lease in log.leases() if lease.owner != spare}
    lapses: dict[str, str] = {}
    if leases:
        # From before the wait for the lock, which kept others from renewing too.
        now, host = log.began_at(), log.host
        lapses = {owner: why for owner, lease in leases.items() if (why := lease.lapse(now, host))}
    for attempt in list(turn.view.open_attempts.values()):
        owner = attempt.owner
        if owner in lapses:
            counts = leases[owner].runs_objective and owner not in ENDED_HERE
            engine.handle(turn, Release(attempt.id, lapses[owner], counts))
        elif owner not in (None, spare) and owner not in leases:
            engine.handle(turn, Release(attempt.id, "Its driver left.", counts=False))
    busy = {attempt.owner for attempt in turn.view.open_attempts.values()}
    for owner, lease in leases.items():
        if owner in lapses or (lease.pid is None and owner not in busy):
            log.drop_lease(owner)


def resign(turn: Turn, log: Log, owner: str, reason: str) -> None:
    for attempt in list(turn.view.open_attempts.values()):
        if attempt.owner == owner:
            engine.handle(turn, Release(attempt.id, reason, counts=False))
    log.drop_lease(owner)


def interrupted_trials(view: StudyView, log: Log) -> frozenset[int]:
    """Return the running trials that the next run would take back. It only reads."""
    if not view.open_attempts:
        return frozenset()
    now = time.time()
    live = {None, *(lease.owner for lease in log.leases() if not lease.lapse(now, log.host))}
    attempts = view.open_attempts.values()
    lost = {attempt.id.trial for attempt in attempts if attempt.owner not in live}
    return frozenset(lost)
