"""One attempt's side of the checkpoint store: what its next report will carry."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from forktune.checkpoints.store import CheckpointStore, folder_of, listing_of, new_ref
from forktune.core.errors import InvalidArgumentError
from forktune.core.events import Checkpoint
from forktune.core.records import AttemptId
from forktune.storage.outages import patiently

# Above this, the database costs about as much as a folder does.
_MOST_EMBEDDED_BYTES = 2**18


class _SmallFile(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > _MOST_EMBEDDED_BYTES:
            raise OverflowError
        return super().write(data)


class Saver:
    """It waits out a full disk, or an object store that is down."""

    def __init__(
        self, store: CheckpointStore, attempt: AttemptId, digest_of: Callable[[object], str | None]
    ) -> None:
        self.store = store.for_attempt()
        self.pending: Checkpoint | None = None
        # Of the last state, if that was all that its checkpoint held.
        self.digest: str | None = None
        # Of the pending checkpoint's files that other ranks wrote, so that none is read again.
        self.checksums: dict[str, int] = {}
        self._digest_of = digest_of
        self._attempt = attempt
        self._sealed: Checkpoint | None = None
        self._checked: dict[str, Path] = {}
        self._may_embed = store.may_embed
        self._embedded: tuple[Checkpoint, bytes] | None = None

    def new_folder(self) -> Checkpoint:
        return patiently(lambda: self.store.create(self._attempt))

    @contextmanager
    def filling(self, checkpoint: Checkpoint) -> Iterator[Path]:
        """Its folder. If the block succeeds, it is bound to the next report."""
        try:
            yield self.store.folder(checkpoint.ref)
        except Exception as error:
            self.store.blame_a_full_disk(error)
            raise
        else:
            self.bind(checkpoint)
        finally:
            if self.pending is not checkpoint:
                self.store.delete_here(checkpoint.ref)

    def bind(self, checkpoint: Checkpoint) -> None:
        """Only the last one before a report counts, so an earlier folder need not fill the disk."""
        if self.pending and self.pending.managed:
            self.store.delete_here(self.pending.ref)
        self.pending = checkpoint

    def adopt(self, sealed: Checkpoint | None) -> None:
        """Bind a checkpoint that another process of this attempt has sealed."""
        self.pending = self._sealed = sealed

    def trust(self, checkpoint: Checkpoint | None) -> None:
        """Note that another process of this attempt has just found it intact."""
        if checkpoint and checkpoint.managed and self.store.folder(checkpoint.ref).exists():
            self._checked[checkpoint.ref] = self.store.folder(checkpoint.ref)

    def add_state(self, state: object, shards: object = None) -> None:
        """Pickle `state`, beside any files that this report's `checkpoint_dir` holds.

        `shards` are the tensors that are written apart from it, and belong in its digest.
        """
        if self.pending and not self.pending.managed:
            raise InvalidArgumentError(
                "A report takes one checkpoint, but got both record_checkpoint and state=. "
                "Drop one, or put the reference in the state."
            )
        # One that is sealed is left from a report that was refused, and may be here no more.
        if self.pending and self.pending is self._sealed:
            patiently(lambda: self.store.fetch(self.pending.ref))  # type: ignore[union-attr]
        whole = [shards, state] if shards else state
        self.digest = None if self.pending else self._digest_of(whole)
        checkpoint = self.pending or self.new_folder()
        patiently(lambda: self.store.write_state(checkpoint.ref, state))
        self.pending, self._sealed = checkpoint, None

    @property
    def can_embed(self) -> bool:
        return self._may_embed and not self.pending

    def embed(self, state: object, trailer: bytes = b"") -> tuple[Checkpoint, bytes] | None:
        """Pickle `state` to travel with its report. None means that it needs a folder."""
        from forktune.storage import saved_state

        if not self.can_embed:
            return None
        try:
            saved_state.dump(state, file := _SmallFile())
        except Exception:  # It is too large, or else `add_state` says what is wrong.
            self._may_embed = False
            return None
        pickled, self.digest = file.getvalue() + trailer, self._digest_of(state)
        self._embedded = (Checkpoint(new_ref(self._attempt), True, listing_of(pickled)), pickled)
        return self._embedded

    def sealed(self) -> Checkpoint | None:
        """The pending checkpoint, once it is safe for the log to name."""
        checkpoint = self.pending
        if checkpoint and checkpoint.managed and checkpoint is not self._sealed:
            # A program may go on writing in its folder, so its files are not listed.
            if checkpoint.ref == folder_of(checkpoint.ref):
                known, self.checksums = self.checksums, {}
                self.pending = self.store.with_files(checkpoint, known)
            if not patiently(lambda: self.store.seal(checkpoint.ref)):
                self.pending = None
            self._sealed = self.pending
        return self.pending

    def local_path(self, checkpoint: Checkpoint) -> str:
        if not checkpoint.managed:
            return checkpoint.ref
        if checkpoint.ref not in self._checked:
            if self._embedded and self._embedded[0] == checkpoint:
                patiently(partial(self.store.write_pickle, checkpoint.ref, self._embedded[1]))
            self._checked[checkpoint.ref] = patiently(lambda: self.store.fetch_intact(checkpoint))
        return str(self._checked[checkpoint.ref])

    def read_state(self, checkpoint: Checkpoint) -> Any:
        intact = self._checked.get(checkpoint.ref)
        intact = intact if intact and intact.exists() else None
        return patiently(lambda: self.store.read_state(checkpoint, intact))
