"""Handing Lightning a checkpoint, and taking one from it, without a file."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.plugins import CheckpointIO

# The path of the checkpoint that is no file.
IN_MEMORY = "<forktune>"


class _MemoryIO(CheckpointIO):
    """Holds the trial's checkpoint, and leaves all others to the trainer's own plugin."""

    def __init__(self, files: CheckpointIO, checkpoint: Any) -> None:
        self._files = files
        self.checkpoint = checkpoint

    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        if path == IN_MEMORY:
            self.checkpoint = checkpoint
        else:
            self._files.save_checkpoint(checkpoint, path, storage_options)

    def load_checkpoint(self, path: Any, *arguments: Any, **options: Any) -> Any:
        if path == IN_MEMORY:
            return self.checkpoint
        return self._files.load_checkpoint(path, *arguments, **options)

    def remove_checkpoint(self, path: Any) -> None:
        self._files.remove_checkpoint(path)

    def teardown(self) -> None:
        self._files.teardown()


@contextmanager
def in_memory(trainer: Trainer, checkpoint: Any) -> Iterator[_MemoryIO]:
    files = trainer.strategy.checkpoint_io
    trainer.strategy.checkpoint_io = memory = _MemoryIO(files, checkpoint)
    try:
        yield memory
    finally:
        trainer.strategy.checkpoint_io = files


def capture_whole(trainer: Trainer) -> Any:
    with in_memory(trainer, {}) as memory:
        trainer.save_checkpoint(IN_MEMORY, weights_only=False)
    return memory.checkpoint
