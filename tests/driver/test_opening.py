from pathlib import Path

import pytest

import forktune as ft

from support import climb, run, snapshot, states


class Mine(ft.Scheduler):
    def on_report(self, study, trial, step, values):
        return ft.Continue()


def test_a_new_study_has_the_defaults_and_a_reopened_one_keeps_its_settings():
    study = ft.Study("s")
    assert (study.directions, study.unit, study.horizon) == (("minimize",), "step", None)
    assert Path("forktune.db").exists()

    pbt = ft.Pbt(2, restart=ft.Fresh(), frozen=["x"], perturb=ft.Perturb(noise=0.1), sync=True)
    ft.Study("p", direction="maximize", unit="epoch", horizon=4, seed=5, scheduler=pbt)
    reopened = ft.Study("p")
    assert (reopened.directions, reopened.unit, reopened.horizon) == (("maximize",), "epoch", 4)
    assert run(reopened, climb, trials=5).forks == 1
    assert reopened.trials[5].start_step == 0


@pytest.mark.parametrize(
    ("change", "both"),
    [
        ({"direction": "maximize"}, "'minimize'.*'maximize'"),
        ({"unit": "epoch"}, "'step'.*'epoch'"),
        ({"seed": 3}, "seed=0.*seed=3"),
        ({"checkpoints": "elsewhere"}, "None.*'elsewhere'"),
    ],
)
def test_other_changes_are_errors_that_show_both_values(change, both):
    ft.Study("s").close()
    with pytest.raises(ft.InvalidArgumentError, match=both):
        ft.Study("s", horizon=9, **change)
    assert ft.load("s").horizon is None


def test_a_new_scheduler_or_horizon_applies_from_then_on_for_every_driver():
    first = ft.Study("s", horizon=2, direction="maximize")
    run(first, climb, trials=1)
    ft.Study("s", horizon=4, scheduler=ft.Pbt(1, bottom_fraction=0.5, top_fraction=0.5))
    assert run(first, climb, trials=6).forks > 0
    assert {max(trial.reports) for trial in first.trials if trial.state == "complete"} == {4}


def test_a_users_scheduler_is_needed_to_run_but_not_to_read():
    run(ft.Study("s", horizon=2, scheduler=Mine()), climb, trials=1)
    for study in (ft.load("s"), ft.Study("s")):
        assert study.best.number == 0
        with pytest.raises(ft.ForktuneError, match=r"Mine.*pass it again"):
            run(study, climb, trials=2)
    run(ft.Study("s", scheduler=Mine()), climb, trials=2)
    assert states(study) == ["complete"] * 2


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"horizon": 0}, "horizon must be at least 1"),
        ({"direction": "max"}, "'minimize' or 'maximize'"),
        ({"direction": []}, "direction"),
        ({"unit": ""}, "unit"),
        ({"seed": 0.5}, "seed"),
        ({"replicates": 0}, "replicates"),
        ({"aggregate": "max"}, "'iqm' or 'worst'"),
        ({"scheduler": "pbt"}, "forktune.Scheduler"),
        ({"scheduler": ft.NopScheduler}, r"write NopScheduler\(...\)"),
        ({"sampler": ft.NopScheduler()}, "forktune.Sampler"),
        ({"scheduler": ft.Pbt(1, objective_index=2)}, "objective_index"),
        ({"storage": ""}, "a path"),
        ({"storage": "sqlite:///x.db"}, "local path"),
        ({"checkpoints": __file__}, "a folder that you can write to"),
    ],
)
def test_bad_settings_create_nothing(settings, cause):
    with pytest.raises(ft.InvalidArgumentError, match=cause):
        ft.Study("s", **settings)
    assert snapshot() == {}


def test_load_never_creates():
    with pytest.raises(ft.StorageError, match="no database at"):
        ft.load("s", "missing.db")
    assert snapshot() == {}
    ft.Study("kept").close()
    before = snapshot()
    with pytest.raises(ft.StorageError, match=r"no study named 'other'.*'kept'"):
        ft.load("other", "forktune.db")
    assert snapshot() == before


def test_any_text_can_name_a_study_and_its_file():
    name = "../a b'; DROP TABLE forktune_events; --é\n"
    run(ft.Study(name, storage="odd ?#%41.db", horizon=2), climb, trials=1)
    assert ft.load(name, Path("odd ?#%41.db")).load_state() > 0
    assert {path.parts[0].partition(".db")[0] for path in snapshot()} == {"odd ?#%41"}
