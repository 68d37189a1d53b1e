"""A program's folder for its checkpoints, and the file for its output."""

import os
from pathlib import Path

from forktune.core.events import Checkpoint
from forktune.storage.outages import patiently
from forktune.trial import RunningAttempt


class Workspace:
    def __init__(self, attempt: RunningAttempt, cwd: Path) -> None:
        self._attempt, self._cwd = attempt, cwd
        store = attempt.saver.store
        with attempt.storage_errors_unwind():
            self.folder = store.folder(attempt.saver.new_folder().ref)
            self.log = patiently(lambda: store.log_file(attempt.id))

    def record(self, ref: str) -> None:
        """Bind a checkpoint to the next report. It is managed if it is in the program's folder."""
        path = Path(os.path.normpath(self._cwd / ref))
        if path.is_relative_to(self.folder):
            inside = f"{self.folder.name}/{path.relative_to(self.folder)}"
            self._attempt.saver.pending = Checkpoint(inside, managed=True)
        else:
            self._attempt.record_checkpoint(ref)

    def blame_a_full_disk(self) -> None:
        """Raise a storage error if the disk is full, so that the trial does not fail for it."""
        with self._attempt.storage_errors_unwind():
            self._attempt.saver.store.blame_a_full_disk()
