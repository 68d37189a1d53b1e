"""Where studies live: the logs, the leases beside them, and managed checkpoints."""

import os
from pathlib import Path

from forktune.core import checks
from forktune.core.errors import InvalidArgumentError
from forktune.storage.log import Log
from forktune.storage.memory import MemoryLog
from forktune.storage.sqlite import SqliteLog
from forktune.storage.sqlite_file import SqliteFile

MEMORY = ":memory:"


def open_log(storage: str | os.PathLike[str], study: str) -> Log:
    """Nothing is created until the first write."""
    if storage == MEMORY:
        return MemoryLog()
    return SqliteLog(SqliteFile(absolute_path("storage", storage)), study)


def study_names(storage: str | os.PathLike[str]) -> list[str]:
    """The studies in an existing database, oldest first."""
    if storage == MEMORY:
        return []
    file = SqliteFile(absolute_path("storage", storage))
    try:
        return file.study_names()
    finally:
        file.close()


def absolute_path(name: str, given: object) -> Path:
    if not isinstance(given, str | os.PathLike) or not (path := os.fspath(given)) or "\0" in path:
        raise checks.refuse(name, "a path", given)
    if "://" in path:
        # The rest of a URL may hold a password, so it is not repeated.
        scheme = path.partition("://")[0]
        raise InvalidArgumentError(
            f"{name} must be a local path, not a {scheme}:// URL, which this version cannot open."
        )
    return Path(path).expanduser().resolve()
