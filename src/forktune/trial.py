"""`Trial`: what an objective holds."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast, overload

import msgspec

from forktune.core import checks
from forktune.core.checks import Scalar
from forktune.core.decisions import AnyDecision, RestartMode, ShrinkPerturb
from forktune.core.errors import (
    ForktuneError,
    InvalidArgumentError,
    MissingExtraError,
    StorageError,
)
from forktune.core.events import Checkpoint
from forktune.core.requests import (
    Assignment,
    Finish,
    GiveUp,
    Report,
    Request,
    SaveFirst,
    SetAttr,
    Suggest,
)
from forktune.core.space import Bool, Categorical, Float, Int, Space
from forktune.storage.checkpoints import CheckpointStore
from forktune.storage.saver import Saver

T = TypeVar("T")
Choice = TypeVar("Choice", bound=Scalar)

SECONDS_BETWEEN_SAVES = 60.0


class Link(Protocol):
    """A trial's line to its driver."""

    def send(self, request: Request) -> Any: ...

    def warn(self, topic: str, message: str) -> None: ...


class Unwind(BaseException):
    """Leaves the objective, past its `except Exception`. With an `error`, it is not a decision."""

    def __init__(self, error: ForktuneError | None = None) -> None:
        super().__init__(error or "forktune stopped this trial; let this exception pass")
        self.error = error


class Trial:
    """One attempt at one trial. `Study.run` and `Study.ask` make these."""

    def __init__(
        self, assignment: Assignment, link: Link, store: CheckpointStore, *, asked: bool
    ) -> None:
        self._assignment = assignment
        self._link = link
        self._saver = Saver(store, assignment.attempt)
        self._asked = asked
        self._params = dict(assignment.params)
        self._spaces: dict[str, Space] = {}
        # The last report's state, if it was not saved then. It is if the objective returns.
        self._unsaved: object = None
        self._saved_at = time.monotonic()
        self._stopped = False
        self._has_reported = False
        self._has_read: set[str] = set()

    def __repr__(self) -> str:
        return f"Trial(number={self.number}, params={self._params}, start_step={self.start_step})"

    @property
    def number(self) -> int:
        return self._assignment.number

    @property
    def replicate(self) -> int:
        return self._assignment.attempt.replicate

    @property
    def params(self) -> dict[str, Any]:
        """The parameters so far: suggested, enqueued or inherited."""
        self._has_read.add("params")
        return dict(self._params)

    @property
    def seed(self) -> int:
        """A seed for training. It depends on the replicate alone, so that trials compare fairly."""
        return self._assignment.seed

    @property
    def horizon(self) -> int | None:
        return self._assignment.horizon

    @property
    def directions(self) -> tuple[str, ...]:
        return self._assignment.directions

    @property
    def start_step(self) -> int:
        """The steps that `checkpoint` has already been trained for."""
        return self._assignment.start_step

    @property
    def checkpoint(self) -> str | None:
        """Where to start: its own latest checkpoint, else the donor's, else None.

        A managed one is a path on this machine, downloaded if need be.
        """
        return self._locate(self._assignment.checkpoint)

    @property
    def parent_checkpoint(self) -> str | None:
        """The donor's checkpoint, for as long as it exists."""
        return self._locate(self._assignment.parent_checkpoint)

    @property
    def restart_mode(self) -> RestartMode | None:
        """How to treat the donor's weights. None once the trial has a checkpoint of its own."""
        self._has_read.add("restart_mode")
        return self._assignment.restart_mode

    def suggest_float(
        self,
        name: str,
        low: float,
        high: float,
        *,
        step: float | None = None,
        log: bool = False,
        frozen: bool = False,
    ) -> float:
        """A number in [low, high]. A fork never changes a `frozen` one."""
        return cast(float, self._suggest(name, Float, low, high, step, log, frozen))

    def suggest_int(
        self,
        name: str,
        low: int,
        high: int,
        *,
        step: int = 1,
        log: bool = False,
        frozen: bool = False,
    ) -> int:
        """An integer in [low, high]. Make it `frozen` if it sets the model's shape."""
        return cast(int, self._suggest(name, Int, low, high, step, log, frozen))

    def suggest_categorical(
        self, name: str, choices: Sequence[Choice], *, frozen: bool = True
    ) -> Choice:
        """One of `choices`. A fork never changes it, whatever `frozen` says."""
        return cast(Choice, self._suggest(name, Categorical, choices))

    def suggest_bool(self, name: str, *, frozen: bool = True) -> bool:
        """False or True. A fork never changes it, whatever `frozen` says."""
        return cast(bool, self._suggest(name, Bool))

    def set_attr(self, name: str, value: Any) -> None:
        """Store a JSON value with the trial."""
        name = checks.label("An attribute's name", name)
        value = checks.plain(f"Attribute {name!r}", value)
        self._send(SetAttr(self._assignment.attempt, name, value))

    def steps(self, stop: int | None = None, *, every: int = 1) -> Iterator[int]:
        """The steps still to train: `start_step + every` and so on, with `stop` always last."""
        if stop is None and self.horizon is None:
            raise InvalidArgumentError(
                "trial.steps() needs an end. Pass stop=, or give the study a horizon."
            )
        last = checks.whole("stop", self.horizon if stop is None else stop, minimum=1)
        every = checks.whole("every", every, minimum=1)
        return (min(step + every, last) for step in range(self.start_step, last, every))

    def report(
        self,
        value: float | Sequence[float],
        step: int,
        *,
        state: object = None,
        metrics: Mapping[str, float] | None = None,
        unwind: bool = True,
    ) -> AnyDecision:
        """Record the score at `step`, and leave the objective if the trial is told to stop.

        `state` is pickled only when it may be needed. `metrics` are stored, never ranked. With
        `unwind=False`, and on asked trials, check the returned decision's `stops` instead.
        """
        request = Report(
            self._assignment.attempt,
            checks.whole("step", step, minimum=0),
            checks.objective_values(value, self._assignment.objectives),
            None if metrics is None else checks.metrics(metrics),
            None,
            state is not None,
        )
        if not self._has_reported:
            self._warn_if_start_ignored()
        saver = self._saver
        overdue = time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES
        if state is not None and (overdue or saver.pending) and not self._stopped:
            reply = self._send(self._with_checkpoint(request, state))
        else:
            reply = self._send(self._with_checkpoint(request) if saver.pending else request)
            if type(reply) is SaveFirst:
                reply = self._send(self._with_checkpoint(request, state))
        self._unsaved = None if saver.pending or reply.stops else state
        saver.pending, self._stopped, self._has_reported = None, reply.stops, True
        if reply.stops and unwind and not self._asked:
            raise Unwind
        return cast(AnyDecision, reply)

    def prune(self, reason: str = "The objective pruned it.") -> None:
        """End the trial as pruned, on its last report, and leave the objective.

        An asked trial is ended, and the call returns.
        """
        self._send(GiveUp(self._assignment.attempt, checks.label("reason", reason)))
        self._stopped = True
        if not self._asked:
            raise Unwind

    def record_checkpoint(self, ref: str) -> None:
        """Bind a reference of your own to the next report. forktune never touches what it names."""
        ref = checks.label("A checkpoint reference", str(ref) if isinstance(ref, Path) else ref)
        store, pending = self._saver.store, self._saver.pending
        if not ref.startswith(str(store.root)):
            self._saver.bind(Checkpoint(ref))
        elif not (pending and pending.managed and ref == str(store.folder(pending.ref))):
            raise InvalidArgumentError(
                f"{ref} is in a folder that forktune manages and will delete. Drop this call: "
                "trial.checkpoint_dir() records its own folder."
            )

    @contextmanager
    def checkpoint_dir(self) -> Iterator[Path]:
        """A new folder to save files in. If the block succeeds, it is bound to the next report."""
        saver = self._saver
        with self._storage_errors_unwind(), saver.filling(saver.new_folder()) as folder:
            yield folder

    @overload
    def load_state(self, init: Callable[[], T]) -> T: ...

    @overload
    def load_state(self, init: None = None) -> Any: ...

    def load_state(self, init: Callable[[], Any] | None = None) -> Any:
        """The `state=` that `checkpoint` holds. With no checkpoint, `init()`, or None."""
        if init is not None and not callable(init):
            raise checks.refuse("init", "a function that makes the first state", init)
        self._has_read.add("checkpoint")
        if checkpoint := self._assignment.checkpoint:
            with self._storage_errors_unwind():
                return self._saver.read_state(checkpoint)
        return None if init is None else init()

    def _finish(self, value: object) -> Finish:
        """The request that ends this attempt with what the objective returned."""
        attempt = self._assignment.attempt
        if self._stopped:
            return Finish(attempt)
        objectives = self._assignment.objectives
        values = None if value is None else checks.objective_values(value, objectives)
        unused = self._assignment.undeclared - self._spaces.keys()
        if unused and "params" not in self._has_read:
            names = ", ".join(map(repr, sorted(unused)))
            self._link.warn(
                f"unused {names}",
                f"Trial {self.number} never asked for the enqueued {names}. Check the spelling.",
            )
        pending, state, self._unsaved = self._saver.pending, self._unsaved, None
        return Finish(
            attempt, values, self._save(None if pending and not pending.managed else state)
        )

    def _suggest_all(self, spaces: Mapping[str, Space]) -> dict[str, Scalar]:
        for name, space in spaces.items():
            self._suggest(name, lambda given: given, space)
        return self.params

    def _suggest(self, name: str, kind: Callable[..., Space], *arguments: Any) -> Scalar:
        name = checks.key_name("A parameter's name", name)
        try:
            space = kind(*arguments)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"Parameter {name!r}: {error}") from None
        if name not in self._spaces:
            self._params[name] = self._send(Suggest(self._assignment.attempt, name, space))
            self._spaces[name] = space
        elif space != self._spaces[name]:
            raise InvalidArgumentError(
                f"Parameter {name!r} is declared twice in one trial, as {self._spaces[name]} and "
                f"as {space}. Give each its own name."
            )
        return self._params[name]

    def _with_checkpoint(self, request: Report, state: object = None) -> Report:
        return msgspec.structs.replace(request, checkpoint=self._save(state))

    def _save(self, state: object) -> Checkpoint | None:
        """What was bound for the next report, with `state` if there is one, stored for good."""
        saver = self._saver
        if state is None and not (saver.pending and saver.pending.managed):
            return saver.pending
        with self._storage_errors_unwind():
            if state is None:
                return saver.sealed()
            saver.add_state(state)
            checkpoint = saver.sealed()
        self._saved_at = time.monotonic()
        return checkpoint

    def _locate(self, checkpoint: Checkpoint | None) -> str | None:
        self._has_read.add("checkpoint")
        with self._storage_errors_unwind():
            return self._saver.local_path(checkpoint) if checkpoint else None

    def _warn_if_start_ignored(self) -> None:
        start = self._assignment
        if isinstance(start.restart_mode, ShrinkPerturb) and "restart_mode" not in self._has_read:
            self._link.warn(
                "restart_mode",
                "The scheduler asked for a ShrinkPerturb restart, but the objective never read "
                "trial.restart_mode. Once loaded, set weights = shrink*weights + noise*fresh.",
            )
        if start.checkpoint and start.checkpoint.managed and "checkpoint" not in self._has_read:
            self._link.warn(
                "not loaded",
                f"Trial {self.number} carries on from step {start.start_step}, but the objective "
                "never loaded its checkpoint. Call trial.load_state(), or read trial.checkpoint.",
            )

    def _send(self, request: Request) -> Any:
        try:
            return self._link.send(request)
        except ForktuneError as error:
            raise self._as_seen_by_objective(error) from error.__cause__

    @contextmanager
    def _storage_errors_unwind(self) -> Iterator[None]:
        try:
            yield
        except (StorageError, MissingExtraError) as error:
            raise self._as_seen_by_objective(error) from error.__cause__

    def _as_seen_by_objective(self, error: ForktuneError) -> BaseException:
        """A fault that is not the objective's must not fail its trial, nor be caught by it."""
        own_fault = isinstance(error, InvalidArgumentError)
        return error if own_fault or self._asked else Unwind(error)
