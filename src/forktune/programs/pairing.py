"""Telling which of an unchanged script's saves goes with which of the lines that it prints.

A script saves just before it prints a step's score, or just after. So a line's save is the one next
to it in time, with no training between them. The script does not wait for forktune, so it is frozen
while a save is copied. A report whose save is in doubt gets none.
"""

import math
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from forktune.programs.protocol import Message
from forktune.programs.saved_files import Changed, SavedFiles, Version, version_of

if TYPE_CHECKING:
    from forktune.programs.process import ProgramProcess

# In shares of the time between two lines: how often to look, and what is next to a line.
_LOOK, _NEAR = 0.02, 0.25
_SOONEST_LOOK, _LATEST_LOOK = 0.002, 0.05
# A busy machine may hold a script up for so long between a line and its save.
_LONGEST_HICCUP = 0.05


@dataclass
class Pace:
    """The seconds between two of a script's lines, as last seen in any attempt."""

    interval: float = math.inf


class _Change(NamedTuple):
    at: float
    version: Version | None
    # The look before the one that found it. It happened between the two.
    after: float


class Pairing:
    """Hears a script's reports, and passes each on with its save, or with None."""

    def __init__(
        self,
        process: "ProgramProcess",
        files: SavedFiles,
        pace: Pace,
        pass_on: Callable[[Message, Version | None], bool],
        scratch: Path,
    ) -> None:
        self._process, self._files, self._pace = process, files, pace
        self._pass_on, self._scratch = pass_on, scratch
        self._heard: list[Message] = []
        self._has_heard_more, self._goes_on = False, True
        self._lines, self._line_at = 0, self._clock()
        self._looked_at = self._line_at
        self._seen: Version | None = None
        # Those that belong to no line yet.
        self._changes: list[_Change] = []
        self._saved_before_first_line = False
        # When the last line, or its save, was last seen at work; unless that save came before it.
        self._may_save_after = -math.inf
        # The report that waits for its save to end, and that save as it stood at the line.
        self._held: Message | None = None
        self._at_line: Version | None = None
        # Until the pace is known, nothing says which save to keep, so each is copied.
        self._copies: dict[Version | None, Version | None] = {}
        process.poll_seconds = _SOONEST_LOOK if pace.interval < 1 else _LATEST_LOOK / 5

    def hear(self, message: Message) -> None:
        self._heard.append(message)
        self._has_heard_more = True

    def look(self) -> None:
        """Take a turn. One comes between any two reads of the script's output."""
        process, has_heard_more, self._has_heard_more = self._process, self._has_heard_more, False
        if self._heard and (has_heard_more or not process.is_frozen):
            process.freeze()  # The next read then finds all else that it has printed.
            return
        if self._heard:
            self._take_lines()
        elif self._has_settled():
            if not process.is_frozen:
                process.freeze()
                return
            self._settle()
        process.thaw()

    def close(self, *, cleanly: bool) -> None:
        """The script has ended. Unless `cleanly`, that may have been in the middle of a save."""
        if self._heard:
            self._take_lines()
        self._note_changes()
        version, _, later = self._save_of_held()
        self._release(version if cleanly and not later else None)

    def _take_lines(self) -> None:
        *overtaken, last = self._heard
        now, watched, self._heard = self._clock(), self._seen, []
        interval, unwatched = now - self._line_at, now - self._looked_at
        is_sure = not overtaken and unwatched < _NEAR * interval
        training = max(_NEAR * min(self._pace.interval, interval), _LONGEST_HICCUP)
        if self._lines and not overtaken:
            self._pace.interval = interval
        if self._files.names_the_step:
            for message in filter(None, [self._held, *overtaken]):
                self._held = message
                self._release(self._whole(self._files.newest(message.step or 0)))
            self._held, self._line_at, self._seen, self._changes = last, now, None, []
            self._lines += 1
            return
        version, self._changes = self._split_changes()
        self._release(self._copies.get(version) if is_sure else None)
        for message in overtaken:
            self._held = message
            self._release(None)

        self._note_changes()
        changes, self._changes = self._changes, []
        is_next_to_it = bool(changes) and now - changes[-1].at < _NEAR * interval
        if not self._lines:
            self._saved_before_first_line = bool(changes)
        is_its = bool(changes) and (is_next_to_it or self._saved_before_first_line)
        # With no training seen before it, it may be the save that followed the last line.
        is_its = is_its and changes[0].after - self._may_save_after > training
        has_its_save = is_its and is_next_to_it and not overtaken and self._whole(self._seen)
        self._may_save_after = -math.inf if has_its_save else now
        self._held, self._at_line = last, self._seen if is_its else None
        self._lines, self._line_at = self._lines + 1, now
        pace = min(self._pace.interval, interval)
        self._process.poll_seconds = min(max(_LOOK * pace, _SOONEST_LOOK), _LATEST_LOOK)
        if not is_sure or unwatched > _NEAR * pace:  # It may have trained on, and saved again.
            self._release(None)
        elif is_its and self._lines > 1 and self._seen == watched and self._whole(watched):
            self._release(watched)  # It was saved before the line, so there is nothing to wait for.
        elif self._pace.interval == math.inf:
            self._put_aside(self._whole(self._at_line))

    def _save_of_held(self) -> tuple[Version | None, float, list[_Change]]:
        """Return the held line's save so far, when that last changed, and the changes after it."""
        if self._held is None:
            return None, math.inf, self._changes
        version, end = self._at_line, self._line_at
        for place, change in enumerate(self._changes):
            if change.at - end > _NEAR * self._pace.interval and not self._files.names_the_step:
                return version, end, self._changes[place:]
            end, version = change.at, change.version
        return version, end, []

    def _split_changes(self) -> tuple[Version | None, list[_Change]]:
        version, end, later = self._save_of_held()
        if self._held and self._may_save_after > -math.inf:
            self._may_save_after = end
        return version, later

    def _has_settled(self) -> bool:
        """Whether it is time to pass the held report on, or to copy a save that may be its."""
        self._note_changes()
        version, end, later = self._save_of_held()
        if self._pace.interval == math.inf:
            is_due = bool(version) and version not in self._copies
        else:
            is_due = self._clock() - end > _NEAR * self._pace.interval
        if is_due and version and not later and not self._whole(version):
            # A slow write is still one save.
            self._changes.append(_Change(self._clock(), version, self._looked_at))
            return False
        return is_due

    def _settle(self) -> None:
        version, later = self._split_changes()
        if self._pace.interval == math.inf:
            self._put_aside(version)
        else:
            self._changes = later
            self._release(None if later else version)

    def _note_changes(self) -> None:
        step = self._held.step if self._held else None
        looked_before = self._looked_at
        found, self._looked_at = self._files.newest(step or 0), self._clock()
        if found != self._seen:
            self._seen = found
            self._changes.append(_Change(self._looked_at, found, looked_before))

    def _whole(self, version: Version | None) -> Version | None:
        return version if version and not self._process.is_writing(version.path) else None

    def _put_aside(self, version: Version | None) -> None:
        self._copies[version] = None
        if version and not self._files.names_the_step:
            folder = Path(tempfile.mkdtemp(dir=self._scratch))
            try:
                version.copy_to(folder)
            except Changed:
                return
            self._copies[version] = version_of(folder / version.path.name)

    def _release(self, version: Version | None) -> None:
        held, self._held, self._at_line, self._copies = self._held, None, None, {}
        if held and self._goes_on:
            self._goes_on = self._pass_on(held, version)

    def _clock(self) -> float:
        return time.monotonic() - self._process.seconds_frozen
