"""Where studies live: the logs, the leases beside them, and managed checkpoints."""

import os
from contextlib import closing
from pathlib import Path

from forktune.core import checks
from forktune.core.errors import InvalidArgumentError
from forktune.storage.log import Log
from forktune.storage.memory import MEMORY, MemoryLog
from forktune.storage.sqlite import SqliteLog
from forktune.storage.sqlite_file import SqliteFile
from forktune.storage.urls import as_postgres, hide_passwords

__all__ = ["MEMORY", "absolute_path", "hide_passwords", "open_log", "study_names", "with_home"]


def open_log(storage: str | os.PathLike[str], study: str) -> Log:
    """Nothing is created until the first write."""
    if storage == MEMORY:
        return MemoryLog()
    if url := as_postgres(storage):
        from forktune.storage.postgres import PostgresLog
        from forktune.storage.postgres_server import PostgresServer

        return PostgresLog(PostgresServer(url), study)
    path = absolute_path("storage", storage, "a local path or a postgresql:// URL")
    return SqliteLog(SqliteFile(path), study)


def study_names(storage: str | os.PathLike[str]) -> list[str]:
    """The studies in an existing database, oldest first."""
    with closing(open_log(storage, "")) as log:
        return log.study_names()


def absolute_path(name: str, given: object, wanted: str = "a local path") -> Path:
    path = os.fspath(given) if isinstance(given, str | os.PathLike) else None
    if not isinstance(path, str) or not path or "\0" in path:
        raise checks.refuse(name, "a path", hide_passwords(path) if path else given)
    # The rest may hold a password, so it is not repeated.
    if "://" in path:
        scheme = hide_passwords(path).partition("://")[0]
        raise InvalidArgumentError(f"{name} must be {wanted}, not a {scheme}:// URL.")
    if hide_passwords(path) != path or path.startswith(("postgresql:/", "postgres:/", "s3:/")):
        raise InvalidArgumentError(
            f"{name} looks like the address of a server. It must be {wanted}, and a URL must be a "
            "string, not a Path."
        )
    return with_home(name, path).resolve()


def with_home(name: str, path: str) -> Path:
    """Return the path with a leading ~ or ~user expanded."""
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise InvalidArgumentError(
            f"{name} begins with {Path(path).parts[0]!r}, which is no user's home. For your own, "
            "begin with ~/."
        ) from None
