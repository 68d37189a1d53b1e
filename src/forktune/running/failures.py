"""Deciding when a run's trials fail so often that it should give up."""

from itertools import islice

FIRST_FAILURES = 5
FAILURES_IN_A_ROW = 20


class FailureCount:
    """The trials that one run has worked on, and which of them raised or killed their workers."""

    def __init__(self) -> None:
        # In the order that they started.
        self._raised: dict[int, bool] = {}
        self._streak = 0

    @property
    def trials(self) -> tuple[int, ...]:
        return tuple(self._raised)

    @property
    def last_failed(self) -> int:
        return next(number for number, raised in reversed(self._raised.items()) if raised)

    @property
    def too_many(self) -> bool:
        first = list(islice(self._raised.values(), FIRST_FAILURES))
        return self._streak >= FAILURES_IN_A_ROW or first == [True] * FIRST_FAILURES

    def record_start(self, trial: int) -> None:
        self._raised.setdefault(trial, False)

    def record_end(self, trial: int, *, raised: bool) -> None:
        if not self._raised[trial]:  # A fan fails only once.
            self._raised[trial] = raised
            self._streak = self._streak + 1 if raised else 0
