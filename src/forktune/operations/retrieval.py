"""Getting a trial's checkpoint out of a study."""

from forktune.core.errors import NoResultError
from forktune.core.results import last_checkpoint, trial_or_best
from forktune.driver.driver import Driver


def fetch_checkpoint(driver: Driver, number: int | None, replicate: int) -> str:
    with driver.reading() as view:
        checkpoint = last_checkpoint(trial_or_best(view, number), replicate)
    if not checkpoint.managed:
        return checkpoint.ref
    if not (store := driver.store).exists(checkpoint.ref):
        store.require_reachable()
        raise NoResultError(f"The checkpoint {store.locate(checkpoint)} is missing.")
    return str(store.fetch(checkpoint.ref))
