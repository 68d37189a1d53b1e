"""A process's copy of a study: the fold of its log, started from a snapshot and kept up."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from forktune import __version__
from forktune.core import codec, snapshot
from forktune.core.errors import StorageError
from forktune.core.events import Event
from forktune.core.fold import apply
from forktune.core.view import StudyView
from forktune.driver.garbage_collection import without_collections
from forktune.storage.log import Head, Log, Row
from forktune.storage.outages import Outage

BATCH = 10_000
FEWEST_EVENTS_BETWEEN_SNAPSHOTS = 2000
_FAULTS = (ValueError, TypeError, LookupError, AttributeError, StorageError)


class AlteredError(StorageError):
    """Every event is there and can be folded, but they are not the ones that were written."""


class CachedView:
    """One thread at a time."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self.view = StudyView()
        # The end of the log, when the view was last its fold.
        self.head = Head()
        # False at first, and while the view may hold events that the log does not.
        self.sound = False
        self._snapshot_at = 0
        self._distrusts_snapshot = False
        self._earlier = StudyView()

    def catch_up(self, head: Head | None = None) -> None:
        """To `head`, which whoever holds the lock knows already."""
        if not self.sound:
            self._start_over()
        elif (head := head or self._log.head()) != self.head:
            self._advance(self.view, self.head, head)

    def as_of(self, position: int) -> StudyView:
        """A second view, that lags behind. It is only ever asked to move forward."""
        view, self._earlier = self._earlier, StudyView()  # In case this is interrupted.
        for rows in batches(self._log, view.position, position):
            self._fold(view, rows)
        self._earlier = view
        return view

    def snapshot_may_be_due(self, *, leaving: bool = False) -> bool:
        """Once folding what is new costs about as much as reading a snapshot does.

        Sooner if the driver is `leaving`, as every reader until the next run would fold it.
        """
        view = self.view
        reading = (2 * len(view.trials) + view.position // 128) // (16 if leaving else 1)
        return view.position - self._snapshot_at >= FEWEST_EVENTS_BETWEEN_SNAPSHOTS + reading

    def consider_snapshot(self, *, leaving: bool) -> bool:
        """Whether to write one. Another driver may have, and a failure is not repeated at once."""
        with suppress(StorageError):
            stored = self._log.snapshot_position()
            if self._snapshot_at < stored <= self.view.position and not self._distrusts_snapshot:
                self._snapshot_at = stored
        if due := self.snapshot_may_be_due(leaving=leaving):
            self._snapshot_at, self._distrusts_snapshot = self.view.position, False
        return due

    def pack(self) -> bytes | None:
        with without_collections():
            return snapshot.pack(self.view, self.head.checksum)

    def _start_over(self) -> None:
        self.view = StudyView()  # The old one may be large.
        with without_collections():
            head = self._log.head()
            if restored := self._restore():
                head = self._log.head()  # Again, so that it is not older than the snapshot.
            if restored and restored[0].position <= head.length:
                view, checksum = restored
                self._snapshot_at = view.position
                if self._leads_to(view, checksum, head):
                    self._distrusts_snapshot = False
                    return
            self._snapshot_at = 0
            self._advance(StudyView(), Head(), head)

    def _leads_to(self, view: StudyView, checksum: int, head: Head) -> bool:
        """Return whether the log's later events follow from this snapshot.

        They do not if it is of another history, such as the one before a backup was restored. If
        the events themselves are damaged, reading the whole log reports that.
        """
        try:
            self._advance(view, Head(view.position, checksum), head)
        except Outage:
            raise
        except StorageError:
            return False
        return True

    def _restore(self) -> tuple[StudyView, int] | None:
        try:
            data = self._log.snapshot()
        except Outage:
            raise
        except StorageError:
            return None
        self._distrusts_snapshot = data is not None  # Until it has proved sound.
        return snapshot.unpack(data) if data else None

    def _advance(self, view: StudyView, reached: Head, head: Head) -> None:
        if head.length < self.head.length:
            raise StorageError(
                f"{self._log.place} had {self.head.length:,} events of this study, and now has "
                f"{head.length:,}. It was damaged or replaced. Restore a backup, or open it again."
            )
        for rows in batches(self._log, reached.length, head.length):
            self.sound = False
            self._fold(view, rows)
            reached = reached.after(rows)
        self.sound = False
        require_unaltered(self._log, reached, head)
        self.view, self.head, self.sound = view, reached, True

    def _fold(self, view: StudyView, rows: Sequence[Row]) -> None:
        try:
            for view.time, body in rows:
                apply(view, codec.decode(body))
        except _FAULTS as error:
            raise _damaged(self._log, view.position, error) from error


def batches(log: Log, start: int, stop: int) -> Iterator[Sequence[Row]]:
    for first in range(start, stop, BATCH):
        last = min(first + BATCH, stop)
        if len(rows := log.read(first, last)) != last - first:
            raise StorageError(f"The study in {log.place} has events missing. Restore a backup.")
        yield rows


def read_events(log: Log, length: int, about: int | None = None) -> tuple[list[Event], Head]:
    """The first `length` events, or those `about` one trial, and the head that all add up to."""
    events: list[Event] = []
    reached, mention = Head(), "" if about is None else f'"trial":{about}'
    with without_collections():
        for rows in batches(log, 0, length):
            events += _decode(log, rows, reached.length, mention)
            reached = reached.after(rows)
    if about is not None:
        events = [event for event in events if getattr(event, "trial", None) == about]
    return events, reached


def decoded(log: Log, start: int, stop: int) -> list[Event]:
    return _decode(log, [row for rows in batches(log, start, stop) for row in rows], start)


def _decode(log: Log, rows: Sequence[Row], start: int, mention: str = "") -> list[Event]:
    events = []
    for position, (_, body) in enumerate(rows, start):
        try:
            if mention in body:
                events.append(codec.decode(body))
        except _FAULTS as error:
            raise _damaged(log, position, error) from error
    return events


def require_unaltered(log: Log, reached: Head, head: Head) -> None:
    if reached != head:
        raise AlteredError(
            f"The study in {log.place} was altered: its events do not match their checksum. "
            "Restore a backup. `forktune verify` says whether a decision was changed."
        )


def _damaged(log: Log, position: int, error: Exception) -> StorageError:
    return StorageError(
        f"Event {position} in {log.place} is damaged, or needs a forktune newer than "
        f"{__version__} ({error}). Restore a backup, or upgrade forktune."
    )
