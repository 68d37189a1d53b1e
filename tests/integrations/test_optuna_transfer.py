import math

import optuna
import pytest

import forktune as ft
from forktune.integrations.optuna import Sampler, export_study, import_study, wrap

from support import climb, memory_study, run, states

URL = "sqlite:///optuna.db"


def varied(trial):
    rate = trial.suggest_float("rate", 1e-3, 1, log=True)
    trial.suggest_float("grid", 0, 1.1, step=0.25)
    if trial.suggest_bool("deep"):
        trial.suggest_int("depth", 2, 9, step=2)
    trial.suggest_categorical("kind", [None, 2.5, "text", f"late {trial.number // 6}"])
    trial.set_attr("notes", {"list": [1, "two"]})
    for step in trial.steps():
        value = {1: math.nan, 2: math.inf}.get(trial.number, rate / step)
        trial.report(value, step, metrics={"half": rate / 2})
        if trial.number == 0 and step == 2:
            raise RuntimeError("boom")


def facts(study):
    # As text, which takes NaN for itself and tells 1 from True.
    return [
        repr((t.number, t.state, sorted(t.params.items()), t.values, t.reports, t.metrics, t.attrs))
        for t in study.trials
    ]


def there_and_back(study):
    export_study(study, URL)
    return import_study(optuna.load_study(study_name=None, storage=URL), storage="back.db")


def test_a_round_trip_keeps_everything():
    settings = {"scheduler": ft.AshaPruner(), "sampler": ft.RandomSampler()}
    study = memory_study(unit="epoch", horizon=9, **settings)
    run(study, varied, trials=12)
    study.enqueue({"rate": 1e-3, "unused": 1})
    spent = sum(len(trial.reports) for trial in study.trials)
    with pytest.warns(ft.ForktuneWarning, match="never asked"):
        run(study, varied, trials=13)
    study.enqueue({"rate": 1e-3})
    run(study, varied, budget=spent + 9 + 2)
    study.enqueue({"rate": 0.5})
    assert set(states(study)) == {"complete", "pruned", "failed", "waiting"}
    assert study.trials[13].state == "waiting"
    assert study.trials[13].reports

    back = there_and_back(study)
    assert facts(back) == facts(study)
    assert (back.unit, back.horizon, back.best.number) == ("epoch", 9, study.best.number)
    assert back.trials[0].reason == study.trials[0].reason
    run(back, varied, trials=16)
    assert states(back)[13:] == ["complete"] * 3


@pytest.mark.parametrize(
    ("settings", "steps", "value"),
    [
        ({"direction": ["minimize", "maximize"]}, [1, 2], lambda x: (x, -x)),
        ({"unit": "instance"}, [3, 0, 7], float),
        ({"direction": "maximize"}, [0, 10], float),
        ({"replicates": 2}, [1, 2], float),
    ],
)
def test_other_kinds_of_study_make_the_trip(settings, steps, value):
    def objective(trial):
        for step in steps:
            trial.report(value(trial.suggest_float("x", 0, 1) + step), step)

    run(study := memory_study(**settings), objective, trials=3)
    back = there_and_back(study)
    assert (facts(back), back.directions) == (facts(study), study.directions)


def test_optunas_tools_read_an_export(population):
    run(study := population(2), climb, trials=5)
    copy = export_study(study)
    assert (copy.best_params, copy.best_value) == (study.best.params, study.best.value)
    assert list(copy.trials[5].intermediate_values) == [2, 3]
    assert copy.trials[5].system_attrs["forktune"]["parent"] == study.trials[5].parent
    assert optuna.importance.get_param_importances(copy) == {"lr": 1.0}


def test_a_paused_trial_comes_back_pruned():
    run(study := memory_study(horizon=9, scheduler=ft.PromotionAsha()), climb, trials=4)
    assert "paused" in states(study)
    expected = [fact.replace("PAUSED: 'paused'", "PRUNED: 'pruned'") for fact in facts(study)]
    assert facts(there_and_back(study)) == expected


def test_a_value_that_its_range_has_left_is_exported():
    def moved(trial):
        trial.suggest_float("lr", 5, 6, step=0.5)
        return 0

    run(study := memory_study(horizon=9), climb, budget=2)
    run(study, moved, trials=1)
    assert export_study(study).best_params == study.best.params


def test_an_export_overwrites_nothing():
    run(study := memory_study(horizon=1), climb, trials=2)
    export_study(study, URL)
    with pytest.raises(ValueError, match="already has a study named 'test'"):
        export_study(study, URL)
    assert len(export_study(study, URL, name="again").trials) == 2


def optuna_objective(trial):
    x = trial.suggest_float("x", -5, 5)
    width = sum(trial.suggest_categorical("layers", [(1,), (1, 2)]))
    for epoch in range(4):
        trial.report(-(x**2) - width / (epoch + 1), epoch)
        if trial.should_prune():
            raise optuna.TrialPruned
    return -(x**2)


@pytest.fixture
def source():
    sampler = optuna.samplers.RandomSampler(0)
    made = optuna.create_study(study_name="old", storage=URL, direction="maximize", sampler=sampler)
    made.optimize(optuna_objective, n_trials=12)
    made.ask().suggest_float("x", 4, 4)  # Its process was killed.
    made.enqueue_trial({"x": 0.0, "layers": (1, 2)})
    return made


@pytest.mark.filterwarnings("ignore:Choices for a categorical")
@pytest.mark.parametrize("sampler", [ft.RandomSampler(), Sampler(optuna.samplers.TPESampler())])
def test_an_imported_study_continues(source, sampler, storage):
    settings = {"horizon": 4, "scheduler": ft.MedianPruner(), "sampler": sampler}
    study = import_study(source, storage=storage, **settings)
    assert states(study) == [t.state.name.lower() for t in source.trials[:12]] + ["waiting"] * 2
    assert (study.best.number, study.best.value) == (source.best_trial.number, source.best_value)
    assert study.best.reports[1] == source.best_trial.intermediate_values[0]

    run(study, wrap(optuna_objective), trials=16)
    killed, queued, *new = study.trials[12:]
    # It is judged against the imported trials.
    assert (killed.params["x"], killed.state, list(killed.reports)) == (4, "pruned", [1])
    assert (queued.params, queued.reports[1], len(new)) == ({"x": 0, "layers": "[1, 2]"}, -3, 2)
    assert study.verify()
    assert "pruned in Optuna" in study.explain(states(study).index("pruned"))


@pytest.mark.filterwarnings("ignore:Choices for a categorical")
def test_a_script_that_imports_can_run_again(source):
    run(study := import_study(source), wrap(optuna_objective), trials=15)
    assert facts(import_study(source)) == facts(study)
    source.enqueue_trial({"x": 1.0})
    with pytest.warns(ft.ForktuneWarning, match="has gone on"):
        assert len(import_study(source).trials) == 15

    ft.Study("taken", direction="maximize").enqueue({"x": 1})
    with pytest.raises(ValueError, match="trials of its own"):
        import_study(source, "taken")
    assert len(ft.load("taken").trials) == 1


def test_the_exports_best_is_neither_discarded_nor_infeasible():
    def objective(trial):
        trial.set_constraint("size", 0.5 - (x := trial.suggest_float("x", 0, 1)))
        return x

    study = memory_study()
    for x in (0.1, 0.6, 0.7):
        study.enqueue({"x": x})
    run(study, objective, trials=3)
    study.discard(1)
    assert export_study(study).best_value == there_and_back(study).best.value == 0.7


def test_added_trials_are_exported_with_their_parameters():
    study = memory_study()
    run(study, lambda trial: trial.suggest_float("x", 0, 1), trials=1)
    added = [{"x": 2, "act": "relu", "depth": 3}, {"x": 0.5, "act": None, "depth": 8}]
    for params in added:
        study.add_trial(params, 1.0)
    assert [trial.params for trial in export_study(study, URL).trials[1:]] == added
