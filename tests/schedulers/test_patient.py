import forktune as ft

from pruning import NAN, Always, complete, stops
from support import memory_study


def test_a_stop_is_held_back_until_the_trial_has_stopped_improving():
    def patient(values, **options):
        study = memory_study(scheduler=ft.Patient(Always(), 2, **options))
        return stops(study, {5 * (index + 1): value for index, value in enumerate(values)})

    assert patient([1.0, 1.0, 1.0]) == [False, False, True]
    assert patient([0.50, 0.49, 0.48], min_delta=0.05) == [False, False, True]
    assert patient([0.5, 0.4, 0.3, 0.2, 0.1], min_delta=0.05) == [False] * 5
    assert patient([0.5, 0.6, 0.4, 0.6, 0.6]) == [False] * 4 + [True]
    assert patient([0.5, NAN, NAN]) == [False, False, True]
    assert patient([NAN, NAN, 9]) == [False] * 3


def test_a_delayed_rung_verdict_applies_later_also_after_reopening():
    study = ft.Study("s", scheduler=ft.Patient(ft.AshaPruner(3), 2))
    complete(study, {3: 0.1})
    trial = study.ask(budget=7)
    trial.report(0.9, 3, state=0)
    assert isinstance(trial.report(0.8, 4, state=0), ft.Pause)
    reopened = ft.load("s")
    resumed = reopened.ask()
    resumed.load_state()
    assert [resumed.report(0.8, step).stops for step in (5, 6)] == [False, True]
    assert "not improved on 0.8 for 2 reports" in reopened.trials[1].reason
    assert "At step 3, 0.9 ranked 2nd of 2" in reopened.trials[1].reason
    reopened.verify()


def test_a_delayed_verdict_lapses_when_the_next_rung_is_passed():
    study = memory_study(scheduler=ft.Patient(ft.AshaPruner(1), 2))
    complete(study, {1: 0.1, 3: 0.1})
    assert not any(stops(study, {1: 0.9, 2: 0.5, 3: 0.05, 4: 0.05, 5: 0.05, 6: 0.05}))


def test_patient_follows_the_inner_objective_and_the_order_of_instances():
    inner = ft.MedianPruner(objective_index=1)
    assert ft.Patient(inner, 1).objective_index == 1
    study = memory_study(unit="instance", scheduler=ft.Patient(Always(), 1))
    assert stops(study, {9: 3.0, 5: 2.0, 1: 1.0, 0: 1.0}) == [False, False, False, True]


def test_patient_forwards_every_hook():
    own = {"on_report", "recipe", "needs_trials", "scripted_capability"}
    own |= {"fan_report_mode", "population_report_mode"}  # These read its capabilities.
    hooks = {name for name in dir(ft.Scheduler) if name[0] != "_"} - own
    assert {name for name in hooks if callable(getattr(ft.Scheduler, name))} <= set(
        vars(ft.Patient)
    )
