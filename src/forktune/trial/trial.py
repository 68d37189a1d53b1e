"""`Trial`: what an objective holds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast, overload

from msgspec import UNSET, UnsetType

from forktune.core import checks
from forktune.core.compound import all_as_given, as_given
from forktune.core.cooldown import lr_factor
from forktune.core.decisions import AnyDecision, RestartMode
from forktune.core.errors import InvalidArgumentError
from forktune.core.requests import Report, SetAttr
from forktune.core.space import Bool, Categorical, Float, Int, Space
from forktune.trial.attempt import RunningAttempt

T = TypeVar("T")
Choice = TypeVar("Choice")


class Trial:
    """One attempt at one trial. `Study.run` and `Study.ask` make these."""

    def __init__(self, attempt: RunningAttempt) -> None:
        self._attempt = attempt
        self._assignment = attempt.assignment

    def __repr__(self) -> str:
        params = self._attempt.params
        return f"Trial(number={self.number}, params={params}, start_step={self.start_step})"

    @property
    def number(self) -> int:
        return self._assignment.number

    @property
    def replicate(self) -> int:
        return self._assignment.replicate

    @property
    def params(self) -> dict[str, Any]:
        """The parameters so far: suggested, enqueued or inherited."""
        self._attempt.has_read.add("params")
        return all_as_given(self._attempt.params)

    @property
    def seed(self) -> int:
        """A seed for training. It depends on the replicate alone, so that trials compare fairly."""
        return self._assignment.seed

    @property
    def horizon(self) -> int | None:
        return self._assignment.horizon

    @property
    def size(self) -> dict[str, Any]:
        """The one of the study's `sizes` to train at. It is empty in a study that has none."""
        return dict(self._assignment.size)

    @property
    def lr_factor(self) -> Callable[[float], float]:
        """What to multiply the learning rate by, as a function of the steps done so far.

        It is 1, and under `Study(cooldown=)` falls linearly to 0 over that last share of the
        horizon. The steps may be fractional. Give it to `LambdaLR`, or call it.
        """
        return partial(lr_factor, horizon=self.horizon, share=self._assignment.cooldown)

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
        return self._attempt.local_path(self._assignment.checkpoint)

    @property
    def parent_checkpoint(self) -> str | None:
        """The donor's checkpoint, for as long as it exists."""
        return self._attempt.local_path(self._assignment.parent_checkpoint)

    @property
    def restart_mode(self) -> RestartMode | None:
        """How to treat the donor's weights. None once the trial has a checkpoint of its own."""
        self._attempt.has_read.add("restart_mode")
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
        default: float | None = None,
    ) -> float:
        """Return a number in [low, high]. A fork never changes a `frozen` one.

        `default` is the value that you would use without tuning. The study's first trial takes it.
        """
        return cast(
            float, self._suggest(name, partial(Float, low, high, step, log, frozen), default)
        )

    def suggest_int(
        self,
        name: str,
        low: int,
        high: int,
        *,
        step: int = 1,
        log: bool = False,
        frozen: bool | None = None,
        default: int | None = None,
    ) -> int:
        """Return an integer in [low, high]. Make it `frozen` if it sets the model's shape.

        `Auto` forks it only with `frozen=False`.
        """
        return cast(int, self._suggest(name, partial(Int, low, high, step, log, frozen), default))

    def suggest_categorical(
        self,
        name: str,
        choices: Sequence[Choice],
        *,
        frozen: bool = True,
        default: Choice | UnsetType = UNSET,
    ) -> Choice:
        """Return one of `choices`. A fork may change it only with `frozen=False`."""
        kind: Any = partial(Categorical, frozen=frozen)
        return cast(Choice, self._suggest(name, partial(kind, choices), default))

    def suggest_bool(self, name: str, *, frozen: bool = True, default: bool | None = None) -> bool:
        """Return False or True. A fork may change it only with `frozen=False`."""
        return cast(bool, self._suggest(name, partial(Bool, frozen=frozen), default))

    def set_constraint(self, name: str, value: float) -> None:
        """Record a constraint, which is met at or below zero.

        It goes with the report of the step being trained, and with later ones until it is set
        again. A result that does not meet all of its constraints ranks behind every one that does.
        """
        name = checks.key_name("A constraint's name", name)
        number = checks.constraints({name: value})[name]
        self._attempt.set_constraint(name, number)

    def set_attr(self, name: str, value: Any) -> None:
        """Store a JSON value with the trial."""
        name = checks.label("An attribute's name", name)
        value = checks.plain(f"Attribute {name!r}", value)
        self._attempt.send(SetAttr(self._assignment.attempt, name, value))

    def attach(self, **objects: object) -> None:
        """Have these objects saved at each report that needs it, and restored here.

        Build them from this trial's parameters first. If the trial has a checkpoint, its progress
        is loaded into them in place: weights, moments, a schedule's position. Their settings, such
        as the learning rate, stay as they were built. It takes anything with `state_dict` and
        `load_state_dict`, random generators, and the objects of Flax NNX and Keras 3.
        """
        self._attempt.progress.attach(objects)
        self._attempt.stopwatch.note_ready()

    def steps(self, stop: int | None = None, *, every: int = 1) -> Iterator[int]:
        """The steps still to train: `start_step + every` and so on, with `stop` always last."""
        if stop is None and self.horizon is None:
            raise InvalidArgumentError(
                "trial.steps() needs an end. Pass stop=, or give the study a horizon."
            )
        last = checks.whole("stop", self.horizon if stop is None else stop, minimum=1)
        every = checks.whole("every", every, minimum=1)
        self._attempt.stopwatch.note_ready()
        steps = (min(step + every, last) for step in range(self.start_step, last, every))
        return self._attempt.progress.through(map(self._attempt.begin_step, steps))

    def report(
        self,
        value: float | Sequence[float],
        step: int,
        *,
        state: object = None,
        metrics: Mapping[str, float] | None = None,
        cost: float | None = None,
        unwind: bool = True,
    ) -> AnyDecision:
        """Record the score at `step`, and leave the objective if the trial is told to stop.

        `state` is pickled now if it may be needed, and never later. `metrics` are stored, never
        ranked. `cost` is what the training since the last report cost, in any one unit; by default
        its seconds.
        With `unwind=False`, and on asked trials, check the returned decision's `stops` instead.
        """
        stopwatch, state = self._attempt.stopwatch, self._attempt.progress.at_report(state)
        request = Report(
            self._assignment.attempt,
            checks.whole("step", step, minimum=0),
            self._attempt.checked_values(value),
            None if metrics is None else checks.metrics(metrics),
            None,
            state is not None,
            stopwatch.lap(),
            checks.cost(cost),
            stopwatch.startup,
        )
        decision = self._attempt.report(request, state)
        if decision.stops and unwind and not self._attempt.asked:
            self._attempt.leave()
        return decision

    def prune(self, reason: str = "The objective pruned it.") -> None:
        """Reject the trial, and leave the objective. It ends as pruned, and is never the best.

        An asked trial is ended, and the call returns.
        """
        self._attempt.give_up(checks.label("reason", reason))
        if not self._attempt.asked:
            self._attempt.leave()

    def record_checkpoint(self, ref: str) -> None:
        """Bind a reference of your own to the next report. forktune never touches what it names."""
        ref = checks.label("A checkpoint reference", str(ref) if isinstance(ref, Path) else ref)
        self._attempt.record_checkpoint(ref)

    @contextmanager
    def checkpoint_dir(self) -> Iterator[Path]:
        """A new folder to save files in. If the block succeeds, it is bound to the next report."""
        with self._attempt.new_checkpoint_folder() as folder:
            yield folder

    @overload
    def load_state(self, init: Callable[[], T]) -> T: ...

    @overload
    def load_state(self, init: None = None) -> Any: ...

    def load_state(self, init: Callable[[], Any] | None = None) -> Any:
        """The `state=` that `checkpoint` holds. With no checkpoint, `init()`, or None."""
        if init is not None and not callable(init):
            raise checks.refuse("init", "a function that makes the first state", init)
        self._attempt.has_read.add("checkpoint")
        checkpoint, progress = self._assignment.checkpoint, self._attempt.progress
        state = progress.load_state(checkpoint) if checkpoint else None
        progress.note_start(at_steps=False)
        if init and not checkpoint:
            state = init()
        self._attempt.stopwatch.note_ready()
        return state

    def _suggest(self, name: str, kind: Callable[..., Space], default: object) -> Any:
        name, fault = checks.key_name("A parameter's name", name), None
        try:
            space = kind(default=default)
        except InvalidArgumentError as error:
            fault = f"Parameter {name!r}: {error}"
            try:  # A range may follow from another parameter, and few trials need the default.
                space = kind()
            except InvalidArgumentError:
                raise InvalidArgumentError(fault) from None
        return as_given(self._attempt.suggest(name, space, fault))


def attempt_of(trial: Trial) -> RunningAttempt:
    """Return the attempt behind a trial. This is the package's one way past `Trial`'s surface."""
    return trial._attempt  # noqa: SLF001
