"""What `trial.attach` and every integration must do. Add a new one to helpers/training.py."""

import csv
import inspect
import signal
import warnings
from collections import defaultdict

import pytest
from training_attached import Flax, Keras

import forktune as ft

from support import memory_study, run, states
from training import INTEGRATIONS, LightGbm, StableBaselines, XgBoost

pytestmark = pytest.mark.filterwarnings("ignore:::lightning", "ignore:.*many workers")
REPORTS = 6
ALL = [*INTEGRATIONS, Flax(), Keras()]


def each_with(option=None):
    chosen = [e for e in ALL if option in (None, *inspect.signature(e.train).parameters)]
    return pytest.mark.parametrize("integration", chosen, ids=lambda each: type(each).__name__)


def study_of(integration, lr=0.3, **settings):
    study = memory_study(horizon=REPORTS * integration.stride, **settings)
    study.enqueue({"lr": lr})
    return study


def objective_of(integration, watch=lambda *_: None, **options):
    def objective(trial):
        lr = trial.suggest_float("lr", 0, 1)
        integration.train(trial, lr, lambda rate: watch(trial.number, rate), **options)

    return objective


def unbroken_and_paused(integration, lr, **options):
    """Return a trial that never stopped, one that was paused at each report, and its warnings."""
    straight, paused = study_of(integration, lr), study_of(integration, lr)
    run(straight, objective := objective_of(integration, **options), trials=1)
    starts = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for reports in range(1, REPORTS + 1):
            budget = reports * integration.stride
            run(
                paused,
                lambda t: starts.append(t.start_step) or objective(t),
                trials=1,
                budget=budget,
            )
    assert (states(paused), starts) == (["complete"], [0, *straight.best.reports][:REPORTS])
    told = [each for each in caught if "A resumed trial differs" in str(each.message)]
    return straight.best, paused.best, told


@each_with()
def test_a_trial_paused_at_every_step_gives_the_curve_of_an_unbroken_one(integration):
    straight, paused, told = unbroken_and_paused(integration, 0.3)
    if isinstance(integration, StableBaselines):  # Its environment cannot be saved.
        assert len(told) == 1
    else:
        assert (paused.reports, told) == (pytest.approx(straight.reports, rel=1e-6), [])


@each_with("patience")
def test_a_trial_paused_at_every_step_stops_early_where_an_unbroken_one_does(integration):
    straight, paused, told = unbroken_and_paused(integration, integration.stalling_rate, patience=2)
    assert (paused.step, told) == (straight.step, [])
    assert 2 < len(straight.reports) < REPORTS


@pytest.mark.parametrize("integration", [StableBaselines(), XgBoost(), LightGbm()])
def test_a_known_difference_of_a_resume_does_not_stop_a_population(integration, population):
    objective = objective_of(integration, **integration.sampling)
    study = population(integration.stride)
    with pytest.warns(ft.ForktuneWarning, match="A resumed trial differs"):
        assert run(study, objective, trials=5).forks == 1
    assert not any("rehearsed" in study.explain(trial.number) for trial in study.trials)


@each_with()
def test_replicates_differ(integration):
    study = study_of(integration, replicates=2)
    run(study, objective_of(integration, length=2, **integration.sampling), trials=1)
    assert len(set(study.best.replicate_values)) == 2


@each_with()
def test_a_drawn_length_and_a_named_metric_are_kept(integration):
    def objective(trial):
        options = {"is_named": True} if integration.other_metric else {}
        objective_of(integration, length=trial.suggest_int("length", 3, 3), **options)(trial)

    run(study := study_of(integration), objective, trials=1)
    assert (best := study.best).step == 3 * integration.stride
    if integration.other_metric:
        assert best.value == best.metrics[best.step][integration.other_metric]


@each_with("width")
def test_a_fork_that_changes_the_shape_freezes_that_parameter_and_fails_no_trial(integration):
    def objective(trial):
        width = trial.suggest_int("width", 2, 8, frozen=False)
        objective_of(integration, width=width, length=2)(trial)

    study = memory_study(horizon=REPORTS * integration.stride)
    study.enqueue({"lr": 0.3, "width": 4})
    run(study, objective, trials=1, budget=integration.stride)
    child = study.fork(0, {"lr": 0.1, "width": 6})
    study.stop(0)
    with pytest.warns(ft.ForktuneWarning, match="width"):
        run(study, objective, trials=1)
    assert states(study) == ["pruned", "pruned"]
    assert "no longer change width." in study.trials[child].reason.replace("'", "")


@each_with()
def test_a_child_trains_at_its_recorded_rate(integration):
    rates, study = defaultdict(list), study_of(integration)
    objective = objective_of(integration, lambda number, rate: rates[number].append(rate))
    run(study, objective, trials=1, budget=3 * integration.stride)
    child = study.fork(0, {"lr": 0.05})
    study.stop(0)
    run(study, objective, trials=1)
    assert study.trials[child].start_step == 3 * integration.stride
    assert rates[0] == pytest.approx([0.3] * len(rates[0]))
    assert rates[child] == pytest.approx([0.05] * len(rates[0]))
    if not isinstance(integration, XgBoost | LightGbm):
        with (study.save("child", child) / "recipe.csv").open() as file:
            applied = [float(row["learning_rate"]) for row in csv.DictReader(file)]
        assert applied == pytest.approx([0.3] * 3 + [0.05] * 3)


@each_with()
def test_the_saved_weights_give_the_reported_score(integration):
    # In one direction or the other, the best report is not the last.
    studies = [
        study_of(integration, score="best", direction=way) for way in ("minimize", "maximize")
    ]
    for study in studies:
        run(study, objective_of(integration), trials=1)
        assert integration.score(study) == pytest.approx(study.best.value, rel=1e-5)
    assert min(each.best.step for each in studies) < study.horizon


@each_with()
def test_sigterm_saves_and_no_step_is_repeated(integration):
    def watch(*_):
        updates.append(None)
        if len(updates) == whole // 2 + 1:
            signal.raise_signal(signal.SIGTERM)

    updates, whole = [], -9
    run(study_of(integration), objective_of(integration, watch), trials=1)
    updates, whole, study = [], len(updates), study_of(integration)
    with pytest.raises(SystemExit, match="143"):
        run(study, objective_of(integration, watch), trials=1)
    assert states(study) == ["waiting"]
    run(study, objective_of(integration, watch), trials=1)
    assert (states(study), len(updates)) == (["complete"], whole)


@each_with()
def test_a_set_up_that_could_not_resume_is_refused_before_it_trains(integration):
    study = memory_study(horizon=REPORTS * integration.stride)
    with pytest.raises(ft.RunFailedError, match="InvalidArgumentError"):
        run(study, integration.unresumable, trials=1)
    assert study.trials[0].reports == {}
