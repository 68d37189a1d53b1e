"""What only the order of the log can tell, gathered in one pass that can be taken further."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from forktune.core import events
from forktune.core.events import Event
from forktune.core.ranking import as_loss
from forktune.core.settings import Settings

_NO_PART_OF_A_STORY = (events.ParamSet, events.AttrSet, events.Saved, events.Returned)


class Record(NamedTuple):
    """A report that beat every earlier one, and the steps that the study had spent by then."""

    spent: int
    trial: int
    value: float


class Chronicle:
    def __init__(self, settings: Settings) -> None:
        self.position = 0
        self.spent = 0
        # For each objective.
        self.records: list[list[Record]] = [[] for _ in settings.directions]
        # What had been spent when each trial last ended or paused.
        self.stopped_at: dict[int, int] = {}
        # Each trial's events, with just the last of any run of reports.
        self.turns: dict[int, list[Event]] = defaultdict(list)
        self._settings = settings
        self._signs = [as_loss(1.0, direction) for direction in settings.directions]
        self._least_losses = [math.inf] * len(settings.directions)
        # By trial and replicate: the step up to which its latest attempt has been charged.
        self._paid: dict[tuple[int, int], int] = {}

    def extend(self, log: Iterable[Event]) -> None:
        """Take in the events from `position` on."""
        ordered, single = self._settings.ordered, self._settings.replicates == 1
        for event in log:
            if isinstance(event, events.Reported):
                self._charge(event, ordered)
                if single:
                    self._note_values(event)
            elif isinstance(event, events.Aggregated):
                self._note_values(event)
            elif isinstance(event, events.Started):
                # An attempt pays for its first step when it starts.
                self._paid[event.trial, event.replicate] = event.start_step + 1 if ordered else 0
                self.spent += 1
            elif isinstance(event, events.Ended | events.Paused):
                self.stopped_at[event.trial] = self.spent
            self._file(event)
            self.position += 1

    def _charge(self, event: events.Reported, ordered: bool) -> None:
        key = (event.trial, event.replicate)
        if not ordered:
            self.spent += self._paid[key]
            self._paid[key] = 1
        elif (due := event.step - self._paid[key]) > 0:
            self.spent += due
            self._paid[key] = event.step

    def _note_values(self, event: events.Reported | events.Aggregated) -> None:
        for index, value in enumerate(event.values):
            if -math.inf < (loss := value * self._signs[index]) < self._least_losses[index]:
                self._least_losses[index] = loss
                self.records[index].append(Record(self.spent, event.trial, value))

    def _file(self, event: Event) -> None:
        number = getattr(event, "trial", None)
        if number is None or isinstance(event, _NO_PART_OF_A_STORY):
            return
        turns = self.turns[number]
        if isinstance(event, events.Reported) and isinstance(turns[-1], events.Reported):
            turns[-1] = event
        else:
            turns.append(event)
