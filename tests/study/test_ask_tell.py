import threading
import time

import pytest

import forktune as ft

from support import climb, memory_study, run, states


def test_asked_trials_end_as_they_are_told(storage):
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


@pytest.mark.slow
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
