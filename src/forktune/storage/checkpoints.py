"""Managed checkpoints: one folder each, which counts only once the log names it."""

import os
import pickle
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from forktune.core.errors import InvalidArgumentError, NoResultError, StorageError
from forktune.core.events import Checkpoint
from forktune.core.records import AttemptId
from forktune.core.settings import Settings

_STATE_FILE = "state.pkl"
_NAME = re.compile(r"trial-(\d+)-(\d+)-(\d+)-[0-9a-f]{8}")


def folder_of(ref: str) -> str:
    """A program has one folder for a whole attempt, and its references are paths inside that."""
    return ref.partition("/")[0]


@dataclass(frozen=True, slots=True)
class CheckpointStore:
    """One study's folder. It is a plain value, so that workers can be sent it."""

    root: Path
    # Whether the study outlives its process, so that its files are worth syncing to disk.
    durable: bool
    # For the output of programs.
    logs: Path

    @classmethod
    def of(cls, settings: Settings, database: Path | None) -> Self:
        words = re.findall(r"[A-Za-z0-9_]+", f"{settings.name[:40]} {settings.uid}")
        folder = "-".join(words)
        if database:
            base = database.parent / (settings.checkpoints or f"{database.name}.checkpoints")
            return cls(base / folder, True, database.with_name(f"{database.name}.logs") / folder)
        root = Path(settings.checkpoints or tempfile.gettempdir(), folder)
        return cls(root, False, root / "logs")

    def locate(self, checkpoint: Checkpoint) -> str:
        return str(self.folder(checkpoint.ref)) if checkpoint.managed else checkpoint.ref

    def folder(self, ref: str) -> Path:
        # The name comes from the database, and what it names may be deleted.
        if not _NAME.fullmatch(folder_of(ref)) or ".." in ref.split("/"):
            raise StorageError(f"The study names a checkpoint {ref!r} that forktune did not make.")
        return self.root / ref

    def create(self, attempt: AttemptId) -> Checkpoint:
        """An empty folder, with a name that no other attempt can use."""
        ref = "trial-{}-{}-{}-{}".format(*attempt, secrets.token_hex(4))
        with self._writing():
            self.root.mkdir(mode=0o777 if self.durable else 0o700, parents=True, exist_ok=True)
            self.folder(ref).mkdir()
        return Checkpoint(ref, managed=True)

    def log_file(self, attempt: AttemptId) -> Path:
        with self._writing():
            self.logs.mkdir(parents=True, exist_ok=True)
        return self.logs / "trial-{}-{}-{}.log".format(*attempt)

    def write_state(self, checkpoint: Checkpoint, state: object) -> None:
        import cloudpickle

        with self._writing(), (self.folder(checkpoint.ref) / _STATE_FILE).open("wb") as file:
            try:
                cloudpickle.dump(state, file)
            except OSError:
                raise
            except Exception as error:
                raise InvalidArgumentError(
                    f"state= cannot be saved: {error}. Pass only what can be pickled, or write "
                    "your own files in trial.checkpoint_dir()."
                ) from error

    def seal(self, checkpoint: Checkpoint) -> None:
        """Put the folder on disk before the log names it, so no power cut leaves half of it."""
        if not self.durable:
            return
        folder = self.folder(checkpoint.ref)
        with self._writing():
            for path in (*folder.rglob("*"), folder, folder.parent):
                if not path.is_symlink() and (path.is_file() or path.is_dir()):
                    descriptor = os.open(path, os.O_RDONLY)
                    try:
                        os.fsync(descriptor)
                    finally:
                        os.close(descriptor)

    def read_state(self, checkpoint: Checkpoint) -> Any:
        place = self.locate(checkpoint)
        if checkpoint.managed and not self.exists(checkpoint.ref):
            raise NoResultError(
                f"The checkpoint {place} is missing. If the database was moved, move its "
                "checkpoint folder with it."
            )
        if not checkpoint.managed or not Path(place, _STATE_FILE).exists():
            raise NoResultError(
                f"The checkpoint {place!r} was not saved with state=. Read the trial's "
                "`checkpoint` attribute, and load it yourself."
            )
        with Path(place, _STATE_FILE).open("rb") as file:
            return pickle.load(file)

    def exists(self, ref: str) -> bool:
        return self.folder(folder_of(ref)).is_dir()

    def delete(self, refs: Iterable[str]) -> None:
        for ref in refs:
            path = self.folder(ref)
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path, ignore_errors=True)
            else:
                with suppress(OSError):
                    path.unlink()

    def contents(self) -> dict[str, AttemptId]:
        """Every checkpoint on disk, whole or not, and the attempt that made it."""
        matches = (_NAME.fullmatch(path.name) for path in self.root.glob("trial-*"))
        return {match[0]: AttemptId(*map(int, match.groups())) for match in matches if match}

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(
                f"Cannot write a checkpoint in {self.root}: {error.strerror or error}. "
                "Fix that and run again; no trial is lost."
            ) from error
