"""The executor that trains in the caller's own process."""

import time

from forktune.core.requests import Assignment, Done
from forktune.runs.run import POLL_SECONDS, Run
from forktune.workers.objective import Objective, run_objective


def run_inline(run: Run, objective: Objective) -> None:
    """Run attempts one after another, until the study has no more for this run."""
    while not isinstance(work := run.claim(), Done):
        if isinstance(work, Assignment):
            run.conclude(work.attempt, run_objective(objective, work, run, run.driver.store))
        else:
            time.sleep(POLL_SECONDS)
