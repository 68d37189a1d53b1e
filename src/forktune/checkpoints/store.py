"""Managed checkpoints: one folder each, which counts only once the log names it.

A folder must be synced before that, which is slow. So a small state that a later report may soon
replace is *embedded*: it is stored in the database, in its report's transaction. It gets its
folder when that is needed. Until its row is dropped, that folder is only a copy.
"""

import errno
import io
import os
import pickle
import re
import secrets
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Self, TypeAlias

from forktune.checkpoints.integrity import DamagedCheckpoint, damage_in, list_files
from forktune.core.errors import InvalidArgumentError, NoResultError, StorageError
from forktune.core.events import Checkpoint
from forktune.core.records import AttemptId
from forktune.storage.outages import Outage

# Returns the pickle that the database has for a checkpoint, if any.
Embedded: TypeAlias = Callable[[str], bytes | None]

OWNER_FILE = "owner.json"
_STATE_FILE = "state.pkl"
_NAME = re.compile(r"trial-(\d+)-(\d+)-(\d+)-[0-9a-f]{8}")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_ALL_BUT_FULL_BYTES = 2**20


def folder_of(ref: str) -> str:
    """A program has one folder for a whole attempt, and its references are paths inside that."""
    return ref.partition("/")[0]


def new_ref(attempt: AttemptId) -> str:
    """Return a name that no other attempt can use."""
    return "trial-{}-{}-{}-{}".format(*attempt, secrets.token_hex(4))


def listing_of(pickled: bytes) -> tuple[tuple[str, int, int], ...]:
    """Return `Checkpoint.files` for a folder that holds only this state."""
    return ((_STATE_FILE, len(pickled), zlib.crc32(pickled)),)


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
    may_embed: bool = False
    # Only in a driver's process. What a worker needs is unpacked for it.
    embedded: Embedded | None = field(default=None, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"embedded": None}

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
        if not checkpoint.managed:
            return checkpoint.ref
        if self.embedded and not self.has_folder(checkpoint.ref):
            with suppress(StorageError):  # The study may be in a read-only place.
                self.unpack(checkpoint.ref)
        return str(self.folder(checkpoint.ref))

    def fetch(self, ref: str) -> Path:
        """Its path on this machine."""
        self.require_reachable()
        self.unpack(ref)
        return self.folder(ref)

    def read_embedded(self, ref: str) -> bytes | None:
        return self.embedded(ref) if self.embedded else None

    def unpack(self, ref: str) -> bool:
        """Give an embedded checkpoint its folder, and return whether it was one."""
        if pickled := self.read_embedded(ref):
            self.write_pickle(ref, pickled)
            return self.seal(ref)
        return False

    def write_pickle(self, ref: str, pickled: bytes) -> None:
        with self._writing():
            self._make_root()
            self.folder(ref).mkdir(exist_ok=True)
            self._replace(self.folder(ref) / _STATE_FILE, pickled)

    def folder(self, ref: str) -> Path:
        # The name comes from the database, and what it names may be deleted.
        if not _NAME.fullmatch(folder_of(ref)) or ".." in ref.split("/"):
            raise StorageError(f"The study names a checkpoint {ref!r} that forktune did not make.")
        return self.root / ref

    def create(self, attempt: AttemptId) -> Checkpoint:
        """An empty folder."""
        ref = new_ref(attempt)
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
        if self.durable:
            folder = self.folder(ref)
            # A program's reference is a path inside its folder.
            above = (path for path in folder.parents if path.is_relative_to(self.root))
            with self._writing():
                for path in (*folder.rglob("*"), folder, *above):
                    # A program may have moved on, and replaced these files by newer ones.
                    with suppress(FileNotFoundError):
                        _sync(path)
            _sync_parents(self.root)
        return True

    def with_files(self, checkpoint: Checkpoint, known: Mapping[str, int]) -> Checkpoint:
        """Return the checkpoint with a listing of its files, which must be complete by now."""
        with self._writing():
            return Checkpoint(checkpoint.ref, True, list_files(self.folder(checkpoint.ref), known))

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

    def read_state(self, checkpoint: Checkpoint, intact: Path | None = None) -> Any:
        """`intact` is its folder, if that has been checked."""
        from forktune.storage import saved_state

        pickled = self.read_embedded(checkpoint.ref)
        if pickled and listing_of(pickled) == checkpoint.files:
            return saved_state.load(io.BytesIO(pickled))
        place = self.locate(checkpoint)
        folder = (intact or self.fetch_intact(checkpoint)) if checkpoint.managed else None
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
        if pickled := self.read_embedded(ref):
            return len(pickled)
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
            with self._writing():
                self._make_root()
                self._replace(self.root / OWNER_FILE, note)

    def exists(self, ref: str) -> bool:
        # In this order, since a row is dropped only after its folder is made.
        return self.read_embedded(ref) is not None or self.has_folder(ref)

    def has_folder(self, ref: str) -> bool:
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

    def _replace(self, path: Path, content: bytes) -> None:
        """Whoever reads the file meanwhile, or after a crash, finds it whole."""
        draft = self.root / f".{secrets.token_hex(4)}"
        try:
            draft.write_bytes(content)
            if self.durable:
                _sync(draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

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


@cache
def _sync_parents(root: Path) -> None:
    """A new folder lasts only once its name does, and any process may have made one of these."""
    for parent in root.resolve().parents:
        with suppress(OSError):  # One that cannot be opened was not made by forktune.
            _sync(parent)


def _sync(path: Path) -> None:
    if not path.is_symlink() and (path.is_file() or path.is_dir()):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
