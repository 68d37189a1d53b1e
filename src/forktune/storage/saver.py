"""One attempt's side of the checkpoint store: what its next report will carry."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from forktune.core.errors import InvalidArgumentError
from forktune.core.events import Checkpoint
from forktune.core.records import AttemptId
from forktune.storage.checkpoints import CheckpointStore, folder_of
from forktune.storage.outages import patiently


class Saver:
    """It waits out a full disk, or an object store that is down."""

    def __init__(self, store: CheckpointStore, attempt: AttemptId) -> None:
        self.store = store.for_attempt()
        self.pending: Checkpoint | None = None
        self._attempt = attempt
        self._sealed: Checkpoint | None = None
        self._checked: dict[str, Path] = {}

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

    def add_state(self, state: object) -> None:
        """Pickle `state`, beside any files that this report's `checkpoint_dir` holds."""
        if self.pending and not self.pending.managed:
            raise InvalidArgumentError(
                "A report takes one checkpoint, but got both record_checkpoint and state=. "
                "Drop one, or put the reference in the state."
            )
        # One that is sealed is left from a report that was refused, and may be here no more.
        if self.pending and self.pending is self._sealed:
            patiently(lambda: self.store.fetch(self.pending.ref))  # type: ignore[union-attr]
        checkpoint = self.pending or self.new_folder()
        patiently(lambda: self.store.write_state(checkpoint.ref, state))
        self.pending, self._sealed = checkpoint, None

    def sealed(self) -> Checkpoint | None:
        """The pending checkpoint, once it is safe for the log to name."""
        checkpoint = self.pending
        if checkpoint and checkpoint.managed and checkpoint is not self._sealed:
            # A program may go on writing in its folder, so its files are not listed.
            if checkpoint.ref == folder_of(checkpoint.ref):
                self.pending = self.store.with_files(checkpoint)
            if not patiently(lambda: self.store.seal(checkpoint.ref)):
                self.pending = None
            self._sealed = self.pending
        return self.pending

    def local_path(self, checkpoint: Checkpoint) -> str:
        if not checkpoint.managed:
            return checkpoint.ref
        if checkpoint.ref not in self._checked:
            self._checked[checkpoint.ref] = patiently(lambda: self.store.fetch_intact(checkpoint))
        return str(self._checked[checkpoint.ref])

    def read_state(self, checkpoint: Checkpoint) -> Any:
        return patiently(lambda: self.store.read_state(checkpoint))
