"""Reporting from inside a framework's training loop."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from forktune.attaching.settings import Misfit, require_same_shapes
from forktune.core import checks
from forktune.core.errors import InvalidArgumentError
from forktune.core.seeds import derive_seed
from forktune.trial import Together, Trial, attempt_of

# The name of a metric, or one for each objective.
Monitor: TypeAlias = str | Sequence[str]

# How a resumed booster differs.
NEW_SAMPLES = "the library cannot save its generator, so it draws other rows, columns or trees"


class Reporter:
    """Reports, and defers a stop until the framework's loop ends, where `Unwind` is no crash."""

    def __init__(self, trial: Trial) -> None:
        self.trial = checked_trial(trial)
        self.attempt = attempt_of(trial)
        self.attempt.saves_at_end = True

    @property
    def stopped(self) -> bool:
        return self.attempt.stopped

    @property
    def is_forked(self) -> bool:
        """Whether it starts from a donor's checkpoint. It trains on though that stopped early."""
        start = self.attempt.assignment
        return start.checkpoint is not None and start.checkpoint == start.parent_checkpoint

    def require_fit(
        self, saved: Mapping[str, Any], own: Mapping[str, Any], donor: Mapping[str, Any]
    ) -> None:
        """Leave unless the shapes are the same. `donor` has the parameters that saved them."""
        try:
            require_same_shapes(saved, own)
        except Misfit as misfit:
            self.attempt.progress.refuse("the model", misfit, donor)

    def evaluations(self) -> list[Any]:
        """Return the list of the lineage's evaluations, which is saved with each checkpoint."""
        history: list[Any] = self.attempt.progress.extras.setdefault("evaluations", [])
        return history

    def load_state(self) -> Any:
        """Return the saved state. The integration restores the generators, at the right moment."""
        self.attempt.progress.keeps_generators = False
        return self.trial.load_state()

    def report(
        self,
        value: Any,
        step: int,
        metrics: Mapping[str, float],
        make_state: Callable[[], object] | Together,
    ) -> None:
        state = make_state if isinstance(make_state, Together) else _Deferred(make_state)
        self.trial.report(value, step, state=state, metrics=metrics, unwind=False)

    def end(self, *, trained_since: bool = False) -> None:
        """Leave the objective if the trial has stopped, and otherwise keep what it was scored on.

        The objective may go on to change the model, as by loading other weights.
        """
        if not self.stopped:
            self.attempt.settle_last_state(is_current=not trained_since)
        elif not self.attempt.asked:
            self.attempt.leave()

    def expect_difference(self, difference: str) -> None:
        """Note how a resume differs. No user could mend that, so it is not rehearsed."""
        self.attempt.witness.withdraw()
        if self.attempt.assignment.checkpoint:
            message = f"A resumed trial differs from one that never stopped: {difference}."
            self.attempt.link.warn("resume-differs", message)


class _Deferred:
    """Is pickled as what `make` returns, so a state is built only when a checkpoint is needed."""

    def __init__(self, make: Callable[[], object]) -> None:
        self._make = make

    def __reduce__(self) -> tuple[Any, ...]:
        # Loading it needs nothing of this module, which is then free to change.
        return list.pop, ([self._make()],)


def checked_trial(trial: object) -> Trial:
    if not isinstance(trial, Trial):
        raise checks.refuse("trial", "forktune's own (under wrap, that is trial.native)", trial)
    return trial


def total_steps(trial: Trial, name: str, given: object) -> int:
    """Return how far to train, counted from the start of the lineage."""
    if given is None and checked_trial(trial).horizon is None:
        raise InvalidArgumentError(
            f"Training needs an end. Set {name}, or give the study a horizon."
        )
    return checks.whole(name, trial.horizon if given is None else given, minimum=1)


def resumed_seed(trial: Trial, seed: int, *purpose: str) -> int:
    """Return a new seed for a generator that cannot be saved, so that it repeats no draws."""
    return derive_seed(int(seed), trial.start_step, *purpose) % 2**30


def monitored(metrics: Mapping[str, float], monitor: Monitor | None) -> list[float]:
    """Return the values to rank by. The default is the last metric, as in early stopping."""
    if not metrics:
        raise InvalidArgumentError(
            "Training gives no metric to report. Pass a validation set, or log a metric."
        )
    names = [monitor] if isinstance(monitor, str) else monitor or list(metrics)[-1:]
    for name in names:
        if name not in metrics:
            raise InvalidArgumentError(checks.unknown("metric to monitor", name, metrics))
    return [metrics[name] for name in names]


@contextmanager
def changed(owner: object, **values: object) -> Iterator[None]:
    """Set attributes for the length of the block."""
    before = {name: vars(owner)[name] for name in values if name in vars(owner)}
    vars(owner).update(values)
    try:
        yield
    finally:
        for name in values:
            del vars(owner)[name]
        vars(owner).update(before)
