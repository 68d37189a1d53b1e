"""What the first release stored opens, reads the same, verifies and runs on, on both databases."""

import dataclasses
import json
import os
import sys
from pathlib import Path

import pytest

import forktune as ft

from first_release import (
    CHECKPOINTS,
    OF_OTHER_STEPS,
    READINGS,
    SCRIPT,
    as_read_today,
    contents,
    load_script,
    restore,
)
from support import command, run, snapshot, states, succeeded

script = load_script()

# Their scheduler's revision has risen, so `verify` takes its old decisions as recorded.
REVISED = {"auto", "auto-half-way", "pasha"}
# Their populations are synchronous, so the size is fixed.
SYNCHRONOUS = {"pb2", "fan"}
# Those of the killed study's steps that it reported after its last checkpoint.
LOST_STEPS = {"killed": {(1, 0, 3)}}


# A study reads alike from either database, so the server gets one of each kind of record.
each_study = pytest.mark.parametrize(
    ("name", "database"),
    [(name, "sqlite") for name in READINGS]
    + [(name, "postgres") for name in ("fan", "killed", "snapshot")],
    indirect=True,
)


@pytest.fixture
def name(request):
    if request.param == "class-with-methods" and sys.version_info[:2] != (3, 11):
        pytest.skip("a pickled class holds the bytecode of its methods, here Python 3.11's")
    return request.param


@pytest.fixture
def restored(database):
    restore(database)
    return database


def reopen(name, database):
    return ft.Study(name, storage=database, scheduler=script.own_scheduler(name))


def as_json(value):
    """As text, in which NaN equals NaN and 1 is not 1.0."""
    return json.dumps(value, indent=1)


def fields_of(trial, wanted):
    fields = dataclasses.asdict(trial)
    fields["checkpoints"] = [c and os.path.relpath(c, CHECKPOINTS) for c in trial.checkpoints]
    return {field: fields[field] for field in wanted}


def reported_steps(trials):
    return {
        (trial.number, replicate, step)
        for trial in trials
        for replicate, reports in enumerate(trial.replicate_reports)
        for step in reports
    }


def trained_steps():
    return [tuple(map(int, line.split())) for line in Path("trained.log").read_text().splitlines()]


@each_study
def test_it_reads_and_verifies_as_in_the_release(name, restored):
    expected = READINGS[name]
    own = [scheduler] if (scheduler := script.own_scheduler(name)) else []
    with ft.load(name, restored) as study:
        trials = [fields_of(trial, expected["trials"][0]) for trial in study.trials]
        assert as_json(trials) == as_json([*map(as_read_today, expected["trials"])])
        assert [list(study.directions), study.unit, study.horizon] == expected["settings"]
        assert [trial.number for trial in study.pareto_front] == expected["pareto_front"]
        if expected["best"] is not None:
            assert study.best.number == expected["best"]
        schedules = [study.schedule(trial.number) for trial in study.trials]
        assert as_json(schedules) == as_json(expected["schedules"])
        for place, saved in expected["states"].items():
            number, replicate = map(int, place.split())
            if expected["trials"][number]["checkpoints"][replicate].endswith(OF_OTHER_STEPS):
                with pytest.raises(ft.NoResultError, match="It has one at step"):
                    study.load_state(number, replicate)
                continue
            state = study.load_state(number, replicate)
            assert [type(state).__name__, vars(state)] == saved
        checked = study.verify(*own)
    assert checked.taken > 0 if name in REVISED else checked == expected["verified"]


@pytest.mark.slow
@each_study
@pytest.mark.filterwarnings("ignore:The scheduler asked for a ShrinkPerturb restart")
def test_it_runs_on_from_its_checkpoints_and_repeats_no_training(name, restored):
    with reopen(name, restored) as study:
        if name == "asked":
            study.tell(1)
        before = study.trials
        run(study, script.objective_of(name), trials=6 if name in SYNCHRONOUS else 8)

    with reopen(name, restored) as study:
        after = study.trials
        study.verify()
        assert not {"waiting", "running"} & set(states(study))
    assert states(study).count("failed") == [trial.state for trial in before].count("failed")
    assert name in SYNCHRONOUS or sum(trial.parent is None for trial in after) >= 8
    for old, new in zip(before, after, strict=False):
        assert old.params.items() <= new.params.items()
        assert old.reports.items() <= new.reports.items()
    if name in ("returns", "wilcoxon"):  # They keep no state.
        return
    new_steps = reported_steps(after) - reported_steps(before)
    assert new_steps
    assert sorted(trained_steps()) == sorted(new_steps | LOST_STEPS.get(name, set()))
    for trial in after:
        # A state that was lost, or is another step's, has had another number of steps.
        assert all(metrics["steps"] == step for step, metrics in trial.metrics.items())


def test_reading_writes_nothing(restored):
    before = contents(restored), snapshot(CHECKPOINTS)
    for name, expected in READINGS.items():
        with ft.load(name, restored) as study:
            for trial in study.trials:
                assert study.explain(trial.number).startswith(f"Trial {trial.number} ")
            if not script.own_scheduler(name):
                study.verify()
            if expected["states"] and name != "class-with-methods":
                study.load_state(*map(int, next(iter(expected["states"])).split()))
        assert command("show", restored, "--study", name).exit_code == 0
    assert command("export", restored, "page.html", "--study", "pbt").exit_code == 0
    assert (contents(restored), snapshot(CHECKPOINTS)) == before


def test_running_one_study_leaves_the_others_as_they_were(restored):
    with reopen("pbt", restored) as study:
        run(study, script.descend, trials=8)
    for name in READINGS.keys() - {"pbt"}:
        expected = READINGS[name]["trials"]
        with ft.load(name, restored) as study:
            trials = [fields_of(trial, expected[0]) for trial in study.trials]
        assert as_json(trials) == as_json([*map(as_read_today, expected)])


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="it loads Python 3.11's bytecode")
def test_the_script_resumes_state_of_its_own_class_on_workers(restored, launch):
    tail = """
import sys
study = ft.load("class-with-methods", sys.argv[1])
study.run(objective_of(study.name), trials=2, executor="process")
print(study.load_state().describe())
"""
    assert succeeded(launch(SCRIPT + tail, restored)).splitlines()[-1] == "6 steps"
    assert trained_steps() == [(1, 0, 4), (1, 0, 5), (1, 0, 6)]


def test_an_asked_trial_that_was_left_open_can_be_told(restored):
    with ft.load("asked", restored) as study:
        assert states(study) == ["complete", "running", "waiting", "waiting"]
        assert (study.tell(1, 0.5).state, study.trials[1].value) == ("complete", 0.5)
        resumed = study.ask()
        assert (resumed.number, resumed.start_step, resumed.load_state().steps) == (2, 2, 2)
        assert study.ask().suggest_float("lr", 0.05, 0.5, log=True) == 0.25
