"""`Study(cooldown=)`: the factor, and branches that end exactly as separate runs would."""

import pytest

import forktune as ft

from support import run

LENGTHS = [{"horizon": horizon} for horizon in (10, 20, 40)]
trained = []


def descend(trial, every=1):
    lr = trial.suggest_float("lr", 0.001, 0.1, log=True)
    loss, done = trial.load_state(init=lambda: (1.0, 0))
    for step in trial.steps(every=every):
        for update in range(done, step):
            rate = lr * trial.lr_factor(update)
            loss += rate * (rate * (3 + trial.replicate) - loss)
        trained.append(step - done)
        done = step
        trial.report(loss, step, state=(loss, done))


def alone(horizon, lr=0.05, **settings):
    study = ft.Study("alone", storage=":memory:", horizon=horizon, cooldown=0.2, **settings)
    study.enqueue({"lr": lr})
    return run(study, descend, trials=1).best.value


def three_lengths(order=LENGTHS, **settings):
    study = ft.Study("s", sizes=LENGTHS, target={"horizon": 400}, cooldown=0.2, **settings)
    for size in order:
        study.enqueue({"lr": 0.05}, size=size)
    trained.clear()
    return study


def test_the_factor_falls_linearly_over_the_last_share():
    trial = ft.Study("s", horizon=15, cooldown=0.2).ask()
    assert [trial.lr_factor(step) for step in (0, 12, 13.5, 15, 99)] == [1, 1, 0.5, 0, 0]
    assert ft.Study("plain", horizon=15).ask().lr_factor(14) == 1


@pytest.mark.parametrize("order", [LENGTHS, LENGTHS[::-1]])
def test_three_lengths_share_one_trunk(order):
    study = three_lengths(order)
    run(study, descend, trials=3)
    assert sum(trained) == 46 + 1  # The rehearsal trains one step again.
    assert [trial.value for trial in study.trials] == [alone(size["horizon"]) for size in order]
    assert "had not begun to cool" in study.explain(2)
    assert study.verify() > 0


def test_the_trunk_ends_at_the_last_report_before_the_cooldown():
    study = three_lengths()
    run(study, lambda trial: descend(trial, every=3), trials=3)
    assert [trial.start_step for trial in study.trials] == [0, 6, 15]
    assert study.best.value == alone(40)


def test_each_replicate_branches_from_its_own_trunk():
    study = three_lengths(replicates=2)
    run(study, descend, trials=3)
    assert sum(trained) == 2 * 46 + 1
    assert study.best.value == alone(40, replicates=2)


@pytest.mark.slow
def test_workers_wait_for_a_trunk_rather_than_train_it_again():
    study = three_lengths()
    run(study, descend, trials=3, workers=3)
    assert sum(len(trial.reports) for trial in study.trials) == 46
    assert study.best.value == alone(40)


def test_a_loop_that_saves_nothing_trains_each_length_whole():
    def forgetful(trial):
        trial.suggest_float("lr", 0.001, 0.1)
        for step in trial.steps():
            trial.report(1 / step, step)

    study = three_lengths()
    run(study, forgetful, trials=3)
    assert [len(trial.reports) for trial in study.trials] == [10, 20, 40]


def test_a_loop_that_resumes_unfaithfully_gets_its_branches_trained_anew():
    def amnesiac(trial):
        lr, loss = trial.suggest_float("lr", 0.001, 0.1), 1.0
        for step in trial.steps():
            loss *= 1 - lr * trial.lr_factor(step - 1)
            trial.report(loss, step, state=loss)

    study = three_lengths()
    with pytest.warns(ft.ForktuneWarning, match="never loaded"):
        run(study, amnesiac, trials=3)
    assert (study.best.size, len(study.best.reports)) == (LENGTHS[-1], 40)


def test_the_search_branches_by_itself():
    study = ft.Study("s", sizes=LENGTHS, target={"horizon": 400}, cooldown=0.2)
    run(study, descend, trials=24)
    branches = [trial for trial in study.trials if trial.parent is not None]
    assert branches
    for trial in branches:
        assert trial.value == alone(trial.size["horizon"], trial.params["lr"])


@pytest.mark.parametrize("scheduler", [None, ft.Auto()])
def test_raising_the_horizon_forks_from_before_the_cooldown(scheduler):
    study = ft.Study("s", horizon=10, cooldown=0.2, scheduler=scheduler)
    study.enqueue({"lr": 0.05})
    trained.clear()
    for horizon in (10, 20, 40):
        run(study := ft.Study("s", horizon=horizon), descend, trials=1)
    assert sum(trained) <= 47
    assert [trial.value for trial in study.trials] == [alone(10), alone(20), alone(40)]
    assert study.best.number == 2
    assert study.replay(descend).value == study.best.value
    study.verify()


def test_a_trial_that_was_cooling_when_the_horizon_rose_ends_where_it_meant_to():
    study = ft.Study("s", horizon=10, cooldown=0.2)
    study.enqueue({"lr": 0.05})
    run(study, descend, budget=9)
    run(study := ft.Study("s", horizon=20), descend, trials=1)
    assert study.best.value == alone(10)
    study.resume(0)
    assert run(study, descend, trials=1).best.value == alone(20)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"horizon": 9, "cooldown": 1.5}, "a share of the horizon"), ({"cooldown": 0.2}, "horizon=")],
)
def test_a_bad_cooldown_is_refused(settings, message):
    with pytest.raises(ft.InvalidArgumentError, match=message):
        ft.Study("s", **settings)
