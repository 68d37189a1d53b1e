"""The one rule for whether a trial counts, and the warnings about results that mislead."""

import pytest

import forktune as ft

from support import memory_study, run, states


def told(study, reports, value=None, *, error=None, **constraints):
    trial = study.ask()
    for name, size in constraints.items():
        trial.set_constraint(name, size)
    for step, each in reports.items():
        trial.report(each, step)
    study.tell(trial, value, error=error)


def test_one_that_stopped_short_is_not_compared_at_an_earlier_step():
    study = memory_study(horizon=4)
    told(study, {1: 3.0, 4: 2.0})
    (trial := study.ask()).report(0.1, 1)
    study.stop(trial.number)
    told(study, {1: 0.0, 3: 0.0}, error="It broke.")
    assert [each.number for each in study.top(3)] == [0, 1]


def test_a_result_that_the_objective_returned_early_counts():
    study = memory_study(horizon=4)
    told(study, {1: 3.0, 4: 2.0})
    told(study, {1: 1.5}, 1.0)
    assert study.best.number == 1


def test_a_penalty_returned_before_training_does_not_beat_a_trial_that_is_further():
    study = memory_study(horizon=4)
    told(study, {}, 99.0)
    study.ask().report(1.0, 2)
    assert study.best.number == 1


def test_an_infeasible_trial_ranks_behind_every_feasible_one():
    study = memory_study()
    told(study, {}, 1.0, latency=5)
    told(study, {}, 2.0, latency=1)
    with pytest.raises(ft.NoResultError, match=r"(?i)trial 1.*latency"):
        study.best  # noqa: B018
    told(study, {}, 9.0, latency=0)
    assert [(t.number, t.feasible) for t in study.top(3)] == [(2, True), (1, False), (0, False)]


def test_the_front_holds_only_feasible_trials_that_count():
    study = memory_study(direction=["minimize", "minimize"])
    for values, size in [((0, 0), 1), ((1, 1), 0), ((2, 3), 0), ((3, 2), -1)]:
        told(study, {}, values, size=size)
    assert [trial.number for trial in study.pareto_front] == [1]
    study.discard(1)
    assert [trial.number for trial in study.pareto_front] == [2, 3]


@pytest.mark.parametrize("scheduler", [ft.Auto(), ft.AshaPruner()])
def test_the_reason_for_stopping_an_infeasible_trial_begins_with_its_constraint(scheduler):
    def objective(trial):
        trial.set_constraint("latency", 2.5)
        for step in trial.steps():
            trial.report(1.0, step)

    study = memory_study(horizon=9, scheduler=scheduler)
    run(study, objective, trials=1)
    assert study.trials[0].reason.startswith("It is infeasible, with latency = 2.5, so")


def test_an_infeasible_trial_is_never_a_donor():
    def objective(trial):
        lr = trial.suggest_float("lr", 0.1, 1)
        trial.set_constraint("rate", lr - 0.5)
        trial.load_state()
        for step in trial.steps():
            trial.report(-lr * step, step, state=step)

    study = memory_study(
        horizon=9, scheduler=ft.Pbt(3, sync=True, bottom_fraction=0.8, top_fraction=0.9)
    )
    run(study, objective, trials=8)
    donors = [study.trials[t.parent] for t in study.trials if t.parent is not None]
    assert donors
    assert all(donor.feasible for donor in donors)


@pytest.mark.parametrize(
    ("steps", "message"),
    [(range(4), "counting from 0"), (range(1, 7), "after it had reached"), ([1, 2], "horizon=2")],
)
def test_steps_that_do_not_fit_the_horizon_are_told_once(steps, message):
    def objective(trial):
        for step in steps:
            trial.report(1.0, step)

    with pytest.warns(ft.ForktuneWarning, match=message) as warnings:
        run(memory_study(horizon=4), objective, trials=5)
    assert len(warnings) == 1


def test_a_warning_points_at_the_users_own_line():
    study = memory_study(horizon=4)
    with pytest.warns(ft.ForktuneWarning) as caught:
        told(study, dict.fromkeys(range(4), 1.0))
    assert {warning.filename for warning in caught} == {__file__}


def test_reports_that_oppose_the_result_are_told():
    def objective(trial):
        trial.report(accuracy := trial.suggest_float("x", 0, 1), 1)
        return 1 - accuracy

    with pytest.warns(ft.ForktuneWarning, match="stops the best trials first"):
        run(memory_study(scheduler=ft.MedianPruner(min_trials=9)), objective, trials=6)


def test_a_trial_that_began_before_a_parameter_existed_takes_its_default():
    def objective(trial, *, edited=False):
        if edited:
            trial.suggest_float("dropout", 0, 1, default=0.0)
        for step in trial.steps():
            trial.report(1.0, step, state=step)

    study = memory_study(horizon=4)
    run(study, objective, budget=2)
    run(study, lambda trial: objective(trial, edited=True), trials=2)
    assert study.trials[0].params == {"dropout": 0.0} != study.trials[1].params


def test_a_reports_cost_is_its_own_or_else_its_seconds():
    study = memory_study(horizon=3)
    run(study, lambda t: [t.report(1.0, s, cost=2.5) for s in t.steps()] and None, trials=1)
    assert study.trials[0].cost == 7.5 != study.trials[0].seconds > 0
    study = memory_study(horizon=3)
    run(study, lambda t: [t.report(1.0, s) for s in t.steps()] and None, trials=1)
    assert study.trials[0].cost == pytest.approx(study.trials[0].seconds)


@pytest.mark.parametrize("cost", [-1, float("nan"), "3"])
def test_a_bad_cost_is_refused(cost):
    study = memory_study()
    with pytest.raises(ft.InvalidArgumentError, match="cost"):
        study.ask().report(1.0, 1, cost=cost)
    assert states(study) == ["running"]
