"""A tuned program's process: reading and logging its output, and stopping it."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import psutil

from forktune.programs.protocol import Line, LineSplitter
from forktune.running.executors.process_tree import ProcessTree

_CHUNK_BYTES = 64 * 1024
_TAIL_BYTES = 2000
_POLL_SECONDS = 0.05
# What it started may hold its pipes open for ever, or be a filter with one last line to pass on.
_LINGER_SECONDS = 0.2
_STILL = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP, psutil.STATUS_ZOMBIE)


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
        self.poll_seconds = _POLL_SECONDS
        self._frozen_at: float | None = None
        self._seconds_frozen = 0.0
        self._tails = {"stdout": b"", "stderr": b""}
        for name in self._tails:
            self.selector.register(getattr(self._process, name), selectors.EVENT_READ, name)
        if self._process.stdin:
            os.set_blocking(self._process.stdin.fileno(), False)

    def lines(
        self, goes_on: Callable[[], bool], is_outlived: Callable[[int], bool] = lambda _: False
    ) -> Iterator[tuple[str, Line]]:
        """Yield each line of output with its stream's name, while it runs and `goes_on()`.

        `is_outlived` is given its exit status, and says whether to wait for what it has started.
        """
        splitters = {name: LineSplitter() for name in self._tails}
        deadline = None
        while deadline is None or (self._open_streams and time.monotonic() < deadline):
            if not goes_on():
                return
            # Checked before reading, so that all it printed is read after it is seen to be gone.
            status = self._process.poll()
            if status is not None and deadline is None and not is_outlived(status):
                deadline = time.monotonic() + _LINGER_SECONDS
            for name, chunk in self._read(0 if self.is_frozen else self.poll_seconds):
                yield from ((name, line) for line in splitters[name].feed(chunk))
        for name, splitter in splitters.items():
            yield from ((name, line) for line in splitter.feed(b""))

    @property
    def is_frozen(self) -> bool:
        return self._frozen_at is not None

    @property
    def seconds_frozen(self) -> float:
        return self._seconds_frozen + (time.monotonic() - self._frozen_at if self._frozen_at else 0)

    @property
    def has_succeeded(self) -> bool:
        return self._process.poll() == 0

    def freeze(self) -> None:
        if not self.is_frozen:
            self._signal_group(signal.SIGSTOP)
            self._frozen_at = time.monotonic()

    def thaw(self) -> None:
        if self.is_frozen:
            self._seconds_frozen, self._frozen_at = self.seconds_frozen, None
            self._signal_group(signal.SIGCONT)

    def is_writing(self, path: Path) -> bool:
        """Whether any of its processes has the file, or one in the folder, open for writing."""
        real, members, deadline = path.resolve(), [], time.monotonic() + 1
        with suppress(psutil.Error):
            members = [
                leader := psutil.Process(self._process.pid),
                *leader.children(recursive=True),
            ]
        for member in members:
            with suppress(psutil.Error, ProcessLookupError):
                # One that is still inside `open` has emptied the file, and has no descriptor yet.
                is_to_stop = self.is_frozen and os.getpgid(member.pid) == self._process.pid
                while is_to_stop and member.status() not in _STILL:
                    if time.monotonic() > deadline:
                        return True
                    time.sleep(0.001)
                written = (file for file in member.open_files() if getattr(file, "mode", "") != "r")
                if any(Path(file.path).is_relative_to(real) for file in written):
                    return True
        return False

    def _signal_group(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)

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
        self.thaw()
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
