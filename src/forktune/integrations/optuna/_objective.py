"""Running an objective that was written for Optuna."""

import copy
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from typing import Any, NoReturn

import optuna
from optuna.distributions import BaseDistribution
from optuna.study import StudyDirection

from forktune.core import checks
from forktune.core.decisions import CONTINUE, AnyDecision
from forktune.core.errors import ForktuneError, InvalidArgumentError
from forktune.core.space import Categorical, Float, Int, Space
from forktune.diagnostics.warning import warn
from forktune.integrations.optuna._translation import (
    STEP_OFFSET,
    attribute,
    labels,
    to_distribution,
)
from forktune.trial import Trial

_INSTEAD = {
    "trial.study.stop": "Stop the run from a listener.",
}


def wrap(objective: Callable[[Any], Any]) -> Callable[[Trial], Any]:
    """Turn an Optuna objective into one for `Study.run`.

    `should_prune` gives the scheduler's answer to the last report, and `TrialPruned` prunes. A
    report at Optuna's step 0 is stored at step 1, since one step has been trained by then.

    >>> import forktune as ft
    >>> def objective(trial):
    ...     for epoch in range(3):
    ...         trial.report(1 / (epoch + trial.suggest_int("head_start", 2, 2)), epoch)
    ...         if trial.should_prune():
    ...             raise optuna.TrialPruned
    ...     return 0.0
    >>> study = ft.Study("wrapped", storage=":memory:")
    >>> _ = study.run(wrap(objective), trials=1, progress=False)
    >>> list(study.best.reports)
    [1, 2, 3]
    """
    if not callable(objective):
        raise checks.refuse("The objective", "a function that takes a trial", objective)
    return partial(_run, objective)


def _run(objective: Callable[[Any], Any], trial: Trial) -> Any:
    try:
        return objective(OptunaTrial(trial))
    except optuna.TrialPruned as pruned:
        # If the scheduler has stopped the trial already, its state and reason stand.
        trial.prune(f"The objective raised TrialPruned. {pruned}".strip())
        return None


class UnsupportedError(ForktuneError, AttributeError):
    """A part of Optuna's interface that has no counterpart in a running trial."""


def _refuse(call: str) -> NoReturn:
    advice = _INSTEAD.get(call, "The manual's page on Optuna lists what is.")
    raise UnsupportedError(f"Optuna's {call} is not supported under forktune. {advice}")


class _Study:
    """The part of `optuna.Study` that a trial can offer. A worker never reads the database."""

    # Optuna's Lightning callback looks here to see whether it runs distributed.
    _storage = None

    def __init__(self, directions: Sequence[str]) -> None:
        self.directions = [StudyDirection[direction.upper()] for direction in directions]

    @property
    def direction(self) -> StudyDirection:
        if len(self.directions) > 1:
            raise InvalidArgumentError("There are several objectives. Read study.directions.")
        return self.directions[0]

    def __getattr__(self, name: str) -> NoReturn:
        _refuse(f"trial.study.{name}")


class OptunaTrial(optuna.Trial):
    """Optuna's interface to `native`, a forktune trial."""

    def __init__(self, native: Trial) -> None:
        self.native = native
        self._trial_id = native.number
        self.study = _Study(native.directions)  # type: ignore[assignment]
        self._started = datetime.now()
        self._params: dict[str, Any] = {}
        self._spaces: dict[str, Space] = {}
        self._attrs: dict[str, Any] = {}
        self._constraints: dict[str, float] = {}
        self._steps: set[int] = set()
        self._decision: AnyDecision = CONTINUE

    def __getattr__(self, name: str) -> NoReturn:
        _refuse(f"trial.{name}")

    @property
    def number(self) -> int:
        return self.native.number

    @property
    def params(self) -> dict[str, Any]:
        return dict(self._params)

    @property
    def distributions(self) -> dict[str, BaseDistribution]:
        return {name: to_distribution(space) for name, space in self._spaces.items()}

    @property
    def user_attrs(self) -> dict[str, Any]:
        return copy.deepcopy(self._attrs)

    @property
    def datetime_start(self) -> datetime:
        return self._started

    def suggest_float(
        self,
        name: str,
        low: float,
        high: float,
        *,
        step: float | None = None,
        log: bool = False,
        frozen: bool = False,
    ) -> Any:
        # As in Optuna, the first declaration of a name stands.
        if name not in self._params:
            self._params[name] = self.native.suggest_float(
                name, low, high, step=step, log=log, frozen=frozen
            )
            self._spaces[name] = Float(low, high, step, log)
        return self._params[name]

    def suggest_int(
        self,
        name: str,
        low: int,
        high: int,
        step: int = 1,
        log: bool = False,
        *,
        frozen: bool | None = None,
    ) -> Any:
        if name not in self._params:
            self._params[name] = self.native.suggest_int(
                name, low, high, step=step, log=log, frozen=frozen
            )
            self._spaces[name] = Int(low, high, step, log)
        return self._params[name]

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        choices = list(choices)
        stored = labels(choices)
        chosen = self.native.suggest_categorical(name, stored)
        # By repr, which tells 1 from True. A resumed trial's choice may have left the list.
        self._params[name] = dict(zip(map(repr, stored), choices, strict=True)).get(
            repr(chosen), chosen
        )
        self._spaces[name] = Categorical(tuple(stored))
        return self._params[name]

    def report(self, value: float, step: int, *, state: object = None) -> None:
        step = checks.whole("step", step, minimum=0)
        if step in self._steps:
            message = "A step was reported twice. As in Optuna, only its first value counts."
            warn("optuna-differs", message)
            return
        # An objective that trains on past a stop would only waste its worker.
        unwind = self._decision.stops
        self._decision = self.native.report(value, step + STEP_OFFSET, state=state, unwind=unwind)
        self._steps.add(step)

    def should_prune(self) -> bool:
        return self._decision.stops

    def set_user_attr(self, key: str, value: Any) -> None:
        self.native.set_attr(key, attribute(key, value))
        self._attrs[key] = value

    @property
    def constraints(self) -> dict[str, float]:
        return dict(self._constraints)

    def set_constraint(self, key: str, value: float) -> None:
        if key in self._constraints:
            message = "A constraint was set twice. As in Optuna, only its first value counts."
            warn("optuna-differs", message)
            return
        self.native.set_constraint(key, value)
        self._constraints[key] = float(value)

    def set_system_attr(self, key: str, value: Any) -> NoReturn:
        _refuse("trial.set_system_attr")
