"""Measuring an attempt's time between reports, with its start-up apart."""

import time


class Stopwatch:
    def __init__(self, elapsed: float = 0) -> None:
        self._since = time.perf_counter() - elapsed
        self._lap_end = self._since
        self._has_reported = False
        # Until the first report: how long the attempt took to begin training, if it has.
        self.startup: float | None = None

    def note_ready(self) -> None:
        """Count the time so far as start-up, unless the attempt has reported."""
        if not self._has_reported:
            self.startup = round((self.startup or 0) + self.lap(), 6)
            self._since = self._lap_end

    def lap(self) -> float:
        """Return the seconds since the last report, or else since it was ready."""
        self._lap_end = time.perf_counter()
        return int((self._lap_end - self._since) * 1e6) / 1e6  # Microseconds keep the log short.

    def note_reported(self) -> None:
        """The last lap is on record, so the next starts where it ended."""
        self._since, self._has_reported, self.startup = self._lap_end, True, None

    def rest(self) -> float:
        """Return all the seconds that no report has carried."""
        return round((self.startup or 0) + self.lap(), 6)
