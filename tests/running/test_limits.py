import math
import sys
import time
from contextlib import suppress

import pytest

import forktune as ft

from support import children, climb, growing_limits, memory_study, run, states


def quick(trial):
    return trial.suggest_float("x", 0, 1)


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        ({}, "needs a limit"),
        ({"max_forks": 3}, "needs a limit"),
        ({"trials": 0}, "trials must be at least 1"),
        ({"budget": 1.5}, "budget must be a whole number"),
        ({"timeout": math.inf}, "timeout must be a finite"),
        ({"trials": 1, "workers": 0}, "workers"),
        ({"trials": 1, "lease": 0}, "lease"),
        ({"trials": 1, "executor": "threads"}, "'inline' or 'process'"),
        ({"trials": 1, "executor": "inline", "workers": 2}, "executor='process'"),
        ({"trials": 1, "executor": "inline", "trial_timeout": 2}, "executor='process'"),
    ],
)
def test_a_bad_run_is_refused_and_starts_nothing(limits, cause):
    study = memory_study()
    with pytest.raises(ft.InvalidArgumentError, match=cause):
        run(study, quick, **limits)
    assert study.trials == []


def test_pbt_needs_a_population_and_a_bound_on_forks():
    with pytest.raises(ValueError, match="trials=, the size of its population"):
        run(memory_study(horizon=9, scheduler=ft.Pbt(3)), climb, budget=100)
    with pytest.raises(ValueError, match="max_forks="):
        run(memory_study(scheduler=ft.Pbt(3)), climb, trials=5)


@pytest.mark.slow
def test_trials_is_a_total_over_all_runs():
    study = ft.Study("s")
    run(study, quick, trials=10, workers=8)
    assert states(study) == ["complete"] * 10
    again = run(study, quick, trials=10, workers=8)
    assert (again.trials_run, again.stopped_by) == (0, "trials")
    assert "has run its 10 trials" in again.reason
    assert run(study, quick, trials=12, workers=8).trials_run == 2
    assert len(study.trials) == 12


def test_at_the_budget_a_trial_saves_waits_and_is_first_in_line(executor):
    study = memory_study(horizon=10)
    summary = run(study, climb, budget=14, executor=executor)
    assert (summary.stopped_by, summary.steps) == ("budget", 14)
    assert states(study) == ["complete", "waiting"]
    study.enqueue({"lr": 0.5})
    assert run(study, climb, budget=20, executor=executor).steps == 20
    assert states(study) == ["complete", "complete", "waiting"]
    assert study.trials[1].value == pytest.approx(10 * study.trials[1].params["lr"])


def test_each_worker_passes_the_budget_by_at_most_one_report():
    def objective(trial):
        for step in trial.steps(every=5):
            time.sleep(0.01)
            trial.report(0, step)

    summary = run(memory_study(horizon=1000), objective, budget=203, workers=3)
    assert 203 <= summary.steps <= 203 + 3 * 5


@pytest.mark.slow
def test_an_attempt_that_reports_nothing_costs_one_step():
    study = memory_study()
    assert run(study, quick, budget=7, workers=3).steps == len(study.trials) == 7


def test_repeated_steps_cost_again_and_inherited_ones_do_not():
    def unsaved(trial):
        for step in trial.steps():
            trial.report(step, step)

    study = memory_study(horizon=10)
    run(study, unsaved, trials=1, budget=4)
    assert run(study, unsaved, trials=1).steps == 14

    summary = run(memory_study(horizon=9, scheduler=ft.Pbt(3)), climb, trials=10)
    assert summary.forks > 0
    assert summary.steps == 90 + 1  # The rehearsal trains one more.


def test_max_forks_binds_and_the_summary_says_so():
    def worse_and_worse(trial):
        trial.load_state()
        for step in trial.steps():
            trial.report(trial.number, step, state=0)

    study = memory_study(horizon=6, scheduler=ft.Pbt(1))
    summary = run(study, worse_and_worse, trials=6, max_forks=2)
    assert len(children(study)) == 2
    assert states(study).count("complete") == 6
    assert f"max_forks=2 held back {summary.forks_refused} forks" in summary.reason

    breeding = memory_study(horizon=6, scheduler=ft.Pbt(1, replace=False))
    assert run(breeding, worse_and_worse, trials=6).forks == 6 * 5
    unbound = memory_study(horizon=6, scheduler=ft.Pbt(1, replace=False))
    assert run(unbound, worse_and_worse, trials=6, budget=10**6).forks > 6 * 5


def test_after_the_timeout_trials_save_and_wait(executor):
    def slow(trial):
        trained = trial.load_state(init=int)
        for step in trial.steps():
            time.sleep(0.01)
            trained += 1
            trial.report(0, step, state=trained)

    for limit in growing_limits(1):
        study = memory_study(horizon=10**6)
        assert run(study, slow, timeout=limit, executor=executor).stopped_by == "timeout"
        if any(trial.reports for trial in study.trials):
            break
    [trial] = study.trials
    assert trial.state == "waiting"
    assert study.load_state() == max(trial.reports) == study.ask().start_step


@pytest.mark.slow
def test_a_trial_that_overruns_is_killed_and_the_rest_go_on():
    def objective(trial):
        return time.sleep(600) if trial.number == 1 else 1.0

    for limit in growing_limits(1):
        study = memory_study()
        with suppress(ft.RunFailedError):
            run(study, objective, trials=3, trial_timeout=limit)
        if states(study).count("failed") <= 1:
            break
    assert states(study) == ["complete", "failed", "complete"]
    assert f"trial_timeout={limit} s" in study.trials[1].reason


def test_a_failure_is_stored_and_the_study_goes_on(executor):
    def objective(trial):
        match trial.number:
            case 1:
                raise KeyError("no such layer \udc80")
            case 2:
                trial.report(math.nan, 1)
                return None
            case 3:
                return None
            case 4:
                return "fine"
            case 5:
                sys.exit(3)
            case 6:
                raise ValueError("\udc80" + "x" * 10**6)
        return 1.0

    study = ft.Study("s")
    run(study, objective, trials=8, executor=executor)
    assert states(study) == ["complete", *["failed"] * 6, "complete"]
    reasons = [trial.reason for trial in study.trials]
    assert reasons[1].startswith("KeyError: 'no such layer")
    assert 'raise KeyError("no such layer' in reasons[1]
    assert "NaN" in reasons[2]
    assert "return a value or call trial.report" in reasons[3]
    assert "must be a number, not 'fine'" in reasons[4]
    assert "SystemExit: 3" in reasons[5]
    assert len(reasons[6]) < 50_000


@pytest.mark.parametrize(("trials", "failed"), [(100, 5), (3, 3)])
def test_a_run_that_only_fails_raises_and_uses_up_nothing(executor, trials, failed):
    study = memory_study()
    with pytest.raises(ft.RunFailedError, match="ZeroDivisionError"):
        run(study, lambda trial: 1 / 0, trials=trials, executor=executor)
    assert states(study) == ["failed"] * failed
    run(study, quick, trials=3)
    assert states(study) == ["failed"] * failed + ["complete"] * 3


def test_twenty_failures_in_a_row_stop_the_run():
    study = memory_study()
    with pytest.warns(ft.ForktuneWarning, match="ZeroDivisionError"):
        summary = run(study, lambda trial: 1 / (trial.number in (4, 24)), trials=100)
    assert (summary.stopped_by, len(study.trials)) == ("failures", 45)


@pytest.mark.slow
def test_quick_failures_do_not_outrun_a_slow_first_trial(tmp_path):
    def objective(trial):
        (tmp_path / str(trial.number)).touch()
        while trial.number == 0 and not (tmp_path / "9").exists():
            time.sleep(0.01)
        return 1 / (trial.number == 0)

    assert run(memory_study(), objective, trials=10, workers=2).stopped_by == "trials"
