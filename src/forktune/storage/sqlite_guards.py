"""Noticing that a SQLite file has left its write-ahead log behind, or is in use on another host.

Recent commits are only in the `-wal` file beside the database. To make its loss show, a writer
adds a row, merges the log into the database, and deletes the row. The deletion is then only in the
log, so the row is seen exactly when the database is read without it.
"""

import secrets
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote

from forktune.core.errors import StorageError
from forktune.diagnostics.warning import warn
from forktune.storage.leases import on_this_machine

Execute: TypeAlias = Callable[..., list[Any]]


def wal_of(path: Path | str) -> Path:
    return Path(f"{path}-wal")


def merge_and_mark(execute: Execute, path: Path) -> None:
    """Merge the write-ahead log into the database, outside any transaction."""
    writer = secrets.token_hex(4)
    execute("INSERT INTO forktune_unmerged VALUES (?, ?)", (path.as_uri(), writer))
    execute("PRAGMA wal_checkpoint(PASSIVE)")
    execute("DELETE FROM forktune_unmerged")


def check_whole(execute: Execute, path: Path, *, had_wal: bool) -> None:
    """Raise or warn if the database is being read without commits that were in its log."""
    for (uri,) in execute("SELECT DISTINCT path FROM forktune_unmerged"):
        origin = Path(unquote(uri.removeprefix("file://"), errors="surrogateescape"))
        # Connecting makes an empty log. One with commits is a writer's that has opened it since.
        has_wal = had_wal or (wal_of(path).exists() and wal_of(path).stat().st_size > 0)
        if has_wal and (origin == path or not wal_of(origin).exists()):
            continue  # A writer is between those three steps, or was killed there.
        if origin != path and wal_of(origin).exists() and not origin.exists():
            raise StorageError(
                f"{path} was moved without its write-ahead log, which holds its latest trials. "
                f"Move {wal_of(origin)} to {wal_of(path)}, and open it again."
            )
        message = (
            f"{path} was copied or moved without its write-ahead log, {wal_of(origin)}, so it may "
            "lack its latest trials. To copy a study that is in use or was killed, use `forktune "
            "copy`."
        )
        warn("copied-without-wal", message)


def require_one_host(execute: Execute, path: Path) -> None:
    sql = "SELECT host, pid, expires FROM forktune_leases WHERE host IS NOT NULL AND expires > ?"
    for host, pid, expires in execute(sql, (now := time.time(),)):
        if not on_this_machine(host):
            who, end = "A driver", "ends"
            if pid is None:
                who, end = "A caller of ask", f"tells, or is silent for {expires - now:.0f} s more"
            raise StorageError(
                f"{who} on host {host.partition(' ')[0]!r} is writing to {path}, and a SQLite "
                "file is not safe to share between hosts. Work on that host, or wait until it "
                f"{end}. Several hosts need a [cluster], Dask, Ray or PostgreSQL."
            )
