"""Managed checkpoints in object storage: one zip file each, which appears whole or not at all."""

import glob
import secrets
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, unquote

from forktune.checkpoints.integrity import DamagedCheckpoint
from forktune.checkpoints.scratch import ScratchStore
from forktune.checkpoints.store import OWNER_FILE, folder_of, makers
from forktune.core.errors import (
    ForktuneError,
    InvalidArgumentError,
    MissingExtraError,
    StorageError,
)
from forktune.core.events import Checkpoint
from forktune.core.extras import needs_extra
from forktune.core.records import AttemptId
from forktune.storage.outages import Outage

# Its absence tells a wrong endpoint or bucket from checkpoints that were deleted.
_MARKER = "forktune.txt"


@dataclass(frozen=True, kw_only=True)
class RemoteStore(ScratchStore):
    url: str

    @property
    def place(self) -> str:
        return self.url

    def establish(self) -> Self:
        try:
            with self._reaching() as (system, folder):
                # An object store has no folders, and would answer by making a bucket.
                if not system.async_impl:
                    system.makedirs(folder, exist_ok=True)
                system.pipe_file(f"{folder}/{_MARKER}", b"forktune manages this folder.\n")
        except Outage as error:  # At the first contact it is more likely a mistake.
            raise StorageError(str(error)) from None
        return self

    def require_reachable(self) -> None:
        if not self._has(_MARKER):
            raise StorageError(
                f"{self.url}/{_MARKER} is missing. Check this machine's endpoint and credentials. "
                "If the checkpoints were deleted, put any file there under that name."
            )

    def locate(self, checkpoint: Checkpoint) -> str:
        return f"{self.url}/{_key(checkpoint.ref)}" if checkpoint.managed else checkpoint.ref

    def fetch(self, ref: str) -> Path:
        path = self.folder(ref)
        if path.exists():
            return path
        if not self.exists(ref):
            self.require_reachable()
            return path
        with self._archive() as archive:
            with self._reaching() as (system, folder):
                system.get_file(f"{folder}/{_key(ref)}", str(archive))
            self._unzip(archive, ref)
        return path

    def seal(self, ref: str) -> bool:
        top, path = self.folder(folder_of(ref)), self.folder(ref)
        # Some programs name a checkpoint by the prefix of its files.
        parts = [path] if path.exists() else list(path.parent.glob(f"{glob.escape(path.name)}*"))
        with self._archive() as archive:
            with self._writing():
                if not parts or not _zip(parts, top, archive):
                    return False
            with self._reaching() as (system, folder):
                system.put_file(str(archive), f"{folder}/{_key(ref)}")
        if ref == folder_of(ref):
            self.delete_here(ref)
        return True

    def exists(self, ref: str) -> bool:
        return self._has(_key(ref))

    def size(self, ref: str) -> int:
        with self._reaching() as (system, folder), suppress(FileNotFoundError):
            return int(system.size(f"{folder}/{_key(ref)}") or 0)
        return 0

    def read_owner(self) -> bytes | None:
        with self._reaching() as (system, folder), suppress(FileNotFoundError):
            return bytes(system.cat_file(f"{folder}/{OWNER_FILE}"))
        return None

    def write_owner(self, note: bytes, *, create: bool) -> None:
        if self._has(_MARKER):
            with self._reaching() as (system, folder):
                system.pipe_file(f"{folder}/{OWNER_FILE}", note)

    def delete(self, refs: Iterable[str]) -> None:
        # What cannot be deleted now is an orphan for later.
        with suppress(StorageError):
            if doomed := set(refs):
                stored = [
                    ref for ref in self._refs() if not doomed.isdisjoint((ref, folder_of(ref)))
                ]
                with self._reaching() as (system, folder):
                    for ref in stored:
                        system.rm_file(f"{folder}/{_key(ref)}")

    def delete_all(self) -> None:
        with suppress(StorageError), self._reaching() as (system, folder):
            system.rm(folder, recursive=True)

    def contents(self) -> dict[str, AttemptId]:
        return makers(map(folder_of, self._refs()))

    def _refs(self) -> list[str]:
        with self._reaching() as (system, folder), suppress(FileNotFoundError):
            names = (path.rpartition("/")[2] for path in system.ls(folder, detail=False))
            return [unquote(name[:-4]) for name in names if name.endswith(".zip")]
        return []

    def _has(self, key: str) -> bool:
        # Not `exists`, which may take a broken connection for a missing file.
        with self._reaching() as (system, folder), suppress(FileNotFoundError):
            return bool(system.info(f"{folder}/{key}"))
        return False

    def _unzip(self, archive: Path, ref: str) -> None:
        try:
            with self._writing(), zipfile.ZipFile(archive) as zipped:
                self.folder(folder_of(ref)).mkdir(exist_ok=True)
                zipped.extractall(self.folder(folder_of(ref)))
        except BaseException as error:
            self.delete_here(folder_of(ref))
            if isinstance(error, zipfile.BadZipFile):
                message = f"The checkpoint {self.url}/{_key(ref)} is damaged: {error}."
                raise DamagedCheckpoint(message, ref) from None
            raise

    @contextmanager
    def _archive(self) -> Iterator[Path]:
        with self._writing():
            self._make_root()
        path = self.root / f"{secrets.token_hex(4)}.zip"
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)

    @contextmanager
    def _reaching(self) -> Iterator[tuple[Any, str]]:
        system = None
        try:
            system, folder = _open(self.url)
            system.invalidate_cache()  # Other machines write here too.
            yield system, folder
        except ForktuneError:
            raise
        except Exception as error:  # Each file system has errors of its own.
            if system:
                system.clear_instance_cache()  # Its connection may be broken for good.
            lasting = isinstance(error, PermissionError | FileNotFoundError)
            raise (StorageError if lasting else Outage)(
                f"Cannot use {self.url}: {str(error).rstrip('.') or type(error).__name__}."
            ) from error


def _open(url: str) -> tuple[Any, str]:
    with needs_extra("remote", "Keeping checkpoints at a URL"):
        from fsspec.core import url_to_fs
    # fsspec takes %20 literally. So did 0.1.0, whose folders stay in use.
    if url.startswith("file://") and not Path(url.removeprefix("file://")).exists():
        url = unquote(url)
    try:
        system, folder = url_to_fs(url)
    except ImportError as error:
        raise MissingExtraError(f"fsspec cannot open {url}: {error}.") from error
    except (ValueError, TypeError) as error:
        raise InvalidArgumentError(f"checkpoints: fsspec cannot open {url}: {error}.") from error
    return system, folder


def _key(ref: str) -> str:
    return f"{quote(ref, safe='')}.zip"


def _zip(parts: list[Path], top: Path, archive: Path) -> bool:
    """False if the files went away meanwhile. Weights barely compress, so nothing is."""
    paths = [path for part in parts for path in (part, *part.rglob("*")) if path != top]
    with zipfile.ZipFile(archive, "w", strict_timestamps=False) as zipped:
        for path in paths:
            try:
                zipped.write(path, path.relative_to(top))
            except FileNotFoundError:
                if not path.is_symlink():
                    return False
    return True
