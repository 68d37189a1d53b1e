"""Getting a trial's checkpoint out of a study."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from forktune.attaching import shards
from forktune.checkpoints.integrity import DamagedCheckpoint
from forktune.core.errors import NoResultError
from forktune.core.events import Checkpoint
from forktune.core.lookup import trial_or_best
from forktune.core.records import TrialView
from forktune.core.result import require_checkpoint, steps_of_weights
from forktune.core.view import StudyView
from forktune.driver.driver import Driver


def load_state(driver: Driver, number: int | None, replicate: int) -> Any:
    checkpoint = _find(driver, number, replicate)
    with _no_result_if_damaged():
        state = driver.store.read_state(checkpoint)
    return shards.whole(state, driver.store.folder(checkpoint.ref))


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
        own = [*steps_of_weights(trial, view.scored(trial))][replicate]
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
