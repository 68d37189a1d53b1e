"""Where workers print."""

from typing import NamedTuple


class Streams(NamedTuple):
    """File descriptors for a worker's output. None is the driver's own."""

    stdout: int | None = None
    stderr: int | None = None
