import math
import threading
import time
from pathlib import Path

import pytest

import forktune as ft

from support import climb, memory_study, run, snapshot, states


class Mine(ft.Scheduler):
    def on_report(self, study, trial, step, values):
        return ft.Continue()


def test_defaults_and_reopening():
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
    assert [max(trial.reports) for trial in first.trials if trial.state == "complete"][:2] == [2, 4]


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


def test_ask_and_tell(storage):
    study = ft.Study("s", storage=storage)
    asked = [study.ask(trials=3) for _ in range(3)]
    assert study.ask(trials=3) is None
    asked[0].report(5.0, 1)
    study.tell(asked[0])
    study.tell(asked[1].number, 2.0)
    study.tell(asked[2], error=RuntimeError("out of memory"))
    assert [(t.state, t.value) for t in study.trials] == [
        ("complete", 5.0),
        ("complete", 2.0),
        ("failed", None),
    ]
    assert study.trials[2].reason == "RuntimeError: out of memory"


def test_telling_twice_is_harmless_but_a_result_cannot_change():
    study = memory_study()
    trial = study.ask()
    assert study.tell(trial, 1.0) == study.tell(trial, 1.0)
    for second in ({"value": 2.0}, {"error": "late"}):
        with pytest.raises(ValueError, match="already complete with 1"):
            study.tell(trial, **second)
    with pytest.raises(ValueError, match="takes no reports"):
        trial.report(1.0, 1)


def test_a_bad_tell_leaves_the_trial_running():
    study = memory_study()
    trial = study.ask()
    waiting = study.enqueue({})
    for arguments, cause in [
        ((trial, "good"), "a number"),
        ((7, 1.0), "no trial 7"),
        ((waiting, 1.0), "has not started"),
        ((memory_study().ask(), 1.0), "this study's ask"),
    ]:
        with pytest.raises(ft.InvalidArgumentError, match=cause):
            study.tell(*arguments)
    assert states(study) == ["running", "waiting"]


def test_a_callers_loop_gets_new_and_forked_work_alike():
    study = memory_study(horizon=6, scheduler=ft.Pbt(2))
    while trial := study.ask(trials=10):
        lr, w = trial.suggest_float("lr", 0.1, 1.0), trial.load_state(init=float)
        for step in trial.steps():
            if trial.report(w := w + lr, step, state=w).stops:
                break
        study.tell(trial)
    same = memory_study(horizon=6, scheduler=ft.Pbt(2))
    assert run(same, climb, trials=10).forks > 0
    assert [(t.params, t.reports) for t in study.trials] == [
        (t.params, t.reports) for t in same.trials
    ]


def test_ask_is_not_ready_while_a_report_could_still_fork():
    study = memory_study(horizon=4, scheduler=ft.Pbt(2))
    trial = study.ask(trials=1)
    with pytest.raises(ft.NotReady):
        study.ask(trials=1)
    study.tell(trial, 1.0)
    assert study.ask(trials=1) is None


def test_asked_work_expires_only_with_a_lease(storage):
    study = ft.Study("s", storage=storage)
    kept, lapsed = study.ask(), study.ask(lease=0.05)
    x = lapsed.suggest_float("x", 0, 1)
    time.sleep(0.1)
    again = study.ask()
    assert (again.number, again.suggest_float("x", 0, 1)) == (lapsed.number, x)
    with pytest.raises(ft.StaleAttemptError):
        study.tell(lapsed, 2.0)
    assert [study.tell(trial, 1.0).value for trial in (kept, again)] == [1.0, 1.0]


def test_a_run_does_not_wait_for_asked_work_without_a_lease():
    study = memory_study(horizon=4, scheduler=ft.Pbt(2))
    study.ask(trials=3)
    assert run(study, climb, trials=3).stopped_by == "asked"
    assert states(study) == ["running", "complete", "complete"]


def test_threads_can_share_a_study(storage):
    study = ft.Study("s", storage=storage)

    def work():
        while trial := study.ask(trials=100):
            study.tell(trial, trial.suggest_float("x", 0, 1))

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [trial.value == trial.params["x"] for trial in study.trials] == [True] * 100


def test_enqueued_trials_go_first_count_and_take_their_spaces_types():
    def objective(trial):
        trial.suggest_float("lr", 0, 2)
        trial.suggest_int("n", 1, 64)
        return trial.suggest_float("grid", 0, 1, step=0.1)

    study = memory_study()
    assert study.enqueue({"lr": 1, "n": 32.0, "grid": 0.1 + 0.2}) == 0
    for _ in range(2):
        study.enqueue({"n": 2})
    run(study, objective, trials=2)
    assert states(study) == ["complete", "complete", "waiting"]
    assert repr(study.trials[0].params) == "{'lr': 1.0, 'n': 32, 'grid': 0.3}"
    run(study, objective, trials=4)
    assert [len(trial.params) for trial in study.trials] == [3] * 4


@pytest.mark.parametrize(
    ("value", "suggest"),
    [
        (5, lambda t: t.suggest_float("x", 0, 1)),
        (2.5, lambda t: t.suggest_int("x", 0, 9)),
        (3, lambda t: t.suggest_int("x", 0, 8, step=2)),
        ("0.5", lambda t: t.suggest_float("x", 0, 1)),
        ("gelu", lambda t: t.suggest_categorical("x", ["relu"])),
        (1, lambda t: t.suggest_bool("x")),
    ],
)
def test_an_enqueued_value_outside_its_space_is_never_used(value, suggest):
    study = memory_study()
    study.enqueue({"x": value})
    with pytest.raises(ft.InvalidArgumentError, match="enqueued value of parameter 'x'"):
        suggest(study.ask())


def test_a_misspelt_enqueued_name_is_pointed_out():
    study = memory_study(horizon=1)
    study.enqueue({"rl": 0.5})
    with pytest.warns(ft.ForktuneWarning, match="'rl'"):
        run(study, climb, trials=1)


def test_a_resumed_trial_keeps_its_values_when_the_space_changes():
    study = memory_study()
    first = study.ask(budget=1)
    values = first.suggest_float("x", 0, 1), first.suggest_categorical("c", ["a"])
    first.report(1.0, 1)
    again = study.ask()
    assert (again.suggest_float("x", 5, 6), again.suggest_categorical("c", ["b"])) == values
    assert 5 <= study.ask().suggest_float("x", 5, 6) <= 6


def test_best_prefers_complete_trials_then_the_furthest():
    study = memory_study()
    with pytest.raises(ft.NoResultError, match="no result yet"):
        _ = study.best
    trials = [study.ask() for _ in range(6)]
    reports = [(0.1, 1), (0.9, 5), (0.7, 5), (math.nan, 9)]
    for trial, (value, step) in zip(trials, reports, strict=False):
        trial.report(value, step)
    assert (study.best.number, study.best.value) == (2, 0.7)
    study.tell(trials[5], 3.0)
    study.tell(trials[4], 3.0)
    assert study.best.number == 4


def test_several_objectives_have_a_front_and_no_best():
    study = memory_study(direction=["minimize", "maximize"])
    for values in [(3, 3), (1, 1), (2, 3), (2, 0)]:
        study.tell(study.ask(), values)
    assert [trial.values for trial in study.pareto_front] == [(1, 1), (2, 3)]
    with pytest.raises(ft.NoResultError, match="pareto_front"):
        _ = study.best
