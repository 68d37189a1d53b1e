"""What only the order of the log can tell, gathered in one pass that can be taken further."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import chain
from typing import NamedTuple

from forktune.core import events
from forktune.core.events import Event
from forktune.core.ranking import as_loss
from forktune.core.records import violation_of
from forktune.core.settings import Settings
from forktune.core.view import StudyView

_NO_PART_OF_A_STORY = (
    events.ParamSet,
    events.AttrSet,
    events.ConstraintSet,
    events.Saved,
    events.Spent,
    events.Returned,
)


class Record(NamedTuple):
    """A report that beat every earlier one, and the steps and cost that were spent by then."""

    spent: int
    trial: int
    value: float
    cost: float = 0.0


class Chronicle:
    def __init__(self, settings: Settings) -> None:
        # The trials that set no records.
        self._left_out = set[int]()
        self.position = 0
        self.spent = 0
        self.cost = 0.0
        self._has_stated_costs = False
        # For each objective.
        self.records: list[list[Record]] = [[] for _ in settings.directions]
        # What had been spent when each trial last ended or paused.
        self.stopped_at: dict[int, tuple[int, float]] = {}
        # Each trial's events, with just the last of any run of reports.
        self.turns: dict[int, list[Event]] = defaultdict(list)
        self._ordered, self._single = settings.ordered, settings.replicates == 1
        self._signs = [as_loss(1.0, direction) for direction in settings.directions]
        self._least_losses = [math.inf] * len(settings.directions)
        # By trial and replicate: the step up to which its latest attempt has been charged.
        self._paid: dict[tuple[int, int], int] = {}

    def caught_up(
        self, view: StudyView, read: Callable[[int, int], Iterable[Event]]
    ) -> "Chronicle":
        """Return it with the view's new events, or a new one if the old records may not hold."""
        left_out = {trial.number for trial in view.trials if trial.rejected or not trial.counts}
        # A report's constraints may be set after it.
        is_stale = view.has_constraints and 0 < self.position < view.position
        if (
            is_stale
            or self._left_out - left_out
            or any(r.trial in left_out for r in chain(*self.records))
        ):
            return Chronicle(view.settings).caught_up(view, read)
        self._left_out = left_out
        for event in read(self.position, view.position):
            if type(event) is events.Reported:
                self._take_report(view, event)
            else:
                self._take_other(view, event)
            self.position += 1
        return self

    def _take_report(self, view: StudyView, report: events.Reported) -> None:
        """Nearly every event is one, so this is where a large study's export spends its time."""
        key = (report.trial, report.replicate)
        if not self._ordered:
            self.spent += self._paid[key]
            self._paid[key] = 1
        elif (due := report.step - self._paid[key]) > 0:
            self.spent += due
            self._paid[key] = report.step
        if report.cost is None:
            self.cost += (report.seconds or 0) + (report.startup or 0)
        else:
            self.cost, self._has_stated_costs = self.cost + report.cost, True
        if self._single:
            self._note_values(view, report)
        turns = self.turns[report.trial]
        if type(turns[-1]) is events.Reported:
            turns.pop()
        turns.append(report)

    def _take_other(self, view: StudyView, event: Event) -> None:
        if isinstance(event, events.Aggregated):
            self._note_values(view, event)
        elif isinstance(event, events.Started):
            # An attempt pays for its first step when it starts.
            self._paid[event.trial, event.replicate] = event.start_step + 1 if self._ordered else 0
            self.spent += 1
        elif isinstance(event, events.Ended | events.Paused | events.Added):
            self.stopped_at[event.trial] = (self.spent, self.cost)
        elif isinstance(event, events.SideRunBegan):
            self.spent += event.steps
        elif isinstance(event, events.SideRunEnded):
            self.cost += event.cost
        elif isinstance(event, events.Spent) and not self._has_stated_costs:
            self.cost += event.seconds
        number = getattr(event, "trial", None)
        if number is not None and not isinstance(event, _NO_PART_OF_A_STORY):
            self.turns[number].append(event)

    def _note_values(self, view: StudyView, event: events.Reported | events.Aggregated) -> None:
        for index, value in enumerate(() if event.trial in self._left_out else event.values):
            if self._least_losses[index] > (loss := value * self._signs[index]) > -math.inf:
                met = (trial := view.trials[event.trial]).constraints_at(trial.steps_at(event.step))
                if violation_of(met) or len(met) < len(view.constraint_names):
                    return
                self._least_losses[index] = loss
                self.records[index].append(Record(self.spent, event.trial, value, self.cost))
