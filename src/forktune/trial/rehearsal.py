"""The worker's part in the rehearsal: offering stretches of training, and making side runs."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from forktune.core.decisions import CONTINUE, Prune
from forktune.core.errors import InvalidArgumentError
from forktune.core.events import Inventory
from forktune.core.requests import (
    Assignment,
    EndSideRun,
    GiveUp,
    NotLoaded,
    OfferStretch,
    Report,
    Request,
    Suggest,
)
from forktune.diagnostics.codes import Code
from forktune.trial.rehearsal_inventory import completed_at_report, take_inventory

if TYPE_CHECKING:
    from forktune.trial.attempt import Link


class Witness:
    """Tells the driver of each report that follows a managed checkpoint, while it asks for them."""

    def __init__(self, assignment: Assignment) -> None:
        self._attempt = assignment.attempt
        self._wanted_from = assignment.stretch_from
        self._is_side_run = assignment.side_run_until is not None
        self._step = assignment.start_step
        # A resume is only of use while the study has no stretch at all.
        is_managed = bool(assignment.checkpoint and assignment.checkpoint.managed)
        self._is_saved = is_managed and assignment.stretch_from == 0
        self._inventory: Inventory | None = None

    def withdraw(self) -> None:
        """Offer no stretch, as this trial's framework is known to resume with other draws."""
        self._wanted_from = None

    def at_top_of_loop(self) -> None:
        """This is the one place that both a resumed and an unbroken run pass in the same state."""
        if self._begins_a_stretch and self._inventory is None:
            self._inventory = take_inventory()

    def before(self, report: Report, send: Callable[[Request], Any]) -> None:
        if self._begins_a_stretch:
            inventory = completed_at_report(self._inventory)
            offer = OfferStretch(self._attempt, report.step, report.values, inventory)
            self._wanted_from = send(offer)

    def after(self, report: Report, *, is_saved: bool) -> None:
        self._step, self._is_saved, self._inventory = report.step, is_saved, None

    @property
    def _begins_a_stretch(self) -> bool:
        if self._wanted_from is None or self._step < self._wanted_from:
            return False
        return self._is_saved or self._is_side_run


class SideRunLink:
    """Answers a side run's requests itself, and tells the driver only of its last report."""

    def __init__(self, assignment: Assignment, link: "Link") -> None:
        self._assignment, self._link = assignment, link
        self._inventory: Inventory | None = None
        self._seconds = 0.0
        self._cost: float | None = None

    def send(self, request: Request) -> Any:
        if isinstance(request, Suggest):
            if request.name not in self._assignment.params:
                raise InvalidArgumentError(f"It asked for {request.name!r}, which the trial lacks.")
            return self._assignment.params[request.name]
        if isinstance(request, OfferStretch):
            self._inventory = request.inventory
        elif isinstance(request, GiveUp | NotLoaded):
            self._link.send(request)
        elif isinstance(request, Report):
            return self._take(request)
        return None

    def warn(self, code: Code, message: str) -> None:
        """Whatever is amiss, a real trial will say so."""

    def _take(self, report: Report) -> object:
        start, until = self._assignment.start_step, self._assignment.side_run_until or 0
        self._seconds += (report.seconds or 0) + (report.startup or 0)
        if report.cost is not None:
            self._cost = (self._cost or 0) + report.cost
        if report.step < until and (report.step > start or not start):
            return CONTINUE
        ending: Request = GiveUp(report.attempt, f"It reported step {report.step}.", self._seconds)
        if report.step == until:
            content = (report.values, self._inventory, self._seconds, self._cost)
            ending = EndSideRun(report.attempt, *content)
        self._link.send(ending)
        return Prune("This was a rehearsal of resuming, and it is over.")


def link_for(assignment: Assignment, link: "Link") -> "Link":
    return link if assignment.side_run_until is None else SideRunLink(assignment, link)
