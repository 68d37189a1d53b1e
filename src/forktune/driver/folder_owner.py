"""Making sure that a checkpoint folder is this database's own, before anything in it is deleted.

A copy of a database names the same folder as its original. So the folder holds a note of its owner,
and a database that cannot show itself to be that owner moves to a new folder and leaves the old.
"""

import json
import os
import secrets
from pathlib import Path

import msgspec

from forktune.checkpoints.places import store_for
from forktune.checkpoints.store import CheckpointStore
from forktune.checkpoints.transfer import copy_checkpoint
from forktune.core.engine import Turn
from forktune.core.events import Configured
from forktune.core.settings import Settings
from forktune.driver.transactions import Transactions
from forktune.storage import open_log
from forktune.storage.urls import is_url


class _Note(msgspec.Struct):
    identity: str
    # How long the log was when a run last ended.
    events: int
    # A SQLite file's path, and the same from the folder, as the two may be moved together.
    paths: list[str] = []


def take(driver: Transactions) -> None:
    """Note the database as the owner of its folder, or give it a folder of its own."""
    if not (driver.log.path or driver.log.shared):
        return
    if doubt := doubt_about(driver):
        old = driver.store
        _move_out(driver, old)
        driver.warn(
            "folder-not-owned",
            f"{old.place} {doubt}. It is left as it is, and this study goes on in "
            f"{driver.store.place}, with copies of its checkpoints.",
        )
    sign(driver)


def sign(driver: Transactions) -> None:
    """Write the note. A folder that the user named is made for it, since copies could share it."""
    if driver.log.path or driver.log.shared:
        store, path = driver.store, driver.log.path
        paths = [str(path), os.path.relpath(path, store.root.resolve())] if path else []
        note = _Note(driver.use_log(driver.log.identity), driver.head.length, paths)
        # Or after a power cut the note would tell of events that the log has lost.
        driver.log.sync(others_too=True)
        content = json.dumps(msgspec.to_builtins(note)).encode()
        store.write_owner(content, create=bool(driver.settings.checkpoints))


def doubt_about(driver: Transactions) -> str | None:
    """Return why the folder may not be this database's, as words that follow its name."""
    store = driver.store
    # Before the log is read, so that what a live run adds meanwhile is in the log too.
    content, makers = store.read_owner(), store.contents().values()
    with driver.reading() as view:
        settings, events, knows_all = view.settings, view.position, all(map(view.knows, makers))
    try:
        note = None if content is None else msgspec.convert(json.loads(content), _Note)
    except ValueError:
        return "has a damaged note of its owner"
    if note and (doubt := _other_owner(driver, settings, note)):
        return doubt
    if not knows_all or (note and note.events > events):
        return "was used by a later version of this database, or by a copy of it"
    return None


def _other_owner(driver: Transactions, settings: Settings, note: _Note) -> str | None:
    path, store = driver.log.path, driver.store
    is_same = note.identity == driver.use_log(driver.log.identity)
    if path:
        places = [(store.root.resolve() / each).resolve() for each in note.paths]
        places = places[:1] if is_url(settings.checkpoints) else places
        if rival := next((p for p in places if p != path and _uses(p, settings, store)), None):
            return f"belongs to {rival}, of which this database is a copy"
        # The default folder is named after its database, so whoever put it there meant it.
        is_same = is_same or path in places or not settings.checkpoints
    return None if is_same else "belongs to another copy of this database"


def _uses(database: Path, settings: Settings, store: CheckpointStore) -> bool:
    if not database.is_file():
        return False
    other = store_for(settings, open_log(database, settings.name))
    return other.place == store.place or other.root.resolve() == store.root.resolve()


def _move_out(driver: Transactions, old: CheckpointStore) -> None:
    with driver.reading() as view:
        settings, refs = view.settings, [*view.managed, *view.missing]
    uid = secrets.token_hex(4)
    new = store_for(msgspec.structs.replace(settings, uid=uid), driver.log)

    def switch(turn: Turn) -> None:
        if (now := turn.view.settings).uid == settings.uid:
            turn.emit(Configured(msgspec.structs.replace(now, uid=uid), keeps_state=True))

    try:
        if driver.log.shared or is_url(settings.checkpoints):
            new.establish()
        for ref in refs:
            copy_checkpoint(old, new, ref, link=True)
    except BaseException:
        new.delete_all()
        raise
    driver.transact(switch)
    if driver.settings.uid != uid:  # Another process has moved it first.
        new.delete_all()
