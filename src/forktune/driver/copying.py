"""Copying a study, with its managed checkpoints, to another storage."""

import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from forktune.checkpoints.places import checked_place, store_for
from forktune.checkpoints.transfer import copy_checkpoint
from forktune.core import checks, codec
from forktune.core.errors import InvalidArgumentError, StorageError
from forktune.core.events import Configured
from forktune.core.settings import Settings
from forktune.driver.cached_view import batches, require_unaltered
from forktune.driver.driver import Driver
from forktune.storage import MEMORY, open_log
from forktune.storage.log import Head, Log, Row
from forktune.storage.urls import is_url

_CONFIGURED = '{"event":"Configured"'


class Copied(NamedTuple):
    name: str
    place: str
    trials: int
    checkpoints: int


def copy_study(
    source: Driver, storage: str | os.PathLike[str], name: str | None, checkpoints: str | None
) -> Copied:
    """All or nothing. The copy has a uid of its own, so neither deletes the other's files."""
    if storage == MEMORY:
        raise InvalidArgumentError("A copy in memory would end with this command. Name a file.")
    with source.reading() as view:
        stored, refs, trials, head = (
            view.settings,
            [*view.managed, *filter(source.store.exists, view.missing)],
            len(view.trials),
            source.head,
        )
    name = stored.name if name is None else checks.label("The copy's name", name)
    with closing(open_log(storage, name)) as log:
        _require_free(log, name, log.head())
        place = _place(stored, log, checkpoints, needed=bool(refs))
        uid = secrets.token_hex(4)
        settings = replace(stored, name=name, uid=uid, checkpoints=place, folder_name=None)
        store = store_for(settings, log)
        if log.shared or is_url(place):
            store.establish()
        try:
            copied = sum(copy_checkpoint(source.store, store, ref) for ref in refs)
            _append_all(log, name, _renamed(source.log, head, settings))
        except BaseException:
            store.delete_all()
            raise
        copy = Driver(log, source.plugins)
        with copy.reading():
            copy.snapshot_if_due(leaving=True)
        copy.flush()
    if copied < len(refs):
        message = f"{len(refs) - copied} checkpoint(s) are missing from {source.store.place}."
        source.warn("checkpoint-missing", message)
    return Copied(name, log.place, trials, copied)


def _place(stored: Settings, log: Log, given: str | None, *, needed: bool) -> str | None:
    if given is not None:
        return checked_place(given, log.path)
    if is_url(stored.checkpoints) or (log.shared and Path(stored.checkpoints or "").is_absolute()):
        return stored.checkpoints
    if log.shared and needed:
        raise InvalidArgumentError(
            "This study has checkpoints, and in PostgreSQL they need a place. Pass --checkpoints "
            "with a folder that every machine mounts, or a URL such as s3://bucket/path."
        )
    return None


def _require_free(log: Log, name: str, head: Head) -> None:
    if head.length:
        raise StorageError(f"{log.place} already has a study named {name!r}. Pass --as NAME.")


def _append_all(log: Log, name: str, parts: Iterator[Sequence[Row]]) -> None:
    try:
        _require_free(log, name, head := log.begin())
        for rows in parts:
            log.append(rows, head := head.after(rows))
        log.commit()
    finally:
        log.rollback()


def _renamed(log: Log, head: Head, new: Settings) -> Iterator[Sequence[Row]]:
    reached = Head()
    for rows in batches(log, 0, head.length):
        reached = reached.after(rows)
        yield [(time, _with_identity(body, new)) for time, body in rows]
    require_unaltered(log, reached, head)


def _with_identity(body: str, new: Settings) -> str:
    if body.startswith(_CONFIGURED) and isinstance(event := codec.decode(body), Configured):
        settings = replace(
            event.settings, uid=new.uid, checkpoints=new.checkpoints, folder_name=None
        )
        return codec.encode(replace(event, settings=settings.renamed(new.name)))
    return body
