"""`Study.run`: check the run, choose its executor, and work until a limit is met."""

from forktune.core import checks
from forktune.core.requests import BeginRun
from forktune.driver.driver import Driver
from forktune.driver.opening import require_posix
from forktune.executors.choice import ExecutionPlan
from forktune.operations.limits import limits_for_running
from forktune.runs.closing import summarize
from forktune.runs.options import RunOptions
from forktune.runs.run import Run
from forktune.runs.summary import RunSummary
from forktune.ui.progress import progress_display
from forktune.workers.fingerprint import code_version
from forktune.workers.objective import Objective
from forktune.workers.signals import orderly_exit
from forktune.workers.spawning import refuse_a_rerun_script


def run_study(driver: Driver, objective: Objective, options: RunOptions) -> RunSummary:
    run, plan = prepare_run(driver, objective, options)
    is_stored = bool(driver.log.path or driver.log.shared)
    driver.submit(BeginRun(code_version(objective, with_commit=is_stored)))
    with (
        orderly_exit(run.preempt, options.preemption_grace),
        progress_display(run, shown=bool(options.progress)) as display,
    ):
        with run.holding_lease():
            plan.execute(run, display.streams)
        display.summary = summary = summarize(run)
    return summary


def prepare_run(
    driver: Driver, objective: Objective, options: RunOptions
) -> tuple[Run, ExecutionPlan]:
    """Check a run against the study. Nothing is written or started yet."""
    require_posix()
    refuse_a_rerun_script()
    if not callable(objective):
        raise checks.refuse("The objective", "a function that takes a trial", objective)
    limits = limits_for_running(driver, options)
    plan = ExecutionPlan.choose(objective, options)
    run = Run(driver, limits, options, inline=plan.inline, external=plan.external)
    return run, plan
