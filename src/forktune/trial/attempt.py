"""The worker's side of one attempt: it sends requests to the driver, and saves when told to."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple, NoReturn, Protocol, cast

import msgspec

from forktune.attaching import files
from forktune.checkpoints.saver import Saver
from forktune.checkpoints.store import CheckpointStore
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
    Misfit,
    NotLoaded,
    Report,
    Request,
    SaveFirst,
    SetConstraint,
    Suggest,
)
from forktune.core.space import Space
from forktune.diagnostics.codes import Code
from forktune.trial.attached import Progress
from forktune.trial.rehearsal import Witness
from forktune.trial.state_digest import may_change_in_place, state_digest
from forktune.trial.stopwatch import Stopwatch

SECONDS_BETWEEN_SAVES = 60.0
ONE_PROCESS_ONLY = (
    "An objective's trial cannot be used in another process. To train on several ranks, put the "
    "training in a script that calls forktune.current_trial(), and tune that with "
    "forktune.Subprocess or command =. That trial can be passed to torch.multiprocessing.spawn. "
    "To any other process, pass only the parameters."
)


class Link(Protocol):
    """How an attempt reaches its driver."""

    def send(self, request: Request) -> Any: ...

    def warn(self, code: Code, message: str) -> None: ...


class Unwind(BaseException):
    """Leaves the objective, past its `except Exception`. With an `error`, it is not a decision."""

    def __init__(self, error: ForktuneError | None = None) -> None:
        super().__init__(error or "forktune stopped this trial; let this exception pass")
        self.error = error


class AttemptLost(ForktuneError):
    """A program was preempted, or lost a machine. Its trial goes on from its checkpoint."""


class Files(NamedTuple):
    """As `state=`, a function that fills a checkpoint's folder, called only if one is needed."""

    write: Callable[[Path], object]


class _SavedState(NamedTuple):
    """The last report's `state=`, which may be the live model, and its digest at that report."""

    state: object
    digest: str
    values: tuple[float, ...]


class RunningAttempt:
    """The state behind a `Trial`. An `asked` one is driven by the user's own loop."""

    def __init__(
        self, assignment: Assignment, link: Link, store: CheckpointStore, *, asked: bool
    ) -> None:
        self.id = assignment.attempt
        self.assignment = assignment
        self.link = link
        self.saver = Saver(store, self.id, state_digest)
        self.asked = asked
        self._pid = os.getpid()
        self.params = dict(assignment.params)
        self.stopwatch = Stopwatch()
        self.progress = Progress(self)
        self.witness = Witness(assignment)
        self.stopped = False
        self.decision: AnyDecision = CONTINUE
        self.has_reported = False
        # Which of "params", "checkpoint" and "restart_mode" the objective has looked at.
        self.has_read: set[str] = set()
        self._spaces: dict[str, Space] = {}
        # Whether a framework says when its training ends, so that the last state can wait.
        self.saves_at_end = False
        self._unsaved: object = None
        self._last_state: Checkpoint | None = None
        self._watched: _SavedState | None = None
        self._saved_at = time.monotonic()
        # The step that `Trial.steps` last gave, and the steps reported.
        self._loop_step: int | None = None
        self._last_step, self._reports = assignment.start_step, 0
        self._trained_on = False
        # For each constraint, the report that the objective sets it for.
        self._constraint_habits: dict[str, Literal["last", "next"]] = {}

    def __getstate__(self) -> dict[str, Any]:
        raise TypeError(ONE_PROCESS_ONLY)  # As for anything else that cannot be pickled.

    def suggest(self, name: str, space: Space, default_fault: str | None = None) -> Scalar:
        if name not in self._spaces:
            self.params[name] = self.send(Suggest(self.id, name, space, None, default_fault))
            self._spaces[name] = space
        elif space != self._spaces[name]:
            raise InvalidArgumentError(
                f"Parameter {name!r} is declared twice in one trial, as {self._spaces[name]} and "
                f"as {space}. Give each its own name."
            )
        return self.params[name]

    def begin_step(self, step: int) -> int:
        self._loop_step = step
        self.witness.at_top_of_loop()
        return step

    def set_constraint(self, name: str, value: float) -> None:
        """It is of the step being trained. In a loop of the user's own, its first use tells."""
        habit = self._constraint_habits.setdefault(name, "last" if self._reports == 1 else "next")
        if self._loop_step is not None:
            habit = "last" if self._reports and self._loop_step <= self._last_step else "next"
        self.send(SetConstraint(self.id, name, value, habit))

    def report(self, request: Report, state: object) -> AnyDecision:
        """Send the report, with `state` saved first if the driver asks or a save is overdue."""
        if not self.has_reported:
            self._warn_if_start_ignored()
        self.witness.before(request, self.send)
        saver, self._watched = self.saver, None
        rate = self.progress.learning_rate
        request = msgspec.structs.replace(
            request, saves_at_end=self.saves_at_end, learning_rate=rate
        )
        overdue = time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES
        if state is not None and (overdue or saver.pending) and not self.stopped:
            reply = self.send(self._with_checkpoint(request, state))
        else:
            reply = self.send(self._with_checkpoint(request) if saver.pending else request)
            if type(reply) is SaveFirst:
                request = self._with_checkpoint(request, state, may_embed=reply.provisional)
                reply = self.send(request)
        self.stopwatch.note_reported()
        saved = saver.pending or request.checkpoint
        self.witness.after(request, is_saved=bool(saved and saved.managed))
        can_wait = self.saves_at_end and not (saved or reply.stops)
        self._unsaved = state if can_wait else None
        self._last_state = saved if state is not None else None
        self._last_step, self._reports = request.step, self._reports + 1
        saver.pending, self.stopped, self.has_reported = None, reply.stops, True
        self.decision = cast(AnyDecision, reply)
        return self.decision

    @property
    def comes_from_a_script(self) -> bool:
        """Whether it comes from `current_trial`, so that running the script again finds it too."""
        return False

    @property
    def rank(self) -> int:
        """Which of the trial's processes this is. Only a program's trial can have several."""
        return 0

    @property
    def ranks(self) -> int:
        return 1

    def instruct_ranks(self, instruction: object) -> None:
        """Wait until the other ranks are at this report, and give them their share of a save."""

    def checked_values(self, value: object) -> tuple[float, ...]:
        return checks.objective_values(value, self.assignment.objectives)

    def settle_last_state(self, *, is_current: bool) -> None:
        """Save the last report's state now, before it can change. If it has changed, drop it."""
        state, self._unsaved, self._trained_on = self._unsaved, None, not is_current
        if state is not None and is_current:
            self._save(state)
        elif state is not None:
            self.link.warn(
                "trained-past-report",
                f"Trial {self.assignment.number} trained on after its last report, so the weights "
                "that earned its score are gone. Have it evaluate where its training ends.",
            )

    def leave(self) -> NoReturn:
        """Leave the objective, as the trial has stopped."""
        raise Unwind

    def give_up(self, reason: str) -> None:
        self.send(GiveUp(self.id, reason, self.stopwatch.rest()))
        self.stopped, self.decision = True, Prune(reason)

    def does_not_fit(self, names: Sequence[str], reason: str) -> NoReturn:
        """Freeze the parameters that changed a child's shape. It starts again with its donor's."""
        self.decision = self.send(Misfit(self.id, tuple(names), reason)) or self.decision
        self.stopped = True
        self.leave()

    def finish(self, value: object) -> Finish:
        """Return the request that ends this attempt with what the objective returned."""
        if self.stopped:
            return Finish(self.id)
        objectives = self.assignment.objectives
        values = None if value is None else checks.objective_values(value, objectives)
        if (unused := self.unused_parameters()) and "params" not in self.has_read:
            names, number = ", ".join(map(repr, sorted(unused))), self.assignment.number
            self.link.warn(
                "unused-parameter",
                f"Trial {number} never asked for the enqueued {names}. Check the spelling.",
            )
        trained_on = self._trained_on or (self._loop_step or 0) > self._last_step
        if not (trained_on := trained_on or self._is_of_a_changed_model(values)):
            self._carry_state_over()
        return Finish(self.id, values, self._save(None), self.stopwatch.rest(), trained_on)

    def _is_of_a_changed_model(self, values: tuple[float, ...] | None) -> bool:
        """Whether the saved state has changed since its report, as by loading the best weights."""
        if not (self._watched and values) or values == self._watched.values:
            return False
        return self.progress.digest_now(self._watched.state) not in (None, self._watched.digest)

    def _carry_state_over(self) -> None:
        """A folder made after the last report takes that report's place, so it needs its state."""
        pending, last = self.saver.pending, self._last_state
        if pending and pending.managed and last and last.managed:
            with self.storage_errors_unwind():
                source, target = self.saver.local_path(last), self.saver.store.folder(pending.ref)
                files.copy_state(Path(source), target)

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
        if os.getpid() != self._pid and not (self.asked or self.comes_from_a_script):
            raise InvalidArgumentError(ONE_PROCESS_ONLY)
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

    def _with_checkpoint(
        self, request: Report, state: object = None, *, may_embed: bool = False
    ) -> Report:
        may_embed = may_embed and not isinstance(state, Files)
        embedded = self.progress.embed(state) if may_embed else None
        checkpoint, pickled = embedded or (self._save(state), None)
        if embedded:
            self._saved_at = time.monotonic()
        digest, self.saver.digest = self.saver.digest, None
        if digest and may_change_in_place(state):
            self._watched = _SavedState(state, digest, request.values)
        digest = digest if self.assignment.digests else None
        seconds = self.stopwatch.lap() if checkpoint and checkpoint.managed else request.seconds
        return msgspec.structs.replace(
            request, checkpoint=checkpoint, state=pickled, seconds=seconds, digest=digest
        )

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
            self.progress.save(None if isinstance(state, Files) else state)
            checkpoint = saver.sealed()
        self._saved_at = time.monotonic()
        return checkpoint

    def _warn_if_start_ignored(self) -> None:
        start = self.assignment
        if isinstance(start.restart_mode, ShrinkPerturb) and "restart_mode" not in self.has_read:
            self.link.warn(
                "restart-ignored",
                "The scheduler asked for a ShrinkPerturb restart, but the objective never read "
                "trial.restart_mode. Once loaded, set weights = shrink*weights + noise*fresh.",
            )
        if start.checkpoint and start.checkpoint.managed and "checkpoint" not in self.has_read:
            if not self.asked and self.send(NotLoaded(self.id)):
                return
            self.link.warn(
                "checkpoint-not-loaded",
                f"Trial {start.number} carries on from step {start.start_step}, but the objective "
                "never loaded its checkpoint. Call trial.attach() or trial.load_state(), or read "
                "trial.checkpoint.",
            )

    def _as_seen_by_objective(self, error: ForktuneError) -> BaseException:
        """Wrap a fault that is not the objective's, so that it cannot fail the trial."""
        own_fault = isinstance(error, InvalidArgumentError)
        return error if own_fault or self.asked else Unwind(error)
