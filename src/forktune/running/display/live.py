"""The terminal's display: a bar, the best value, and the running trials with their parents."""

import builtins
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console, Group
from rich.live import Live
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from forktune.results.text import aligned
from forktune.running.display.status import Status
from forktune.running.executors.streams import Streams
from forktune.running.run import Run

_MOST_ROWS = 12


@contextmanager
def live_display(run: Run, first: Status) -> Iterator[Streams]:
    status = first

    def frame() -> Group:
        nonlocal status
        status = Status.glance(run) or status
        return _draw(status, run.seconds)

    shares_screen = sys.stdout.isatty()
    with (
        Live(
            get_renderable=frame,
            console=Console(stderr=True, markup=False, emoji=False, highlight=False),
            refresh_per_second=8,
            transient=True,
            redirect_stdout=shares_screen,
        ) as live,
        _before_any_prompt(live.stop),
        _printed_above() as pipe,
    ):
        yield Streams(pipe if shares_screen else None, pipe)


@contextmanager
def _before_any_prompt(action: Callable[[], None]) -> Iterator[None]:
    """Call `action` before a debugger or `input` asks for a line, which a redraw would erase."""

    def ask(prompt: object = "", /) -> str:
        action()
        return original(prompt)

    original, builtins.input = builtins.input, ask
    try:
        yield
    finally:
        builtins.input = original


@contextmanager
def _printed_above() -> Iterator[int]:
    """Open a pipe whose lines go through `sys.stderr`, which the display has taken over."""
    reading, writing = os.pipe()

    def relay() -> None:
        with os.fdopen(reading, errors="replace") as lines:
            for line in lines:
                sys.stderr.write(line)

    relaying = threading.Thread(target=relay, name="forktune-output", daemon=True)
    relaying.start()
    try:
        yield writing
    finally:
        os.close(writing)
        relaying.join(timeout=1)


def _draw(status: Status, seconds: float) -> Group:
    head = Table.grid(padding=(0, 1))
    head.add_row(
        Text(status.name, style="bold", no_wrap=True, overflow="ellipsis"),
        ProgressBar(total=1, completed=status.fraction, width=24),
        Text(f"{status.fraction:4.0%} {timedelta(seconds=int(seconds))}", no_wrap=True),
        Text(status.best, style="bold green", no_wrap=True),
    )
    lines = aligned(status.running[:_MOST_ROWS])
    if hidden := len(status.running) - len(lines):
        lines.append(f"and {hidden} more")
    running = (Text(line, no_wrap=True, overflow="ellipsis") for line in lines)
    return Group(head, Text(status.counts, style="dim"), Padding.indent(Group(*running), 2))
