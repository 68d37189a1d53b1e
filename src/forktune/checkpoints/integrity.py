"""Telling whether a checkpoint's files are still as they were saved."""

import zlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from heapq import nlargest
from pathlib import Path

from forktune.core.errors import StorageError
from forktune.core.events import Checkpoint

# The list is stored in the log, so it is bounded.
_MOST_FILES = 64
_CHUNK_BYTES = 2**20
# Below this, starting threads costs more than it gains.
_FEWEST_BYTES_FOR_THREADS = 2**24


class DamagedCheckpoint(StorageError):
    """A managed checkpoint is missing or has changed. Its arguments are a message and its `ref`."""

    def __str__(self) -> str:
        return str(self.args[0])

    @property
    def ref(self) -> str:
        return str(self.args[1])


def list_files(folder: Path, known: Mapping[str, int]) -> tuple[tuple[str, int, int], ...]:
    """Return the name, size and checksum of the largest files in a folder. Some are `known`."""
    paths = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    sizes = {path.relative_to(folder).as_posix(): path.stat().st_size for path in paths}
    names = nlargest(_MOST_FILES, filter(str.isprintable, sizes), key=sizes.__getitem__)
    checksums = _checksums(folder, {k: sizes[k] for k in names if k not in known}) | dict(known)
    return tuple((name, sizes[name], checksums[name]) for name in sorted(names))


def damage_in(folder: Path, checkpoint: Checkpoint) -> str | None:
    """Describe the first file that differs from its listing. Files added since do not matter."""
    for name, size, _ in checkpoint.files:
        if not (path := folder / name).is_file():
            return f"{name} is missing"
        if (found := path.stat().st_size) != size:
            return f"{name} has {found:,} bytes of {size:,}"
    now = _checksums(folder, {name: size for name, size, _ in checkpoint.files})
    return next((f"{k} has changed" for k, _, saved in checkpoint.files if now[k] != saved), None)


def checksum_of(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


def _checksums(folder: Path, sizes: Mapping[str, int]) -> dict[str, int]:
    paths = [folder / name for name in sizes]
    if sum(sizes.values()) >= _FEWEST_BYTES_FOR_THREADS:
        # No thread starts once Python is exiting, which is when a program hands in its last state.
        with suppress(RuntimeError), ThreadPoolExecutor() as pool:
            return dict(zip(sizes, pool.map(checksum_of, paths), strict=True))
    return dict(zip(sizes, map(checksum_of, paths), strict=True))
