"""Putting a run's limits and its ending in the log, for whoever watches the study."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from forktune.core.requests import CloseRun, OpenRun
from forktune.core.states import TrialState
from forktune.running.closing import why_stopped
from forktune.running.run import Run


@contextmanager
def on_record(run: Run) -> Iterator[None]:
    """Use it while the lease is held, so that an open run without one is known to have died.

    If the block raises, the run is closed as its lease is given up.
    """
    options, owner = run.options, run.lease.owner
    limits = replace(run.limits, timeout=options.timeout, workers=options.workers, halt=None)
    run.driver.submit(OpenRun(owner, limits, options.patience), lease=run.lease)
    yield
    with run.driver.reading() as view:
        stopped_by, reason = why_stopped(run, view)
        if {view.trials[number].state for number in run.failures.trials} == {TrialState.FAILED}:
            stopped_by, reason = "failures", "Every trial failed. Fix the cause and run again."
    run.driver.submit(CloseRun(owner, stopped_by, reason))
