"""A tuned program's process: reading and logging its output, and stopping it."""

import os
import selectors
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from forktune.programs.protocol import Line, LineSplitter
from forktune.workers.process_tree import ProcessTree

_CHUNK_BYTES = 64 * 1024
_TAIL_BYTES = 2000
_POLL_SECONDS = 0.05
# What it started may hold its pipes open for ever, or be a filter with one last line to pass on.
_LINGER_SECONDS = 0.2


class ProgramProcess:
    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        folder: Path,
        log: BinaryIO,
        *,
        grace: float,
        answers: bool,
    ) -> None:
        self._tree = ProcessTree(
            command,
            environment,
            grace,
            cwd=folder,
            stdin=subprocess.PIPE if answers else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
        )
        self._process, self._log, self._grace = self._tree.process, log, grace
        # The `data` of a key is the name of a stream, or else a function to call when it is ready.
        self.selector = selectors.DefaultSelector()
        self._open_streams = 2
        self._tails = {"stdout": b"", "stderr": b""}
        for name in self._tails:
            self.selector.register(getattr(self._process, name), selectors.EVENT_READ, name)
        if self._process.stdin:
            os.set_blocking(self._process.stdin.fileno(), False)

    def lines(self, goes_on: Callable[[], bool]) -> Iterator[tuple[str, Line]]:
        """Yield each line of output with its stream's name, while it runs and `goes_on()`."""
        splitters = {name: LineSplitter() for name in self._tails}
        deadline = None
        while deadline is None or (self._open_streams and time.monotonic() < deadline):
            if not goes_on():
                return
            # Checked before reading, so that all it printed is read after it is seen to be gone.
            exited = self._process.poll() is not None
            if exited and deadline is None:
                deadline = time.monotonic() + _LINGER_SECONDS
            for name, chunk in self._read(_POLL_SECONDS):
                yield from ((name, line) for line in splitters[name].feed(chunk))
        for name, splitter in splitters.items():
            yield from ((name, line) for line in splitter.feed(b""))

    def answer(self, word: str) -> None:
        if self._process.stdin:
            with suppress(OSError):  # It may have gone, or never read its input.
                self._process.stdin.write(f"{word}\n".encode())

    def let_exit(self) -> None:
        """Give a program that was told to stop its grace period to do so."""
        deadline = time.monotonic() + self._grace
        while self._process.poll() is None and time.monotonic() < deadline:
            self._read(_POLL_SECONDS)

    def end(self) -> int:
        """Stop whatever is left of its tree. What that prints goes only to the log."""
        with self._process, self.selector:
            status = self._tree.end(self._grace, self._read)
            self._read(0)
        return status

    def tail(self) -> str:
        """Return the end of each stream apart, so that a flood on one does not hide the other."""
        parts = (
            (name, tail.decode(errors="replace").strip()) for name, tail in self._tails.items()
        )
        return "\n".join(f"Its {name} ends:\n{text}" for name, text in parts if text)

    def _read(self, seconds: float) -> list[tuple[str, bytes]]:
        if not self._open_streams:  # It is most likely exiting, which no descriptor will tell.
            seconds /= 50
        chunks = []
        for key, _ in self.selector.select(seconds):
            if callable(key.data):
                key.data()
                continue
            if not (chunk := os.read(key.fd, _CHUNK_BYTES)):
                self.selector.unregister(key.fileobj)
                self._open_streams -= 1
            with suppress(OSError):  # A full disk costs the log, not the trial.
                self._log.write(chunk)
            self._tails[key.data] = (self._tails[key.data] + chunk)[-_TAIL_BYTES:]
            chunks.append((key.data, chunk))
        return chunks
