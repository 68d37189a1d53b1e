"""A database's studies, opened when a browser asks for them, and again if they are replaced."""

import hashlib
import shlex
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from forktune.core.errors import StorageError
from forktune.core.wording import printable
from forktune.driver.opening import open_existing
from forktune.report.page import Report, Snapshot, snapshot_of
from forktune.storage import open_log
from forktune.storage.urls import is_url

_MOST_KEPT = 8


class NoSuchStudy(LookupError):
    pass


class Latest(NamedTuple):
    version: str
    snapshot: Snapshot
    gzipped: bytes
    fresh_until: float


class Shelf:
    """Shares each snapshot among all browsers, and spends at most half of the time on refreshing.

    `first` is what a bare address shows; with none, the newest study. `source` is the user's word
    for the storage, which the page's commands repeat.
    """

    def __init__(self, storage: str, source: str, first: Sequence[str]) -> None:
        self._storage, self._first = storage, tuple(first)
        self._source = "SOURCE" if is_url(source) else shlex.quote(printable(source))
        self._lock = threading.Lock()
        self._listing = open_log(storage, "")
        self._reports: dict[str, Report] = {}
        self._latest: dict[tuple[str, ...], Latest] = {}
        # Opened now, so that a mistake shows in the terminal.
        held = self._listing.study_names()
        for name in self._first or held[-1:] or [""]:
            self._report(name)

    def latest(self, asked: Sequence[str]) -> Latest:
        with self._lock:
            try:
                return self._refreshed(asked)
            except StorageError:  # It may have been deleted and made again.
                self.close()
                self._listing, self._reports, self._latest = open_log(self._storage, ""), {}, {}
                return self._refreshed(asked)

    def _refreshed(self, asked: Sequence[str]) -> Latest:
        began, held = time.monotonic(), self._listing.study_names()
        names = tuple(dict.fromkeys(asked)) or self._first or tuple(held[-1:])
        if not names or not {*names} <= {*held}:
            raise NoSuchStudy
        known = self._latest.pop(names, None)
        if known is None or began >= known.fresh_until:
            reports = list(map(self._report, names))
            state = ascii([held, *(report.version() for report in reports)])
            version = hashlib.blake2b(state.encode(), digest_size=8).hexdigest()
            if known is None or known.version != version:
                snapshot, studies = snapshot_of(reports), [(name, printable(name)) for name in held]
                about = {"shown": names, "studies": studies, "source": self._source}
                known = Latest(version, snapshot, snapshot.gzipped(version=version, **about), 0)
            known = known._replace(fresh_until=2 * time.monotonic() - began)
        self._latest = dict([*self._latest.items(), (names, known)][-_MOST_KEPT:])
        for name in self._reports.keys() - {name for each in self._latest for name in each}:
            self._reports.pop(name).driver.close()
        return known

    def _report(self, name: str) -> Report:
        if name not in self._reports:
            self._reports[name] = Report(open_existing(name or None, self._storage))
        return self._reports[name]

    def close(self) -> None:
        # The first to be opened is closed last, as only it can remove SQLite's side files.
        for close in (*(each.driver.close for each in self._reports.values()), self._listing.close):
            with suppress(StorageError):
                close()
