"""Where a study's managed checkpoints go."""

import os
import re
import tempfile
from pathlib import Path

from forktune.checkpoints.scratch import NoStore
from forktune.checkpoints.store import CheckpointStore, Embedded
from forktune.core import checks
from forktune.core.errors import InvalidArgumentError
from forktune.core.settings import Settings
from forktune.storage import absolute_path
from forktune.storage.log import Log
from forktune.storage.urls import hide_passwords, is_url


def store_for(settings: Settings, log: Log, embedded: Embedded | None = None) -> CheckpointStore:
    label = (settings.folder_name or settings.name)[:40]
    name = "-".join(re.findall(r"[A-Za-z0-9_]+", f"{label} {settings.uid}"))
    given, database, temporary = settings.checkpoints, log.path, Path(tempfile.gettempdir(), name)
    logs = database.with_name(f"{database.name}.logs") / name if database else temporary / "logs"
    if is_url(given):
        from forktune.checkpoints.remote import RemoteStore

        return RemoteStore(name, temporary, logs, url=f"{given}/{name}").for_attempt()
    if database:
        base = database.parent / (given or f"{database.name}.checkpoints")
        return CheckpointStore(name, base / name, logs, may_embed=True, embedded=embedded)
    if log.shared and not given:
        return NoStore(name, temporary, logs).for_attempt()
    root = Path(given, name) if given else temporary
    if log.shared:
        return CheckpointStore(name, root, root / "logs", shared=True)
    return CheckpointStore(
        name, root, root / "logs", durable=False, may_embed=True, embedded=embedded
    )


def checked_place(given: object, database: Path | None) -> str:
    """Relative to the database if it is beside or below it, so that the pair can be moved."""
    if is_url(given):
        url = checks.text("checkpoints", given).strip().rstrip("/")
        if hide_passwords(url) != url or "?" in url or not is_url(url):
            raise InvalidArgumentError(
                "checkpoints is stored with the study, so its URL must be a plain one, such as "
                "s3://bucket/path. Credentials go in the environment, or in fsspec's configuration."
            )
        return url
    folder = absolute_path("checkpoints", given, "a folder or a URL")
    nearest = next(place for place in (folder, *folder.parents) if place.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InvalidArgumentError(
            f"checkpoints must be a folder that you can write to, and {nearest} is not."
        )
    if database and folder.is_relative_to(database.parent):
        folder = folder.relative_to(database.parent)
    return checks.text("checkpoints", str(folder))
