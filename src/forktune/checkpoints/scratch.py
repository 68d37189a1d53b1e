"""Stores whose folder on this machine is only a temporary one."""

import os
import secrets
import shutil
import tempfile
import weakref
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from forktune.checkpoints.store import CheckpointStore
from forktune.core.errors import StorageError


@dataclass(frozen=True)
class ScratchStore(CheckpointStore):
    def for_attempt(self) -> Self:
        """With a folder of its own, which goes when it does."""
        root = Path(tempfile.gettempdir(), f"forktune-{secrets.token_hex(8)}")
        store = replace(self, root=root, durable=False)
        remove_with(store, root)
        return store

    def for_other_machines(self) -> Self:
        return self

    def tidy(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)


@dataclass(frozen=True)
class NoStore(ScratchStore):
    """For a study in PostgreSQL that was given no place. It runs as long as it saves nothing."""

    def establish(self) -> Self:
        return self

    def seal(self, ref: str) -> bool:
        raise StorageError(
            "A study in PostgreSQL needs a place for its checkpoints. Open it with checkpoints= "
            "set to a folder that every machine mounts, or to a URL such as s3://bucket/path, and "
            "run again; no trial is lost."
        )


def remove_with(owner: object, folder: Path) -> None:
    """Delete the folder when `owner` goes, in this process and not in a fork of it."""
    weakref.finalize(owner, _remove, folder, os.getpid())


def _remove(folder: Path, creator: int) -> None:
    if os.getpid() == creator:
        shutil.rmtree(folder, ignore_errors=True)
