"""Taking back the attempts of owners who have died, fallen silent or left."""

from forktune.core import engine
from forktune.core.engine import Turn
from forktune.core.requests import Release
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
            engine.handle(turn, Release(attempt.id, lapses[owner], leases[owner].runs_objective))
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
