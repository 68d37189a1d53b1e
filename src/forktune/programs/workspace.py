"""A program's folder for its checkpoints, and the file for its output."""

import os
from pathlib import Path

from forktune.core.events import Checkpoint
from forktune.storage.outages import patiently
from forktune.trial import Trial


class Workspace:
    def __init__(self, trial: Trial, cwd: Path) -> None:
        self._trial, self._cwd = trial, cwd
        store, attempt = trial._saver.store, trial._assignment.attempt
        with trial._storage_errors_unwind():
            self.folder = store.folder(trial._saver.new_folder().ref)
            self.log = patiently(lambda: store.log_file(attempt))

    def record(self, ref: str) -> None:
        """What a program saved in its folder is managed. Any other reference is its own."""
        path = Path(os.path.normpath(self._cwd / ref))
        if path.is_relative_to(self.folder):
            inside = f"{self.folder.name}/{path.relative_to(self.folder)}"
            self._trial._saver.pending = Checkpoint(inside, managed=True)
        else:
            self._trial.record_checkpoint(ref)

    def blame_a_full_disk(self) -> None:
        """A program that failed for want of room has not failed its trial."""
        with self._trial._storage_errors_unwind():
            self._trial._saver.store.blame_a_full_disk()
