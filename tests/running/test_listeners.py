import time

import pytest

import forktune as ft
from forktune import STOP

from support import children, climb, memory_study, random_study, run, states, story


def test_a_listener_hears_the_whole_story(executor):
    heard = []
    study = memory_study(horizon=6, scheduler=ft.Pbt(2, sync=True))
    run(study, climb, trials=5, executor=executor, listeners=[heard.append])
    assert {event.kind for event in heard} == {"started", "reported", "paused", "forked", "ended"}
    for trial in study.trials:
        own = [event for event in heard if event.trial == trial.number]
        assert {e.step: e.value for e in own if e.kind == "reported"} == trial.reports
        assert (own[0].step, own[0].parent) == (trial.start_step, trial.parent)
        last = own[-1]
        assert (last.kind, last.state, last.values) == ("ended", trial.state, trial.values)
        assert (last.params, last.reason) == (trial.params, trial.reason)
    forked = [(event.trial, event.params) for event in heard if event.kind == "forked"]
    assert forked == [(child.number, child.params) for child in children(study)] != []


def test_a_fan_is_heard_by_replicate_and_as_a_whole():
    def objective(trial):
        trial.report(trial.replicate, 1, metrics={"loss": 3})

    heard = []
    run(memory_study(replicates=2), objective, trials=1, listeners=[heard.append])
    assert [(e.kind, e.replicate, e.value, e.metrics) for e in heard if e.kind != "started"] == [
        ("reported", 0, 0, {"loss": 3}),
        ("reported", 1, 1, {"loss": 3}),
        ("aggregated", None, 0.5, {}),
        ("ended", None, 0.5, {}),
    ]


def test_an_event_is_stored_before_it_is_heard():
    stored = []

    def listener(event):
        if event.kind == "reported":
            stored.append(ft.load("s").trials[event.trial].reports[event.step] == event.value)

    run(random_study(horizon=2), climb, trials=2, listeners=[listener])
    assert stored == [True] * 4


def test_a_listener_stops_the_run_and_its_trial_saves_and_waits(executor):
    def at_three(event):
        return STOP if event.step == 3 else True

    heard, study, whole = [], memory_study(horizon=9), memory_study(horizon=9)
    summary = run(study, climb, trials=2, executor=executor, listeners=[at_three, heard.append])
    assert (summary.stopped_by, states(study)) == ("listener", ["waiting"])
    assert "at_three stopped the run" in summary.reason
    assert (heard[-1].kind, heard[-1].step, heard[-1].state) == ("waiting", 4, "waiting")
    assert run(study, climb, trials=2).steps == run(whole, climb, trials=2).steps
    assert story(study) == story(whole)


def test_a_listener_that_raises_is_reported_once_and_harms_nothing():
    heard, study = [], memory_study(horizon=2)
    with pytest.warns(ft.ForktuneWarning, match="raised ZeroDivisionError") as caught:
        run(study, climb, trials=2, listeners=[lambda event: 1 / 0, heard.append])
    assert (len(caught), len(heard), states(study)) == (1, 8, ["complete"] * 2)


@pytest.mark.parametrize("listeners", [print, [3], "print", None])
def test_what_is_no_list_of_listeners_is_refused(listeners):
    with pytest.raises(ft.InvalidArgumentError, match="listeners must be a list"):
        run(memory_study(), climb, trials=1, listeners=listeners)


def test_each_attempt_says_when_and_on_which_worker_it_ran():
    def attempts(study):
        with study._driver.reading() as view:
            return [trial.replicas[0].attempts[0] for trial in view.trials]

    began, study = time.time(), random_study(horizon=2)
    run(study, climb, trials=3, executor="process")
    study.ask()
    *ran, asked = attempts(study)
    moments = [moment for attempt in ran for moment in (attempt.started_at, attempt.ended_at)]
    assert [began, *moments, asked.started_at] == sorted([began, *moments, asked.started_at])
    assert len({attempt.worker for attempt in ran}) == 1
    assert (ran[0].worker[-2:], asked.worker, asked.ended_at) == ("/0", None, None)
    assert attempts(ft.load("s")) == attempts(study)
