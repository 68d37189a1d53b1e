"""Taking back the attempts of owners who have died, fallen silent or left."""

import time

from forktune.core import engine
from forktune.core.engine import Turn
from forktune.core.requests import CloseRun, Release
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


def resign(log: Log, ending: CloseRun, turn: Turn) -> None:
    """`ending` is recorded only if the run has not given one of its own."""
    for attempt in list(turn.view.open_attempts.values()):
        if attempt.owner == ending.owner:
            engine.handle(turn, Release(attempt.id, "Its run was interrupted.", counts=False))
    engine.handle(turn, ending)
    log.drop_lease(ending.owner)


def live_owners(log: Log) -> frozenset[str]:
    """Return the owners whose leases hold. It only reads."""
    now = time.time()
    return frozenset(lease.owner for lease in log.leases() if not lease.lapse(now, log.host))


def interrupted_trials(view: StudyView, log: Log) -> frozenset[int]:
    """Return the running trials that the next run would take back."""
    return trials_left(view, live_owners(log)) if view.open_attempts else frozenset()


def trials_left(view: StudyView, live: frozenset[str]) -> frozenset[int]:
    attempts = [each for each in view.open_attempts.values() if not view.is_side_run(each.id)]
    return frozenset(each.id.trial for each in attempts if each.owner and each.owner not in live)
