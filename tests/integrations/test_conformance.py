"""What every training integration must do. Add a new one to helpers/training.py."""

import signal
import warnings
from collections import defaultdict

import pytest

import forktune as ft

from support import memory_study, run, states
from training import INTEGRATIONS, StableBaselines

pytestmark = pytest.mark.filterwarnings("ignore:::lightning", "ignore:.*many workers")
REPORTS = 6


@pytest.fixture(params=INTEGRATIONS, ids=lambda each: type(each).__name__)
def integration(request):
    return request.param


def study_of(integration, lr=0.3, **settings):
    study = memory_study(horizon=REPORTS * integration.stride, **settings)
    study.enqueue({"lr": lr})
    return study


def objective_of(integration, watch=lambda *_: None):
    def objective(trial):
        lr = trial.suggest_float("lr", 1e-3, 1)
        integration.train(trial, lr, lambda rate: watch(trial.number, rate))

    return objective


def test_a_resumed_trial_equals_one_that_never_stopped_or_a_warning_says_how_not(integration):
    straight, resumed = study_of(integration), study_of(integration)
    run(straight, objective_of(integration), trials=1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for reports in (1, 3, 5, REPORTS):
            run(resumed, objective_of(integration), trials=1, budget=reports * integration.stride)
    told = [each for each in caught if "A resumed trial differs" in str(each.message)]
    assert (states(resumed), resumed.explain().count("Resumed")) == (["complete"], 3)
    if isinstance(integration, StableBaselines):
        assert len(told) == 1
    else:
        assert (resumed.best.reports, told) == (pytest.approx(straight.best.reports, rel=1e-6), [])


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


@pytest.mark.parametrize("score", ["last", "best"])
def test_the_saved_weights_give_the_reported_score(integration, score):
    # In one direction or the other, the best report is not the last.
    studies = [
        study_of(integration, score=score, direction=way) for way in ("minimize", "maximize")
    ]
    for study in studies:
        run(study, objective_of(integration), trials=1)
    study = min(studies, key=lambda each: each.best.step)
    assert (study.best.step < study.horizon) == (score == "best")
    assert integration.score(study) == pytest.approx(study.best.value, rel=1e-5)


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


def test_a_set_up_that_could_not_resume_is_refused_before_it_trains(integration):
    study = memory_study(horizon=REPORTS * integration.stride)
    with pytest.raises(ft.RunFailedError, match="InvalidArgumentError"):
        run(study, integration.unresumable, trials=1)
    assert study.trials[0].reports == {}
