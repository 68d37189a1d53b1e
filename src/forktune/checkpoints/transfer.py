"""Copying managed checkpoints from one store to another."""

import os
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path

from forktune.checkpoints.integrity import DamagedCheckpoint
from forktune.checkpoints.store import CheckpointStore, folder_of


def copy_checkpoint(
    source: CheckpointStore, target: CheckpointStore, ref: str, *, link: bool = False
) -> bool:
    """Return whether it was there. With `link`, the two share their bytes where the disk can."""
    if state := source.read_embedded(ref):
        target.write_pickle(ref, state)
        return target.seal(ref)
    source, top = source.for_attempt(), folder_of(ref)
    with suppress(DamagedCheckpoint):
        source.fetch(ref)
    if not source.folder(top).is_dir():
        return False
    copy = partial(_copy_new, link=link)
    shutil.copytree(source.folder(top), target.folder(top), copy_function=copy, dirs_exist_ok=True)
    return target.seal(ref)


def _copy_new(source: str, target: str, *, link: bool) -> None:
    """A program's checkpoints share one folder, whose files need copying only once."""
    if link:
        with suppress(OSError):
            os.link(source, target)
    if not Path(target).exists():
        shutil.copy2(source, target)
