"""A disk that keeps only what was synced, for a script that runs on the real one.

A preloaded library holds up each `fsync` and `fdatasync` of the script's processes, SQLite's too,
until `Disk` has recorded what it covers: a file's bytes, or the names in a folder. As POSIX
allows, nothing else that was written survives a cut, and every deletion does.
"""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import textwrap
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

_LIBRARY = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

/* Send a line to the disk, and return its answer of one byte. */
int tell(const char *line) {
    struct sockaddr_un address = {AF_UNIX};
    strncpy(address.sun_path, getenv("DISK_SOCKET"), sizeof address.sun_path - 1);
    int link = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    char answer;
    if (connect(link, (struct sockaddr *)&address, sizeof address)) abort();
    if (write(link, line, strlen(line)) < 0) abort();
    while (read(link, &answer, 1) != 1) if (errno != EINTR) abort();
    close(link);
    return answer;
}

int fsync(int descriptor) {
    char line[64];
    snprintf(line, sizeof line, "sync /proc/%d/fd/%d", getpid(), descriptor);
    tell(line);
    return 0;
}

int fdatasync(int descriptor) { return fsync(descriptor); }
"""

# Scripts begin with this.
_PRELUDE = """
import ctypes

def tell(line):
    return ctypes.CDLL(None).tell(line.encode())
"""


class Cut(NamedTuple):
    """What a power cut at one moment leaves, by path, and what the script had said until then."""

    synced: dict[str, bytes]
    # The system may also write a file by itself. The worst case is the log, and nothing else.
    log: dict[str, bytes]
    said: tuple[str, ...]

    def restore(self, folder, *, with_whole_log=False):
        shutil.rmtree(folder, ignore_errors=True)
        Path(folder).mkdir()
        files = self.synced
        if with_whole_log:
            files = {name: data for name, data in files.items() if "/" in name} | self.log
        for name, data in files.items():
            (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        return Path(folder, "forktune.db")


class Disk:
    """The folder `root`, which must not exist yet."""

    def __init__(self, root):
        self.root = Path(root).resolve()
        self.root.mkdir()
        self.cuts, self.syncs = [], 0
        self._said = []
        # By inode: a file's bytes, or the inode of each name in a folder.
        self._synced = {}
        self._open = {}

    def run(self, source, *arguments, answer=lambda line, cut: False):
        """Run a script, with a cut just before each sync, at each `tell(line)`, and at the end."""
        Path("disk.c").write_text(_LIBRARY)
        subprocess.run(["cc", "-shared", "-fPIC", "-o", "disk.so", "disk.c"], check=True)
        (script := Path("on_disk.py").resolve()).write_text(_PRELUDE + textwrap.dedent(source))
        with ExitStack() as self._stack:
            # A socket's path must be short.
            address = f"{self._stack.enter_context(tempfile.TemporaryDirectory())}/socket"
            server = self._stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            server.bind(address)
            server.listen()
            server.settimeout(0.05)
            preload = {"LD_PRELOAD": str(Path("disk.so").resolve()), "DISK_SOCKET": address}
            command = [sys.executable, script, *map(str, arguments)]
            process = subprocess.Popen(command, cwd=self.root, env=os.environ | preload)
            self._stack.enter_context(process)
            self._stack.callback(process.kill)
            while process.poll() is None:
                with suppress(TimeoutError), server.accept()[0] as link:
                    link.send(bytes([self._hear(link.recv(4096).decode(), answer)]))
            assert process.returncode == 0
            self._cut()

    def _hear(self, line, answer):
        if not line.startswith("sync "):
            self._said.append(line)
            return answer(line, self._cut())
        self._cut()
        self.syncs += 1
        path = Path(line.removeprefix("sync "))
        if path.is_dir():
            names = {entry.name: self._inode(entry) for entry in path.iterdir()}
            self._synced[self._inode(path)] = names
        else:
            self._synced[self._inode(path)] = path.read_bytes()
        return True

    def _inode(self, path):
        """It is held open, so that no later file gets its number."""
        with suppress(FileNotFoundError):
            descriptor = os.open(path, os.O_PATH)  # It may be a socket or a pipe.
            inode = os.fstat(descriptor).st_ino
            if self._open.setdefault(inode, descriptor) == descriptor:
                self._stack.callback(os.close, descriptor)
            else:
                os.close(descriptor)
            return inode

    def _cut(self):
        synced, log = dict(self._surviving(self.root, self.root.stat().st_ino)), {}
        for name in ("forktune.db", "forktune.db-wal"):
            with suppress(FileNotFoundError):
                log[name] = (self.root / name).read_bytes()
        self.cuts.append(Cut(synced, log, tuple(self._said)))
        return self.cuts[-1]

    def _surviving(self, path, inode):
        if path.is_dir():
            for name, inner in self._synced.get(inode, {}).items():
                yield from self._surviving(path / name, inner)
        elif path.exists():
            yield str(path.relative_to(self.root)), self._synced.get(inode, b"")
