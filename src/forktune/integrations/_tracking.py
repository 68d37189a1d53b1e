"""Keeping an experiment tracker up to date with a study, without ever holding the study up."""

import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

from forktune.core import checks
from forktune.core.results import FrozenTrial
from forktune.reader import driver_of
from forktune.runs.listeners import BufferedListener, Event
from forktune.study import Study

# Between two passes, which gathers reports into batches.
_PAUSE_SECONDS = 1.0
# At the end of a run, a tracker that takes nothing for this long is given up on.
_PATIENCE_SECONDS = 20.0


class Tracker(BufferedListener):
    """Notes which trials have changed. A thread then writes whatever the tracker lacks of each.

    So what an outage has missed is made up for, as is an ending that another process has caused.
    """

    def __init__(self, study: Study) -> None:
        if not isinstance(study, Study):
            raise checks.refuse("study", "a forktune.Study", study)
        self._study = study
        self._changed: dict[int, None] = {}
        self._written: dict[int, tuple[object, ...]] = {}
        self._error: Exception | None = None
        self._thread: threading.Thread | None = None
        self._finishing = threading.Event()
        self._wrote_at = 0.0

    def __call__(self, event: Event) -> None:
        self._changed[event.trial] = None
        self._keep_writing()
        self._raise_any_error()

    def finish(self) -> None:
        for trial in self._study.trials:
            if self._written.get(trial.number) != _summary(trial):
                self._changed[trial.number] = None
        self._keep_writing()
        self._finishing.set()
        self._wrote_at = time.monotonic()
        while self._thread and self._thread.is_alive():
            if time.monotonic() - self._wrote_at > _PATIENCE_SECONDS:
                raise TimeoutError("the tracker does not answer; the next run writes what it lacks")
            self._thread.join(0.05)
        self._raise_any_error()

    def _write(self, trial: FrozenTrial) -> None:
        """Bring the trial's run up to date, and make it if there is none."""
        raise NotImplementedError

    def _close(self) -> None:
        """Let go of the runs that are still open."""

    @property
    def _uid(self) -> str:
        return driver_of(self._study).settings.uid

    def _keep_writing(self) -> None:
        if not (self._thread and self._thread.is_alive()):
            self._finishing.clear()
            self._thread = threading.Thread(target=self._work, name="forktune-tracker", daemon=True)
            self._thread.start()

    def _work(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._finishing.wait(_PAUSE_SECONDS)
            try:
                for number in sorted(self._changed.copy()):  # A parent comes before its children.
                    self._update(number)
                if is_last:
                    self._close()
            except Exception as error:
                self._error = error

    def _update(self, number: int) -> None:
        del self._changed[number]
        try:
            trial = self._study.lineage(number)[-1]
            if self._written.get(number) != _summary(trial):
                self._write(trial)
        except Exception:
            self._changed[number] = None
            raise
        self._written[number], self._wrote_at = _summary(trial), time.monotonic()

    def _raise_any_error(self) -> None:
        error, self._error = self._error, None
        if error:
            raise error


def scalars_by_step(trial: FrozenTrial, known: set[int]) -> Iterator[tuple[int, Any]]:
    """Yield the values and metrics of each report whose step is not `known`."""
    for step, value in trial.reports.items():
        if step not in known:
            values = value if isinstance(value, tuple) else (value,)
            metrics = {
                f"metrics/{name}": each for name, each in trial.metrics.get(step, {}).items()
            }
            yield step, numbered("value", values) | metrics


def numbered(name: str, values: Sequence[float]) -> dict[str, float]:
    if len(values) == 1:
        return {name: values[0]}
    return {f"{name}/{index}": value for index, value in enumerate(values)}


def state_of(trial: FrozenTrial) -> str:
    return "discarded" if trial.discarded else str(trial.state)


def _summary(trial: FrozenTrial) -> tuple[object, ...]:
    return state_of(trial), len(trial.reports), len(trial.params), repr(trial.values)
