"""Telling whether a checkpoint's files are still as they were saved."""

import zlib
from heapq import nlargest
from pathlib import Path

from forktune.core.errors import StorageError
from forktune.core.events import Checkpoint

# The list is stored in the log, so it is bounded.
_MOST_FILES = 64
_CHUNK_BYTES = 2**20


class DamagedCheckpoint(StorageError):
    """A managed checkpoint is missing or has changed. Its arguments are a message and its `ref`."""

    def __str__(self) -> str:
        return str(self.args[0])

    @property
    def ref(self) -> str:
        return str(self.args[1])


def list_files(folder: Path) -> tuple[tuple[str, int, int], ...]:
    """Return the name, size and checksum of the largest files in a folder."""
    paths = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    sizes = {path.relative_to(folder).as_posix(): path.stat().st_size for path in paths}
    names = nlargest(_MOST_FILES, filter(str.isprintable, sizes), key=sizes.__getitem__)
    return tuple((name, sizes[name], _checksum(folder / name)) for name in sorted(names))


def damage_in(folder: Path, checkpoint: Checkpoint) -> str | None:
    """Describe the first file that differs from its listing. Files added since do not matter."""
    for name, size, checksum in checkpoint.files:
        if not (path := folder / name).is_file():
            return f"{name} is missing"
        if (found := path.stat().st_size) != size:
            return f"{name} has {found:,} bytes of {size:,}"
        if _checksum(path) != checksum:
            return f"{name} has changed"
    return None


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return checksum
