"""Working out why a run stopped, and its summary."""

from forktune.core import standings
from forktune.core.errors import RunFailedError
from forktune.core.requests import Refund
from forktune.core.result import freeze
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import count
from forktune.diagnostics.objective import at_the_end
from forktune.running.run import Run
from forktune.running.summary import RunSummary, StoppedBy


def summarize(run: Run) -> RunSummary:
    """Return the summary of a run that has ended.

    It raises instead if every trial failed, which is a fault to fix rather than a result.
    """
    with run.driver.reading() as view:
        _refuse_total_failure(run, view)
        stopped_by, reason = why_stopped(run, view)
        best = standings.best(view) if len(view.directions) == 1 else None
        notices = list(at_the_end(view, best, run.driver.store.locate))
        summary = RunSummary(
            reason=reason + _forks_held_back(run, view),
            stopped_by=stopped_by,
            trials_run=len(run.failures.trials),
            seconds=run.seconds,
            states={state: len(trials) for state, trials in view.by_state.items() if trials},
            steps=view.steps_spent,
            forks=view.forks,
            forks_refused=view.forks_refused,
            best=freeze(view, best, run.driver.store.locate) if best else None,
        )
    if stopped_by == "failures":
        run.driver.warn("too-many-failures", reason)
    for notice in notices:
        run.driver.warn(*notice)
    return summary


def _refuse_total_failure(run: Run, view: StudyView) -> None:
    trials = [view.trials[number] for number in run.failures.trials]
    if trials and all(trial.state is TrialState.FAILED for trial in trials):
        run.driver.submit(Refund(run.failures.trials))
        raise RunFailedError(
            f"Every trial of this run failed ({len(trials)}), so none counts towards "
            f"`trials`. Fix the cause and run again. "
            f"Trial {trials[0].number}: {trials[0].reason}"
        )


def why_stopped(run: Run, view: StudyView) -> tuple[StoppedBy, str]:
    limits = run.limits
    if run.halted_by == "failures":
        last = run.failures.last_failed
        error = (view.trials[last].reason or "").partition("\n")[0]
        return "failures", f"{limits.halt} The last was trial {last}: {error}"
    if run.halted_by == "direction":
        return "direction", f"The run stopped early. {limits.halt}"
    if run.halted_by == "patience":
        return "patience", f"{limits.halt} Raise patience= to go on."
    if run.halted_by:
        return run.halted_by, f"{limits.halt} Run it again to go on."
    if limits.budget is not None and view.steps_spent >= limits.budget:
        spent = count(limits.budget, view.unit)
        return "budget", f"The study's budget of {spent} is spent. Raise budget= to go on."
    if limits.max_cost is not None and view.cost_spent >= limits.max_cost:
        spent = f"The study has cost {view.cost_spent:.6g}, and max_cost is {limits.max_cost:g}"
        return "max_cost", f"{spent}. Raise max_cost= to go on."
    if asked := sum(attempt.owner is None for attempt in view.open_attempts.values()):
        return "asked", f"Nothing is left but {count(asked, 'trial')} from ask, yet to be told."
    if ran_out := run.driver.plugins.sampler(view.settings.sampler).ran_out(view):
        return "sampler", ran_out
    return "trials", f"The study has run its {limits.trials} trials. Raise trials= to go on."


def _forks_held_back(run: Run, view: StudyView) -> str:
    bound = run.limits.max_forks
    if view.forks_refused and bound is not None and view.forks - view.user_forks >= bound:
        return f" max_forks={bound} held back {count(view.forks_refused, 'fork')}."
    return ""
