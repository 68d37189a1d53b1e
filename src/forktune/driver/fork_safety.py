"""A connection that crosses os.fork can corrupt its database, so each side makes a new one."""

from __future__ import annotations

import os
import threading
import weakref

from forktune.storage.log import Log

_LOCKS: weakref.WeakKeyDictionary[Log, threading.RLock] = weakref.WeakKeyDictionary()
_HELD: list[threading.RLock] = []


def lock_for(log: Log) -> threading.RLock:
    """Whoever uses the log holds this, so that no fork cuts into a transaction."""
    return _LOCKS.setdefault(log, threading.RLock())


def _before_fork() -> None:
    for log, lock in list(_LOCKS.items()):
        lock.acquire()
        _HELD.append(lock)
        log.close()


def _after_fork() -> None:
    while _HELD:
        _HELD.pop().release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
