"""`Auto(fork=True)`, on noisy descent: a high rate learns fast, and a low one ends best."""

import random

import pytest

import forktune as ft

from support import checkpoint_folders, children, random_study, run, succeeded, wait_until

HORIZON = 32


def descend(trial, *, obeys=True, **default):
    lr = trial.suggest_float("a", 1e-3, 0.9, log=True, **default)
    loss, first = trial.load_state(init=lambda: (1.0, lr))
    rate = lr if obeys else first
    for step in trial.steps():
        loss += rate * (0.3 * rate - loss)
        trial.report(loss, step, state=(loss, first), cost=2)


def searched(objective=descend, scheduler=None, limits=None, name="s", **settings):
    study = random_study(
        name, horizon=HORIZON, scheduler=scheduler or ft.Auto(fork=True), **settings
    )
    run(study, objective, **(limits or {"budget": 10 * HORIZON * settings.get("replicates", 1)}))
    return study


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"limits": {"max_cost": 20 * HORIZON}},
        {"replicates": 2},
        {"score": "last"},
    ],
    ids=str,
)
def test_it_finds_a_decay_that_beats_the_search_without_forks(options):
    study = searched(**options)
    assert study.best.value < searched(scheduler=ft.Auto(), name="fixed", **options).best.value
    rates = [params["a"] for _, params in study.schedule()]
    assert rates[-1] < rates[0] / 2
    assert study.load_state()[0] == study.best.value
    assert study.replay(descend, progress=False).value == pytest.approx(study.best.value)
    assert "ramp" in study.explain(study.lineage()[1].number)
    assert study.verify() > 0


@pytest.mark.slow
def test_with_twenty_runs_it_usually_beats_every_fixed_value():
    best_fixed = min(
        0.3 * rate + (1 - 0.3 * rate) * (1 - rate) ** HORIZON
        for rate in (step / 1000 for step in range(1, 900))
    )
    studies = [
        ft.Study("s", storage=":memory:", horizon=HORIZON, scheduler=ft.Auto(fork=True), seed=seed)
        for seed in range(7)
    ]
    for study in studies:
        run(study, descend, budget=20 * HORIZON)
    assert sum(study.best.value < best_fixed for study in studies) >= 4


@pytest.mark.slow
def test_four_workers_fork_and_finish():
    study = searched(limits={"budget": 24 * HORIZON, "workers": 4})
    assert children(study)
    assert study.best.step == HORIZON
    assert study.verify() > 0


def test_plain_auto_lets_slow_starters_through_when_fast_ones_level_off():
    # The best rates are far behind on every low rung. With fixed shares the mean is 0.12.
    studies = [
        ft.Study("s", storage=":memory:", horizon=HORIZON, scheduler=ft.Auto(), seed=seed)
        for seed in range(4)
    ]
    for study in studies:
        run(study, descend, budget=20 * HORIZON)
    assert sum(study.best.value for study in studies) / len(studies) < 0.08


@pytest.mark.parametrize("given", ["default", "enqueued"])
def test_it_does_not_learn_its_ramp_from_poor_values_that_the_user_gave(given):
    study = ft.Study("s", storage=":memory:", horizon=HORIZON, scheduler=ft.Auto(fork=True), seed=0)
    if given == "enqueued":
        study.enqueue({"a": 0.002})
    default = {"default": 0.002} if given == "default" else {}
    run(study, lambda trial: descend(trial, **default), budget=10 * HORIZON)
    assert study.trials[0].state == "complete"
    assert 0 not in {child.parent for child in children(study)}
    assert study.best.parent is not None


def test_it_forks_the_defaults_if_the_search_finds_nothing_better():
    study = searched(lambda trial: descend(trial, default=0.15), limits={"budget": 3 * HORIZON})
    assert study.lineage()[0].number == 0
    assert study.best.value < study.trials[0].value


def test_a_trial_that_is_already_better_than_the_ramps_result_is_probed_afresh():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        root, first = trial.load_state(init=lambda: (trial.number, x))
        # Raising x helps the poor trials that start first, and harms the good ones after them.
        loss = 2 - (x - first) + first / 10 if root < 25 else 1 + (x - first) - first / 10
        for step in trial.steps():
            trial.report(loss + 0.1 / step, step, state=(root, first))

    study = ft.Study("s", storage=":memory:", horizon=HORIZON, scheduler=ft.Auto(fork=True), seed=0)
    run(study, objective, budget=10 * HORIZON)
    values = [params["x"] for _, params in study.schedule()]
    assert values[-1] < values[0]
    assert study.verify() > 0


def test_it_needs_a_limit_to_plan_by():
    with pytest.raises(ft.InvalidArgumentError, match="budget="):
        searched(limits={"trials": 5})


@pytest.mark.parametrize("most", [0, 3])
def test_it_keeps_within_max_forks(most):
    study = searched(limits={"budget": 10 * HORIZON, "max_forks": most}, score="last")
    assert len(children(study)) <= most
    assert study.best.state == "complete"


def with_an_integer(**frozen):
    def objective(trial):
        rate = trial.suggest_int("percent", 1, 90, **frozen) / 100
        loss = trial.load_state(init=lambda: 1.0)
        for step in trial.steps():
            loss += rate * (0.3 * rate - loss)
            trial.report(loss, step, state=loss)

    return objective


def test_an_integer_is_forked_only_if_it_says_so():
    limits = {"budget": 5 * HORIZON}
    with pytest.warns(ft.ForktuneWarning, match="no parameter to change.*frozen=False"):
        assert not children(searched(with_an_integer(), limits=limits))
    study = searched(with_an_integer(frozen=False), limits=limits, name="asked")
    assert len({params["percent"] for _, params in study.schedule()}) > 1
    assert study.verify() > 0


def test_plain_auto_never_forks():
    assert children(searched(scheduler=ft.Auto())) == []


def test_it_warns_of_a_parameter_that_is_ignored_after_loading():
    with pytest.warns(ft.ForktuneWarning, match="the objective ignores '[ab]' after loading"):
        searched(lambda trial: descend(trial, obeys=False))


@pytest.mark.slow
def test_it_seldom_takes_luck_for_gain():
    def noise_alone(trial):
        x = trial.suggest_float("x", 0, 1)
        for step in trial.steps():
            trial.record_checkpoint(f"{trial.number}@{step}")
            trial.report(1 / step + random.Random(x + step).gauss(0, 0.01), step)

    studies = [searched(noise_alone, storage=":memory:", seed=seed) for seed in range(30)]
    adopted = [any("ramp that paid" in (t.reason or "") for t in s.trials) for s in studies]
    assert all(map(children, studies))
    assert sum(adopted) <= 4


def noisy(level):
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        for step in trial.steps():
            trial.record_checkpoint(f"{trial.number}@{step}")
            trial.report(level(x, step) + random.Random(x + step).gauss(0, 0.2), step)

    return objective


def test_it_spends_nothing_where_noise_would_hide_a_probe():
    objective = noisy(lambda x, step: 1 / step)
    forking = searched(objective, storage=":memory:")
    plain = searched(objective, ft.Auto(), storage=":memory:")
    assert children(forking) == []
    assert [t.reports for t in forking.trials] == [t.reports for t in plain.trials]


def test_a_noisy_run_is_ramped_towards_slower_learning_without_probes():
    # A high x learns fast, and costs once the run is past its middle.
    objective = noisy(lambda x, step: 2 * (1 - x) ** (1 + step / 4) + 2 * x * (step > HORIZON / 2))
    study = searched(objective, storage=":memory:")
    first = children(study)[0]
    assert "too noisy to probe" in study.explain(first.number)
    assert first.params["x"] < study.trials[first.parent].params["x"]
    assert not any("probe is done" in (child.reason or "") for child in children(study))
    assert study.verify() > 0


@pytest.mark.slow
def test_its_checkpoints_do_not_grow_with_the_budget():
    most = []

    def objective(trial):
        most.append(len(checkpoint_folders()))
        descend(trial)

    searched(objective, limits={"budget": 40 * HORIZON})
    assert len(most) > 150
    assert max(most) <= 60


def test_with_several_objectives_it_still_verifies():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        for step in trial.steps():
            trial.report([x + 1 / step, (1 - x) ** 2], step, state=step)

    study = searched(objective, direction=["minimize", "minimize"])
    assert len(study.pareto_front) > 1
    assert study.verify() > 0


SCRIPT = """
    import time
    import forktune as ft

    def descend(trial):
        rate, loss = trial.suggest_float("a", 1e-3, 0.9, log=True), trial.load_state(lambda: 1.0)
        for step in trial.steps():
            time.sleep(0.005)
            loss += rate * (0.3 * rate - loss)
            trial.report(loss, step, state=loss)

    study = ft.Study("s", horizon=32, scheduler=ft.Auto(fork=True))
    study.run(descend, budget=480, workers=2, progress=False)
"""


def test_it_survives_a_kill_among_its_forks(launch):
    study = ft.Study("s", horizon=HORIZON, scheduler=ft.Auto(fork=True))
    process = launch(SCRIPT)
    wait_until(lambda: len(children(study)) > 2)
    process.kill()
    process.wait()
    succeeded(launch(SCRIPT))
    assert len(study.schedule()) > 1
    assert study.replay(descend, progress=False).value == pytest.approx(study.best.value)
    assert study.verify() > 0
