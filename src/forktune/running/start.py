"""`Study.run`: check the run, choose its executor, and work until a limit is met."""

from forktune.core import checks
from forktune.core.requests import BeginRun
from forktune.driver.driver import Driver
from forktune.driver.opening import require_posix
from forktune.running.closing import summarize
from forktune.running.display.progress import progress_display
from forktune.running.executors.choice import ExecutionPlan
from forktune.running.launchers import refuse_a_study_on_each_rank
from forktune.running.limits import limits_for_running
from forktune.running.objective import ExternalObjective, Objective
from forktune.running.options import RunOptions
from forktune.running.record import on_record
from forktune.running.run import Run
from forktune.running.script.fingerprint import code_version
from forktune.running.script.spawning import refuse_a_rerun_script
from forktune.running.signals import orderly_exit
from forktune.running.summary import RunSummary


def run_study(driver: Driver, objective: Objective, options: RunOptions) -> RunSummary:
    run, plan = prepare_run(driver, objective, options)
    is_stored = bool(driver.log.path or driver.log.shared)
    limits = (options.trials, options.budget, options.max_cost, options.timeout, options.workers)
    with (
        code_version(objective, limits, with_commit=is_stored) as code,
        orderly_exit(run.preempt, options.preemption_grace),
        progress_display(run, shown=options.progress) as display,
    ):
        driver.submit(BeginRun(code))
        with run.holding_lease(), on_record(run):
            plan.execute(run, display.streams)
        display.summary = summary = summarize(run)
    return summary


def prepare_run(
    driver: Driver, objective: Objective, options: RunOptions
) -> tuple[Run, ExecutionPlan]:
    """Check a run against the study. Nothing is written or started yet."""
    require_posix()
    refuse_a_rerun_script()
    refuse_a_study_on_each_rank()
    if not callable(objective):
        raise checks.refuse("The objective", "a function that takes a trial", objective)
    if isinstance(objective, ExternalObjective):
        objective.check_sharing(options.workers, driver.settings.replicates)
    limits = limits_for_running(driver, options)
    plan = ExecutionPlan.choose(objective, options)
    run = Run(driver, limits, options, inline=plan.inline, external=plan.external)
    return run, plan
