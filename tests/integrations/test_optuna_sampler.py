import statistics

import optuna
import pytest
from optuna import samplers

import forktune as ft
from forktune.integrations.optuna import Sampler
from forktune.testing import SAMPLER_CHECKS

from support import children, climb, memory_study, run, states

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")

MAKERS = {
    "tpe": lambda: samplers.TPESampler(seed=1),
    "random": samplers.RandomSampler,
    "nsga": lambda: samplers.NSGAIISampler(population_size=4),
    "qmc": lambda: samplers.QMCSampler(warn_independent_sampling=False),
}


def bowl(trial):
    return (trial.suggest_float("x", -10, 10) - 3) ** 2


@pytest.mark.parametrize("check", ["determinism", "reopening", "awkward_history"])
@pytest.mark.parametrize("name", MAKERS)
def test_it_conforms(name, check):
    SAMPLER_CHECKS[check](lambda: Sampler(MAKERS[name]()))


@pytest.mark.parametrize(("direction", "sign"), [("minimize", 1), ("maximize", -1)])
def test_it_learns_from_the_study(direction, sign):
    study = memory_study(direction=direction, sampler=Sampler(samplers.TPESampler()))
    run(study, lambda trial: sign * bowl(trial), trials=50)
    # Random search is 5 away.
    assert statistics.median(abs(t.params["x"] - 3) for t in study.trials[30:]) < 2


def test_its_own_seed_counts():
    def first(seed):
        run(study := memory_study(sampler=Sampler(samplers.TPESampler(seed=seed))), bowl, trials=1)
        return study.best.params

    assert first(1) == first(1) != first(2)


def test_it_serves_every_space():
    def objective(trial):
        trial.suggest_float("grid", -1, 1.1, step=0.25)
        trial.suggest_int("tens", 0, 95, step=10)
        trial.suggest_categorical("mixed", [None, 2.5, "text"])
        return trial.suggest_int("doubling", 1, 64, log=True) + trial.suggest_bool("flag")

    run(study := memory_study(sampler=Sampler(samplers.TPESampler())), objective, trials=15)
    assert states(study) == ["complete"] * 15


@pytest.mark.parametrize(
    "make",
    [lambda: samplers.GridSampler({"a": [0, 1, 2], "b": [0, 1]}), samplers.BruteForceSampler],
)
def test_a_grid_is_tried_once_across_a_reopening(make):
    def objective(trial):
        return 2 * trial.suggest_int("a", 0, 2) + trial.suggest_int("b", 0, 1)

    run(ft.Study("grid", sampler=Sampler(make())), objective, trials=2)
    run(study := ft.Study("grid", sampler=Sampler(make())), objective, trials=20)
    assert sorted(trial.value for trial in study.trials) == [0, 1, 2, 3, 4, 5]


def test_it_sees_paused_trials_as_pruned_until_they_resume():
    class Watching(samplers.RandomSampler):
        def sample_independent(self, study, *arguments):
            self.seen = [(t.state.name, t.last_step, t.params) for t in study.trials[:-1]]
            return super().sample_independent(study, *arguments)

    study = memory_study(horizon=9, scheduler=ft.PromotionAsha(), sampler=Sampler(w := Watching()))
    run(study, climb, trials=12)
    assert {"paused", "complete"} == set(states(study))
    names = {"paused": "PRUNED", "complete": "COMPLETE"}
    expected = [(names[t.state], max(t.reports), t.params) for t in study.trials]
    study.ask(trials=13).suggest_float("lr", 0.1, 1.0)
    assert w.seen == expected


def test_it_serves_a_synchronous_population():
    scheduler = ft.Pbt(2, sync=True)
    study = memory_study(horizon=6, scheduler=scheduler, sampler=Sampler(samplers.TPESampler()))
    run(study, climb, trials=12)
    assert children(study)
    assert len({t.params["lr"] for t in study.trials if t.parent is None}) == 12


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_constraints_read_the_attributes():
    def objective(trial):
        trial.set_attr("excess", trial.suggest_float("x", -10, 10) + 5)
        return bowl(trial)

    tpe = samplers.TPESampler(constraints_func=lambda trial: [trial.user_attrs["excess"]])
    run(study := memory_study(sampler=Sampler(tpe)), objective, trials=50)
    assert statistics.median(t.params["x"] for t in study.trials[30:]) < -3


def test_a_reopened_study_asks_for_it_again():
    run(ft.Study("borrowed", sampler=Sampler(samplers.TPESampler())), bowl, trials=1)
    assert ft.load().best.number == 0
    with pytest.raises(ft.SchedulerError, match=r"optuna\.Sampler.*pass it again"):
        run(ft.load(), bowl, trials=2)


def test_a_class_is_refused():
    with pytest.raises(ValueError, match="an instance"):
        Sampler(optuna.samplers.TPESampler)


def test_it_says_that_it_cannot_learn_from_added_trials():
    study = memory_study(sampler=Sampler(samplers.TPESampler()))
    study.add_trial({"x": 0.5}, 1.0)
    with pytest.warns(ft.ForktuneWarning, match="does not learn from added trials"):
        run(study, bowl, trials=2)
