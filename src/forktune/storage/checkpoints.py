"""Managed checkpoints: one folder each, which counts only once the log names it."""

import errno
import os
import pickle
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from forktune.core.errors import InvalidArgumentError, NoResultError, StorageError
from forktune.core.events import Checkpoint
from forktune.core.records import AttemptId
from forktune.storage.integrity import DamagedCheckpoint, damage_in, list_files
from forktune.storage.outages import Outage

OWNER_FILE = "owner.json"
_STATE_FILE = "state.pkl"
_NAME = re.compile(r"trial-(\d+)-(\d+)-(\d+)-[0-9a-f]{8}")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_ALL_BUT_FULL_BYTES = 2**20


def folder_of(ref: str) -> str:
    """A program has one folder for a whole attempt, and its references are paths inside that."""
    return ref.partition("/")[0]


def makers(folders: Iterable[str]) -> dict[str, AttemptId]:
    """Those that are checkpoints' folders, and the attempt that made each."""
    matches = map(_NAME.fullmatch, folders)
    return {match[0]: AttemptId(*map(int, match.groups())) for match in matches if match}


@dataclass(frozen=True)
class CheckpointStore:
    """One study's folder. It is a plain value, so that workers can be sent it."""

    # The study's name and uid.
    name: str
    root: Path
    # For the output of programs.
    logs: Path
    # Whether the study outlives its process, so that its files are worth syncing to disk.
    durable: bool = True
    # Whether other machines use it. It is then made once, and one that lacks it must not make it.
    shared: bool = False

    @property
    def place(self) -> str:
        return str(self.root)

    def establish(self) -> Self:
        """Make the place now, for other machines to find."""
        with self._writing():
            self._make_root()
        return replace(self, shared=True)

    def for_other_machines(self) -> Self:
        return self if self.shared else self.establish()

    def require_reachable(self) -> None:
        """Tell a place that this machine cannot see from one whose checkpoints were deleted."""
        if self.shared and not self.root.is_dir():
            raise StorageError(
                f"The checkpoint folder {self.root} does not exist on {os.uname().nodename}. "
                "Several machines need checkpoints= to be a folder that they all mount, or a URL "
                "such as s3://bucket/path. If it was deleted, make it again."
            )

    def for_attempt(self) -> Self:
        return self

    def tidy(self) -> None:
        """Drop what was only kept on this machine for one attempt."""

    def locate(self, checkpoint: Checkpoint) -> str:
        return str(self.folder(checkpoint.ref)) if checkpoint.managed else checkpoint.ref

    def fetch(self, ref: str) -> Path:
        """Its path on this machine."""
        self.require_reachable()
        return self.folder(ref)

    def folder(self, ref: str) -> Path:
        # The name comes from the database, and what it names may be deleted.
        if not _NAME.fullmatch(folder_of(ref)) or ".." in ref.split("/"):
            raise StorageError(f"The study names a checkpoint {ref!r} that forktune did not make.")
        return self.root / ref

    def create(self, attempt: AttemptId) -> Checkpoint:
        """An empty folder, with a name that no other attempt can use."""
        ref = "trial-{}-{}-{}-{}".format(*attempt, secrets.token_hex(4))
        if self.shared:
            self.require_reachable()
        with self._writing():
            self._make_root()
            self.folder(ref).mkdir()
        return Checkpoint(ref, managed=True)

    def log_file(self, attempt: AttemptId) -> Path:
        with self._writing():
            self.logs.mkdir(parents=True, exist_ok=True)
        return self.logs / "trial-{}-{}-{}.log".format(*attempt)

    def write_state(self, ref: str, state: object) -> None:
        from forktune.storage import saved_state

        with self._writing(), (self.folder(ref) / _STATE_FILE).open("wb") as file:
            try:
                saved_state.dump(state, file)
            except OSError:
                raise
            except Exception as error:
                raise InvalidArgumentError(
                    f"state= cannot be saved: {error}. Pass only what can be pickled, or write "
                    "your own files in trial.checkpoint_dir()."
                ) from error

    def seal(self, ref: str) -> bool:
        """Make it last before the log names it, and say whether there is anything to name."""
        folder = self.folder(ref)
        with self._writing():
            for path in (*folder.rglob("*"), folder, folder.parent) if self.durable else ():
                # A program may have moved on, and replaced these files by newer ones.
                with suppress(FileNotFoundError):
                    _sync(path)
        return True

    def with_files(self, checkpoint: Checkpoint) -> Checkpoint:
        """Return the checkpoint with a listing of its files, which must be complete by now."""
        with self._writing():
            return Checkpoint(checkpoint.ref, True, list_files(self.folder(checkpoint.ref)))

    def fetch_intact(self, checkpoint: Checkpoint) -> Path:
        """Return its path on this machine, or raise if it is not as it was saved."""
        ref, path = checkpoint.ref, self.fetch(checkpoint.ref)
        place = self.locate(checkpoint)
        if not self.folder(folder_of(ref)).is_dir():
            raise DamagedCheckpoint(
                f"The checkpoint {place} is missing. If the database was moved, move its "
                "checkpoint folder with it.",
                ref,
            )
        try:
            damage = damage_in(path, checkpoint)
        except OSError as error:
            raise StorageError(f"Cannot read the checkpoint {place}: {error.strerror}.") from error
        if damage:
            self.tidy()  # A copy that was downloaded must not hide the repair.
            raise DamagedCheckpoint(f"The checkpoint {place} is damaged: {damage}.", ref)
        return path

    def read_state(self, checkpoint: Checkpoint) -> Any:
        from forktune.storage import saved_state

        place = self.locate(checkpoint)
        folder = self.fetch_intact(checkpoint) if checkpoint.managed else None
        if not folder or not (folder / _STATE_FILE).exists():
            raise NoResultError(
                f"The checkpoint {place!r} was not saved with state=. Read the trial's "
                "`checkpoint` attribute, and load it yourself."
            )
        with (folder / _STATE_FILE).open("rb") as file:
            try:
                return saved_state.load(file)
            except (pickle.UnpicklingError, EOFError) as error:
                if checkpoint.files:  # It is as it was saved, so the fault is in the code.
                    raise
                message = f"The checkpoint {place} is damaged: {error}."
                raise DamagedCheckpoint(message, checkpoint.ref) from error

    def size(self, ref: str) -> int:
        """Return the bytes that it takes, or 0 if it is gone."""
        path = self.folder(ref)
        with suppress(OSError):
            return sum(each.stat().st_size for each in (path, *path.rglob("*")) if each.is_file())
        return 0

    def read_owner(self) -> bytes | None:
        """Return the note of which database the folder belongs to, if it has one."""
        with self._writing(), suppress(FileNotFoundError, NotADirectoryError):
            return (self.root / OWNER_FILE).read_bytes()
        return None

    def write_owner(self, note: bytes, *, create: bool) -> None:
        if self.root.is_dir() or (create and not self.shared):
            draft = self.root / f".{secrets.token_hex(4)}"
            with self._writing():
                self._make_root()
                try:
                    draft.write_bytes(note)
                    _sync(draft)
                    draft.replace(self.root / OWNER_FILE)
                finally:
                    draft.unlink(missing_ok=True)

    def exists(self, ref: str) -> bool:
        return self.folder(folder_of(ref)).is_dir()

    def delete(self, refs: Iterable[str]) -> None:
        for ref in refs:
            self.delete_here(ref)

    def delete_here(self, ref: str) -> None:
        path = self.folder(ref)
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path, ignore_errors=True)
        else:
            with suppress(OSError):
                path.unlink()

    def delete_all(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)

    def contents(self) -> dict[str, AttemptId]:
        """Every checkpoint that is stored, whole or not, and the attempt that made it."""
        return makers(path.name for path in self.root.glob("trial-*"))

    def blame_a_full_disk(self, error: BaseException | None = None) -> None:
        """Raise if that is why a user's own save failed. PyTorch, for one, does not say."""
        with suppress(OSError):
            full = getattr(error, "errno", None) in _NO_ROOM
            if full or shutil.disk_usage(self.root).free < _ALL_BUT_FULL_BYTES:
                raise StorageError(
                    f"Cannot write a checkpoint in {self.root}: the disk is full. "
                    "Fix that and run again; no trial is lost."
                ) from error

    def _make_root(self) -> None:
        self.root.mkdir(mode=0o777 if self.durable else 0o700, parents=True, exist_ok=True)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            fault = f"Cannot write a checkpoint in {self.root}: {error.strerror or error}."
            if error.errno in _NO_ROOM:
                raise Outage(fault) from error
            raise StorageError(f"{fault} Fix that and run again; no trial is lost.") from error


def _sync(path: Path) -> None:
    if not path.is_symlink() and (path.is_file() or path.is_dir()):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
