"""A run's progress on stderr: a live display in a terminal, and a few plain lines elsewhere."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from forktune.core.wording import printable
from forktune.runs.run import Run
from forktune.runs.summary import RunSummary
from forktune.ui.status import Status
from forktune.workers.streams import Streams

_SECONDS_BETWEEN_LINES = 5.0


@dataclass
class Display:
    # Where workers must print, so as not to tear the display.
    streams: Streams = field(default_factory=Streams)
    summary: RunSummary | None = None


@contextmanager
def progress_display(run: Run, *, shown: bool) -> Iterator[Display]:
    display = Display()
    if not shown:
        yield display
        return
    with run.driver.reading() as view:
        first = Status.of(run, view)
    try:
        if sys.stderr is not None and sys.stderr.isatty():
            from forktune.ui.live import live_display

            with live_display(run, first) as display.streams:
                yield display
        else:
            with _plain_lines(run, first):
                yield display
    except BaseException as error:
        if not isinstance(error, Exception):
            _say(first, "interrupted. Run it again to continue.")
        raise
    with run.driver.reading() as view:
        last = Status.of(run, view)
    _say(last, f"{last.best}; {last.counts}; {run.seconds:.1f} s")
    _say(last, printable(str(display.summary)))


@contextmanager
def _plain_lines(run: Run, first: Status) -> Iterator[None]:
    """Print one line at the start, and at most one for each tenth of the way."""
    ended = threading.Event()

    def tick() -> None:
        tenths = int(first.fraction * 10)
        while not ended.wait(_SECONDS_BETWEEN_LINES):
            status = Status.glance(run)
            if status and tenths < int(status.fraction * 10) < 10:
                tenths = int(status.fraction * 10)
                _say(status, f"{status.fraction:.0%}; {status.best}; {status.counts}")

    _say(first, f"continuing from {first.counts}" if first.begun else "starting")
    ticker = threading.Thread(target=tick, name="forktune-progress", daemon=True)
    ticker.start()
    try:
        yield
    finally:
        ended.set()
        ticker.join()


def _say(status: Status, text: str) -> None:
    # A closed pipe is no reason to stop training.
    with suppress(OSError):
        print(f"{status.name}: {text}", file=sys.stderr, flush=True)
