"""The worker's side of one attempt: it sends requests to the driver, and saves when told to."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Protocol, cast

import msgspec

from forktune.core import checks
from forktune.core.checks import Scalar
from forktune.core.decisions import CONTINUE, AnyDecision, Prune, ShrinkPerturb
from forktune.core.errors import (
    ForktuneError,
    InvalidArgumentError,
    MissingExtraError,
    StorageError,
)
from forktune.core.events import Checkpoint
from forktune.core.requests import (
    Assignment,
    Fail,
    Finish,
    GiveUp,
    Report,
    Request,
    SaveFirst,
    Suggest,
)
from forktune.core.space import Space
from forktune.storage.checkpoints import CheckpointStore
from forktune.storage.saver import Saver
from forktune.trial.stopwatch import Stopwatch

SECONDS_BETWEEN_SAVES = 60.0


class Link(Protocol):
    """How an attempt reaches its driver."""

    def send(self, request: Request) -> Any: ...

    def warn(self, topic: str, message: str) -> None: ...


class Unwind(BaseException):
    """Leaves the objective, past its `except Exception`. With an `error`, it is not a decision."""

    def __init__(self, error: ForktuneError | None = None) -> None:
        super().__init__(error or "forktune stopped this trial; let this exception pass")
        self.error = error


class Files(NamedTuple):
    """As `state=`, a function that fills a checkpoint's folder, called only if one is needed."""

    write: Callable[[Path], object]


class RunningAttempt:
    """The state behind a `Trial`. An `asked` one is driven by the user's own loop."""

    def __init__(
        self, assignment: Assignment, link: Link, store: CheckpointStore, *, asked: bool
    ) -> None:
        self.id = assignment.attempt
        self.assignment = assignment
        self.link = link
        self.saver = Saver(store, assignment.attempt)
        self.asked = asked
        self.params = dict(assignment.params)
        self.stopwatch = Stopwatch()
        self.stopped = False
        self.decision: AnyDecision = CONTINUE
        self.has_reported = False
        # Which of "params", "checkpoint" and "restart_mode" the objective has looked at.
        self.has_read: set[str] = set()
        self._spaces: dict[str, Space] = {}
        # The last report's state, if it was not saved then. It is if the objective returns.
        self._unsaved: object = None
        self._saved_at = time.monotonic()

    def suggest(self, name: str, space: Space) -> Scalar:
        if name not in self._spaces:
            self.params[name] = self.send(Suggest(self.id, name, space))
            self._spaces[name] = space
        elif space != self._spaces[name]:
            raise InvalidArgumentError(
                f"Parameter {name!r} is declared twice in one trial, as {self._spaces[name]} and "
                f"as {space}. Give each its own name."
            )
        return self.params[name]

    def suggest_all(self, spaces: Mapping[str, Space]) -> dict[str, Scalar]:
        """Suggest each of `spaces`, and return all of the trial's parameters."""
        for name, space in spaces.items():
            self.suggest(name, space)
        self.has_read.add("params")
        return dict(self.params)

    def report(self, request: Report, state: object) -> AnyDecision:
        """Send the report, with `state` saved first if the driver asks or a save is overdue."""
        if not self.has_reported:
            self._warn_if_start_ignored()
        saver = self.saver
        overdue = time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES
        if state is not None and (overdue or saver.pending) and not self.stopped:
            reply = self.send(self._with_checkpoint(request, state))
        else:
            reply = self.send(self._with_checkpoint(request) if saver.pending else request)
            if type(reply) is SaveFirst:
                reply = self.send(self._with_checkpoint(request, state))
        self.stopwatch.note_reported()
        self._unsaved = (
            state if self.assignment.saves_last and not (saver.pending or reply.stops) else None
        )
        saver.pending, self.stopped, self.has_reported = None, reply.stops, True
        self.decision = cast(AnyDecision, reply)
        return self.decision

    @property
    def is_a_programs(self) -> bool:
        """Whether it comes from `current_trial`, so that running the script again finds it too."""
        return False

    @property
    def rank(self) -> int:
        """Which of the trial's processes this is. Only a program's trial can have several."""
        return 0

    def checked_values(self, value: object) -> tuple[float, ...]:
        return checks.objective_values(value, self.assignment.objectives)

    def settle_last_state(self, *, is_current: bool) -> None:
        """Save the last report's state now, before it can change. If it has changed, drop it."""
        state, self._unsaved = self._unsaved, None
        if state is not None and is_current:
            self._save(state)
        elif state is not None:
            self.link.warn(
                "trained past",
                f"Trial {self.assignment.number} trained on after its last report, so the weights "
                "that earned its score are gone. Have it evaluate where its training ends.",
            )

    def leave(self) -> NoReturn:
        """Leave the objective, as the trial has stopped."""
        raise Unwind

    def give_up(self, reason: str) -> None:
        self.send(GiveUp(self.id, reason, self.stopwatch.rest()))
        self.stopped, self.decision = True, Prune(reason)

    def finish(self, value: object) -> Finish:
        """Return the request that ends this attempt with what the objective returned."""
        if self.stopped:
            return Finish(self.id)
        objectives = self.assignment.objectives
        values = None if value is None else checks.objective_values(value, objectives)
        if (unused := self.unused_parameters()) and "params" not in self.has_read:
            names, number = ", ".join(map(repr, sorted(unused))), self.assignment.number
            self.link.warn(
                f"unused {names}",
                f"Trial {number} never asked for the enqueued {names}. Check the spelling.",
            )
        pending, state, self._unsaved = self.saver.pending, self._unsaved, None
        checkpoint = self._save(None if pending and not pending.managed else state)
        return Finish(self.id, values, checkpoint, self.stopwatch.rest())

    def unused_parameters(self) -> frozenset[str]:
        """Return the enqueued parameters that the objective has not asked for."""
        return self.assignment.undeclared - self._spaces.keys()

    def timed(self, failure: Fail) -> Fail:
        """Return the failure with the seconds that led up to it."""
        return msgspec.structs.replace(failure, seconds=self.stopwatch.rest())

    def record_checkpoint(self, ref: str) -> None:
        store, pending = self.saver.store, self.saver.pending
        if not ref.startswith(str(store.root)):
            self.saver.bind(Checkpoint(ref))
        elif not (pending and pending.managed and ref == str(store.folder(pending.ref))):
            raise InvalidArgumentError(
                f"{ref} is in a folder that forktune manages and will delete. Drop this call: "
                "trial.checkpoint_dir() records its own folder."
            )

    @contextmanager
    def new_checkpoint_folder(self) -> Iterator[Path]:
        with self.storage_errors_unwind(), self.saver.filling(self.saver.new_folder()) as folder:
            yield folder

    def load_state(self, checkpoint: Checkpoint) -> Any:
        with self.storage_errors_unwind():
            return self.saver.read_state(checkpoint)

    def local_path(self, checkpoint: Checkpoint | None) -> str | None:
        self.has_read.add("checkpoint")
        with self.storage_errors_unwind():
            return self.saver.local_path(checkpoint) if checkpoint else None

    def send(self, request: Request) -> Any:
        try:
            return self.link.send(request)
        except ForktuneError as error:
            raise self._as_seen_by_objective(error) from error.__cause__

    @contextmanager
    def storage_errors_unwind(self) -> Iterator[None]:
        try:
            yield
        except (StorageError, MissingExtraError) as error:
            raise self._as_seen_by_objective(error) from error.__cause__

    def _with_checkpoint(self, request: Report, state: object = None) -> Report:
        checkpoint = self._save(state)
        seconds = self.stopwatch.lap() if checkpoint and checkpoint.managed else request.seconds
        return msgspec.structs.replace(request, checkpoint=checkpoint, seconds=seconds)

    def _save(self, state: object) -> Checkpoint | None:
        """Store what is bound to the next report, with `state` if there is one, and return it."""
        saver = self.saver
        if state is None and not (saver.pending and saver.pending.managed):
            return saver.pending
        with self.storage_errors_unwind():
            if state is None:
                return saver.sealed()
            if isinstance(state, Files):
                with saver.filling(saver.new_folder()) as folder:
                    state.write(folder)
            else:
                saver.add_state(state)
            checkpoint = saver.sealed()
        self._saved_at = time.monotonic()
        return checkpoint

    def _warn_if_start_ignored(self) -> None:
        start = self.assignment
        if isinstance(start.restart_mode, ShrinkPerturb) and "restart_mode" not in self.has_read:
            self.link.warn(
                "restart_mode",
                "The scheduler asked for a ShrinkPerturb restart, but the objective never read "
                "trial.restart_mode. Once loaded, set weights = shrink*weights + noise*fresh.",
            )
        if start.checkpoint and start.checkpoint.managed and "checkpoint" not in self.has_read:
            self.link.warn(
                "not loaded",
                f"Trial {start.number} carries on from step {start.start_step}, but the objective "
                "never loaded its checkpoint. Call trial.load_state(), or read trial.checkpoint.",
            )

    def _as_seen_by_objective(self, error: ForktuneError) -> BaseException:
        """Wrap a fault that is not the objective's, so that it cannot fail the trial."""
        own_fault = isinstance(error, InvalidArgumentError)
        return error if own_fault or self.asked else Unwind(error)
