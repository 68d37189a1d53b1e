"""A database's studies, opened when a browser asks for them, and again if they are replaced."""

import hashlib
import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from forktune.core import codec
from forktune.core.errors import StorageError
from forktune.core.events import Configured
from forktune.core.wording import printable
from forktune.driver.opening import open_existing
from forktune.report.page import Report, Snapshot, snapshot_of, snapshot_of_nothing
from forktune.storage import open_log

_MOST_KEPT = 8


class Latest(NamedTuple):
    version: str
    snapshot: Snapshot
    gzipped: bytes
    fresh_until: float


class Shelf:
    """Shares each snapshot among all browsers, and spends at most half of the time on refreshing.

    `first` is what a bare address shows; with none, the newest study. Neither they nor the
    database need exist yet. `study_file` is as in `Report`.
    """

    def __init__(
        self, storage: str, first: Sequence[str], study_file: str | None, *, steerable: bool
    ) -> None:
        self._storage, self._study_file, self._steerable = storage, study_file, steerable
        self._lock = threading.Lock()
        self._listing = open_log(storage, "")
        self._reports: dict[str, Report] = {}
        self._latest: dict[tuple[str, ...], Latest] = {}
        # By name, the uid of each study that has been shown, by which a renamed one is found.
        self._uids: dict[str, str] = {}
        self._held_uids: dict[str, str | None] = {}
        self._named, held = tuple(dict.fromkeys(first)), self._held()
        self.first = self._named or tuple(held[-1:])
        self.awaited = self._awaited(self.first, held)
        # Opened now, so that a mistake shows in the terminal.
        for name in {*self.first} & {*held}:
            self._report(name)

    def latest(self, asked: Sequence[str]) -> Latest:
        with self._lock:
            try:
                return self._refreshed(asked)
            except StorageError:  # It may have been deleted and made again.
                self.close()
                self._listing, self._reports, self._latest = open_log(self._storage, ""), {}, {}
                return self._refreshed(asked)

    def expire(self) -> None:
        """Have the next request look at the database, however lately the last one did."""
        with self._lock:
            self._latest = {key: each._replace(fresh_until=0) for key, each in self._latest.items()}

    def _refreshed(self, asked: Sequence[str]) -> Latest:
        began, held = time.monotonic(), self._held()
        wanted = asked or self._named or held[-1:]
        names = tuple(dict.fromkeys(self._name_now(name, held) for name in wanted))
        known = self._latest.pop(names, None)
        if known is None or began >= known.fresh_until:
            awaited = self._awaited(names, held)
            reports = [] if awaited else list(map(self._report, names))
            state = ascii([held, names, awaited, *(report.version() for report in reports)])
            version = hashlib.blake2b(state.encode(), digest_size=8).hexdigest()
            if known is None or known.version != version:
                snapshot = snapshot_of_nothing(names, awaited) if awaited else snapshot_of(reports)
                studies = [(name, printable(name)) for name in held]
                about = {"shown": names, "studies": studies, "steerable": self._steerable}
                known = Latest(version, snapshot, snapshot.gzipped(version=version, **about), 0)
            known = known._replace(fresh_until=2 * time.monotonic() - began)
        self._latest = dict([*self._latest.items(), (names, known)][-_MOST_KEPT:])
        in_use = {name for each in self._latest for name in each} & {*held}
        for name in self._reports.keys() - in_use:
            self._reports.pop(name).driver.close()
        return known

    def _held(self) -> list[str]:
        if self._listing.path and not self._listing.path.exists():
            self._listing.close()
            return []
        return self._listing.study_names()

    def _awaited(self, names: Sequence[str], held: Sequence[str]) -> str | None:
        """Return what keeps these studies from being shown, if anything does."""
        if (path := self._listing.path) and not path.exists():
            return f"There is no database at {path} yet."
        if not (missing := [name for name in names if name not in held]):
            return None if names else "The database holds no study yet."
        if missing[0] in self._uids:
            return f"The study {missing[0]!r} was deleted."
        return f"The database has no study named {missing[0]!r} yet."

    def _name_now(self, name: str, held: Sequence[str]) -> str:
        if name in held or name not in self._uids:
            return name
        if self._held_uids.keys() != {*held}:  # A page asks again and again.
            self._held_uids = {each: self._uid_of(each) for each in held}
        return next((each for each in held if self._held_uids[each] == self._uids[name]), name)

    def _uid_of(self, name: str) -> str | None:
        with closing(open_log(self._storage, name)) as log:
            events = [codec.decode(body) for _, body in log.read(0, min(log.head().length, 1))]
        return next((each.settings.uid for each in events if isinstance(each, Configured)), None)

    def _report(self, name: str) -> Report:
        if name not in self._reports:
            driver = open_existing(name, self._storage)
            self._reports[name] = Report(driver, self._study_file)
            self._uids[name] = driver.settings.uid
        return self._reports[name]

    def close(self) -> None:
        # The first to be opened is closed last, as only it can remove SQLite's side files.
        for close in (*(each.driver.close for each in self._reports.values()), self._listing.close):
            with suppress(StorageError):
                close()
