"""Keeping a SQLite file on a network file system to one host at a time.

The processes that use a write-ahead log share memory, which two hosts cannot. A second host might
not even see the first one's lease. So the host that has the file open is named in a symbolic link
beside it, as making one is atomic on every such system.
"""

import socket
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from forktune.core.errors import StorageError
from forktune.storage.sqlite_guards import wal_of

_NETWORK_TYPES = frozenset(
    {"afs", "beegfs", "ceph", "cifs", "gfs2", "glusterfs", "gpfs", "lustre", "nfs", "nfs4"}
    | {"ocfs2", "panfs", "smb3", "smbfs", "sshfs", "wekafs"}
)


class HostNote:
    def __init__(self, database: Path) -> None:
        self._database = database
        self._link = Path(f"{database}-host")

    def claim(self) -> None:
        """Name this host as the one that uses the file, or raise if another does."""
        if not self._is_on_a_network:
            return
        with suppress(OSError):  # It exists, or this user may only read.
            self._link.symlink_to(socket.gethostname())
        if (host := self._host()) not in (None, socket.gethostname()):
            raise StorageError(
                f"{self._database} is on a network file system, and in use on host {host!r}. "
                "SQLite is not safe to share between hosts, so work on that one. If nothing "
                f"there has it open any more, delete {self._link}."
            )

    def release(self) -> None:
        """Remove the note, if this was the last connection: that one removes the log."""
        is_own = self._is_on_a_network and self._host() == socket.gethostname()
        if is_own and not wal_of(self._database).exists():
            with suppress(OSError):
                self._link.unlink()

    def _host(self) -> str | None:
        with suppress(OSError):
            return str(self._link.readlink())
        return None

    @cached_property
    def _is_on_a_network(self) -> bool:
        import psutil

        mounts = psutil.disk_partitions(all=True)
        above = [each for each in mounts if self._database.is_relative_to(each.mountpoint)]
        # Of several mounts at one place, the last is on top.
        nearest = max(reversed(above), key=lambda each: len(each.mountpoint), default=None)
        return nearest is not None and nearest.fstype.removeprefix("fuse.") in _NETWORK_TYPES
