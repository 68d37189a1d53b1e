"""Keeping an experiment tracker up to date with a study, without ever holding the study up."""

import math
import threading
import time
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from typing import Any

from forktune.core import checks
from forktune.core.result import FrozenTrial, Result, result_of
from forktune.results.masking import Mask
from forktune.running.listeners import BufferedListener, Event
from forktune.study import Study, driver_of
from forktune.trial import Trial, attempt_of

# Between two passes, which gathers reports into batches.
_PAUSE_SECONDS = 1.0
# At the end of a run, a tracker that takes nothing for this long is given up on.
_PATIENCE_SECONDS = 20.0
_LONGEST_WAIT_SECONDS = 300.0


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
        # How many of each trial's attempts are on this run's workers.
        self._training: dict[int, int] = {}
        # For each trial that the tracker has refused: how often in a row, and when to try again.
        self._refused: dict[int, tuple[int, float]] = {}
        self._is_last_pass = False
        self._error: Exception | None = None
        self._thread: threading.Thread | None = None
        self._finishing = threading.Event()
        self._wrote_at = 0.0

    def __call__(self, event: Event) -> None:
        if event.kind == "started":
            self._training[event.trial] = self._training.get(event.trial, 0) + 1
        self._changed[event.trial] = None
        self._keep_writing()
        self._raise_any_error()

    def left(self, trial: int) -> None:
        if self._is_training(trial):  # A rehearsal never was.
            self._training[trial] -= 1
            # The objective's own code may have marked the run on its way out.
            self._written.pop(trial, None)
            self._changed[trial] = None

    def finish(self) -> None:
        self._training.clear()
        with driver_of(self._study).reading() as view:
            self._changed |= dict.fromkeys(range(len(view.trials)))
        self._keep_writing()
        self._finishing.set()
        self._wrote_at = time.monotonic()
        while self._thread and self._thread.is_alive():
            if time.monotonic() - self._wrote_at > _PATIENCE_SECONDS:
                raise TimeoutError("the tracker does not answer; the next run writes what it lacks")
            self._thread.join(0.05)
        self._raise_any_error()

    def _write(self, trial: FrozenTrial, result: Result) -> bool:
        """Bring the trial's run up to date, and make it if there is none. False if it must wait."""
        raise NotImplementedError

    def _close(self) -> None:
        """Let go of the runs that are still open."""

    def _is_training(self, trial: int) -> bool:
        return bool(self._training.get(trial))

    @property
    def _uid(self) -> str:
        return driver_of(self._study).settings.uid

    def _keep_writing(self) -> None:
        if not (self._thread and self._thread.is_alive()):
            self._finishing.clear()
            self._thread = threading.Thread(target=self._work, name="forktune-tracker", daemon=True)
            self._thread.start()

    def _work(self) -> None:
        self._is_last_pass = False
        while not self._is_last_pass:
            self._is_last_pass = self._finishing.wait(_PAUSE_SECONDS)
            # A parent comes before its children, and a run that was refused holds up no other.
            for number in sorted(self._changed.copy(), key=lambda n: (n in self._refused, n)):
                refusals, due = self._refused.get(number, (0, 0.0))
                if self._is_last_pass or due <= time.monotonic():
                    self._update(number, refusals)
        try:
            self._close()
        except Exception as error:
            self._error = error

    def _update(self, number: int, refusals: int) -> None:
        del self._changed[number]
        try:
            trial, result = tracked(self._study, number)
            summary = summary_of(trial, result)
            if self._written.get(number) != summary and self._write(trial, result):
                self._written[number] = summary
        except Exception as error:
            wait = min(_PAUSE_SECONDS * 2 ** min(refusals, 20), _LONGEST_WAIT_SECONDS)
            self._refused[number] = (refusals + 1, time.monotonic() + wait)
            self._changed[number], self._error = None, error
        else:
            self._refused.pop(number, None)
            self._wrote_at = time.monotonic()

    def _raise_any_error(self) -> None:
        error, self._error = self._error, None
        if error:
            raise error


@contextmanager
def replaced(held: MutableMapping[str, Any], entries: Mapping[str, Any]) -> Iterator[None]:
    """Set some variables of a module or of the environment, and put them back afterwards."""
    before = {name: held[name] for name in entries if name in held}
    held.update(entries)
    try:
        yield
    finally:
        for name in entries.keys() - before.keys():
            held.pop(name, None)
        held.update(before)


def is_rehearsal(trial: Trial) -> bool:
    """Whether it only repeats some steps on the side, of which a tracker should keep nothing."""
    return attempt_of(trial).assignment.side_run_until is not None


def run_key(trial: Trial) -> str:
    """Return what names its run. Replicates train at once, so each but the first has its own."""
    if is_rehearsal(trial):
        return f"{trial.number}-rehearsal-{trial.replicate}"
    return f"{trial.number}-replicate-{trial.replicate}" if trial.replicate else str(trial.number)


def warn_of(trial: Trial, tracker: str, error: Exception) -> None:
    message = f"{tracker} failed, and the trial goes on without it: {Mask()(str(error))}"
    attempt_of(trial).link.warn("tracker-failed", message)


def tracked(study: Study, number: int) -> tuple[FrozenTrial, Result]:
    """Return a trial with its secrets masked, and its result."""
    with (driver := driver_of(study)).reading() as view:
        trial = view.trials[number]
        frozen = Mask(trial.params, trial.attrs).frozen(view, number, driver.store.locate)
        return frozen, result_of(view, trial)


def scalars_of(result: Result) -> dict[str, float]:
    """Return the score, with the step, metrics and constraints of the report that it is of."""
    if not result.values:
        return {}
    own = {} if result.step is None else {"step": float(result.step)}
    own |= {f"metrics/{name}": value for name, value in result.metrics.items()}
    own |= {f"constraints/{name}": value for name, value in result.constraints.items()}
    own |= {f"constraints/{name}": math.nan for name in result.unknown_constraints}
    return numbered("score", result.values) | {f"result/{key}": each for key, each in own.items()}


def facts_of(trial: FrozenTrial) -> dict[str, object]:
    return {
        "state": state_of(trial),
        "reason": trial.reason,
        "parent": trial.parent,
        "feasible": "unknown" if trial.feasible and trial.unknown_constraints else trial.feasible,
        "outdated": trial.outdated,
    }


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


def summary_of(trial: FrozenTrial, result: Result) -> tuple[object, ...]:
    return len(trial.reports), len(trial.params), facts_of(trial), repr(scalars_of(result))
