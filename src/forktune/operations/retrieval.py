"""Getting a trial's checkpoint out of a study."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from forktune.core.errors import NoResultError
from forktune.core.events import Checkpoint
from forktune.core.records import TrialView
from forktune.core.results import require_checkpoint, trial_or_best
from forktune.core.view import StudyView
from forktune.driver.driver import Driver
from forktune.storage.integrity import DamagedCheckpoint


def load_state(driver: Driver, number: int | None, replicate: int) -> Any:
    checkpoint = _find(driver, number, replicate)
    with _no_result_if_damaged():
        return driver.store.read_state(checkpoint)


def fetch_checkpoint(driver: Driver, number: int | None, replicate: int) -> str:
    return local_path(driver, _find(driver, number, replicate))


def local_path(driver: Driver, checkpoint: Checkpoint) -> str:
    with _no_result_if_damaged():
        return str(driver.store.fetch_intact(checkpoint)) if checkpoint.managed else checkpoint.ref


def checkpoint_of(view: StudyView, trial: TrialView, replicate: int) -> Checkpoint:
    """Return the checkpoint of the trial's score, also if it was missing: it may be back by now."""
    try:
        return require_checkpoint(view, trial, replicate)
    except NoResultError:
        step = view.scored_step(trial)
        own = None if step is None else trial.steps_at(step)[replicate]
        for holder in reversed(view.missing.values()):
            if holder[:3] == (trial.number, replicate, own):
                return holder.checkpoint
        raise


def _find(driver: Driver, number: int | None, replicate: int) -> Checkpoint:
    with driver.reading() as view:
        return checkpoint_of(view, trial_or_best(view, number), replicate)


@contextmanager
def _no_result_if_damaged() -> Iterator[None]:
    try:
        yield
    except DamagedCheckpoint as damage:
        raise NoResultError(str(damage)) from None
