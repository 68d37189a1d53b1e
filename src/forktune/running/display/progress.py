"""A run's progress on stderr: a live display in a terminal, and a few plain lines elsewhere."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from forktune.core.wording import printable
from forktune.diagnostics.advice import advise
from forktune.results.baseline import gain_over_baseline
from forktune.running.display.status import Status
from forktune.running.executors.streams import Streams
from forktune.running.run import Run
from forktune.running.summary import RunSummary

_SECONDS_BETWEEN_LINES, _SECONDS_BETWEEN_LOOKS = 5.0, 0.5
_FINDINGS_SHOWN = 3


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
            from forktune.running.display.live import live_display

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
        last, gain = Status.of(run, view), gain_over_baseline(view)
        findings = advise(view) if run.failures.trials else []
    _say(last, f"{last.best}; {last.counts}; {run.seconds:.1f} s")
    _say(last, printable(str(display.summary)))
    if gain:
        _say(last, gain)
    # What more budget would gain is always said, however many other findings there are.
    outlook = [finding for finding in findings if finding.kind in ("budget", "stalled")]
    others = [finding for finding in findings if finding not in outlook]
    for finding in others[:_FINDINGS_SHOWN] + outlook:
        _say(last, f"advice: {finding}")
    if len(others) > _FINDINGS_SHOWN:
        _say(last, f"study.advise() or `forktune advise` lists all {len(findings)} findings.")


@contextmanager
def _plain_lines(run: Run, first: Status) -> Iterator[None]:
    """Print one line at the start, and one for each tenth of the way or change in the workers."""
    ended = threading.Event()

    def tick() -> None:
        tenths, note, looked_at = int(first.fraction * 10), "", time.monotonic()
        while not ended.wait(_SECONDS_BETWEEN_LOOKS):
            is_news = run.note_on_workers not in ("", note)
            is_due = time.monotonic() - looked_at >= _SECONDS_BETWEEN_LINES or (
                is_news and not note
            )
            status = Status.glance(run) if is_due else None
            if status and (is_news or tenths < int(status.fraction * 10) < 10):
                tenths, note = int(status.fraction * 10), run.note_on_workers
                _say(status, f"{status.fraction:.0%}; {status.best}; {status.counts}")
            looked_at = time.monotonic() if is_due else looked_at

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
