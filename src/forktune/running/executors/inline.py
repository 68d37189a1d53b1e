"""The executor that trains in the caller's own process."""

import time
from contextlib import nullcontext

from forktune.core.requests import Assignment, Done
from forktune.running.objective import Objective, run_objective
from forktune.running.run import POLL_SECONDS, Run
from forktune.running.script.spawning import is_guarded, sending_definitions


def run_inline(run: Run, objective: Objective) -> None:
    """Run attempts one after another, until the study has no more for this run."""
    if run.options.worker_setup and not run.is_over():
        run.options.worker_setup()
    with nullcontext() if is_guarded() else sending_definitions():
        while not isinstance(work := run.claim(), Done):
            if isinstance(work, Assignment):
                run.conclude(work.attempt, run_objective(objective, work, run, run.driver.store))
            else:
                time.sleep(POLL_SECONDS)
