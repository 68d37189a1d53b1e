"""The context of one transaction: what it may read, and what it has decided so far."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol, TypeVar

import msgspec

from forktune.core import checks
from forktune.core.capabilities import Capabilities
from forktune.core.errors import SchedulerError, StaleAttemptError
from forktune.core.events import Event, Planned, StateKept
from forktune.core.fold import apply
from forktune.core.records import Attempt, AttemptId
from forktune.core.sampler import Sampler
from forktune.core.scheduler import Scheduler, capabilities_of
from forktune.core.settings import NO_LIMITS, Limits, Recipe, SchedulerState, Settings
from forktune.core.view import StudyView

T = TypeVar("T")

STOP_REQUESTED = "The study was told to stop."


class Plugins(Protocol):
    """Finds the scheduler and sampler that the log names."""

    @property
    def scheduler(self) -> Callable[[Recipe], Scheduler]: ...

    @property
    def sampler(self) -> Callable[[Recipe], Sampler]: ...

    def up_to_date(self, settings: Settings) -> Settings:
        """Return the settings with today's recipes; the same object if those are the stored."""

    def cautions(self, settings: Settings) -> Iterable[str]:
        """Return the warnings of those that are at hand."""

    def check(self, settings: Settings) -> None:
        """Raise if one that is at hand cannot serve such a study."""


class Turn:
    __slots__ = (
        "_consulted",
        "_stored_plan",
        "events",
        "limits",
        "may_postpone",
        "plugins",
        "view",
    )

    def __init__(self, view: StudyView, plugins: Plugins, limits: Limits = NO_LIMITS) -> None:
        self.view = view
        if limits.stops_seen is not None and limits.stops_seen < view.stop_requests:
            limits = msgspec.structs.replace(limits, halt=limits.halt or STOP_REQUESTED)
        self.limits = limits
        self.events: list[Event] = []
        self.plugins = plugins
        # Whether the caller can do a scheduler's slow work outside the lock, and come back.
        self.may_postpone = False
        self._consulted = False
        self._stored_plan: Limits | None = None

    def emit(self, event: Event) -> None:
        """Later steps of the same request see the event, so that schedulers read one truth."""
        if self._stored_plan is not None:
            self.view.plan, self._stored_plan = self._stored_plan, None
            self.emit(Planned(self.limits))
        self.events.append(event)
        apply(self.view, event)

    @contextmanager
    def under_own_limits(self) -> Iterator[None]:
        """Show schedulers the caller's limits, which are recorded only if something comes of them.

        Otherwise idle workers of two runs with different limits would fill the log in turns.
        """
        if self.limits != self.view.plan:
            self.view.plan, self._stored_plan = self.limits, self.view.plan
        try:
            yield
        finally:
            if self._stored_plan is not None:
                self.view.plan, self._stored_plan = self._stored_plan, None

    @property
    def scheduler(self) -> Scheduler:
        return self.plugins.scheduler(self.view.settings.scheduler)

    @property
    def capabilities(self) -> Capabilities:
        return capabilities_of(self.scheduler)

    @property
    def sampler(self) -> Sampler:
        return self.plugins.sampler(self.view.settings.sampler)

    @property
    def has_sampler(self) -> bool:
        """False in a process that was not given the user's own sampler."""
        with suppress(SchedulerError):
            return self.sampler is not None
        return False

    def consult(self, question: Callable[[Scheduler], T]) -> T:
        """Ask the scheduler, which first takes up the state that the log holds for it."""
        scheduler = self.scheduler
        try:
            if not self._consulted:
                self._consulted = True
                stored = self.view.scheduler_state
                if stored is not None and _state_of(scheduler) != stored:
                    scheduler.restore_state(_copy(stored))
            return question(scheduler)
        except SchedulerError:
            raise
        except Exception as error:
            raise blame(scheduler, f"raised {type(error).__name__}: {error}") from error

    def consult_or_postpone(self, question: Callable[[Scheduler], T]) -> T:
        with self.postponable():
            return self.consult(question)

    @contextmanager
    def postponable(self) -> Iterator[None]:
        """In this block, slow work may put the request off, if nothing has been emitted yet."""
        self.view.may_postpone = self.may_postpone and not self.events
        try:
            yield
        finally:
            self.view.may_postpone = False

    def ask_sampler(self, question: Callable[[Sampler], T]) -> T:
        sampler = self.sampler
        try:
            return question(sampler)
        except SchedulerError:
            raise
        except Exception as error:
            raise blame(sampler, f"raised {type(error).__name__}: {error}") from error

    def keep_scheduler_state(self) -> None:
        if self._consulted and (state := self.consult(_state_of)) != self.view.scheduler_state:
            self.emit(StateKept(state))

    def attempt(self, attempt_id: AttemptId) -> Attempt:
        """The sender's attempt, unless it was taken away."""
        attempt = self.view.attempt(attempt_id)
        if attempt.lost:
            raise StaleAttemptError(
                f"Trial {attempt_id.trial} was taken from this worker when its lease ended, so "
                "what it sent was not recorded. If the worker was only slow, use a longer lease."
            )
        return attempt

    def budget_spent(self, after: int = 0) -> bool:
        budget = self.limits.budget
        return budget is not None and self.view.steps_spent + after >= budget

    def cost_spent(self, after: float = 0) -> bool:
        most = self.limits.max_cost
        return most is not None and self.view.cost_spent + after >= most


def blame(plugin: object, fault: str) -> SchedulerError:
    return SchedulerError(f"{type(plugin).__name__} {fault}")


def _state_of(scheduler: Scheduler) -> SchedulerState | None:
    state = scheduler.state()
    return None if state is None else _copy(state)


def _copy(state: SchedulerState) -> SchedulerState:
    return msgspec.structs.replace(state, data=checks.plain("Its state", state.data))
