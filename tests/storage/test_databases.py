"""What SQLite and PostgreSQL must both do."""

import json
import math
import signal
import sqlite3
import time
from contextlib import closing, nullcontext
from pathlib import Path

import pytest

import forktune as ft

from services import PATIENCE
from support import (
    HELD_DRIVER,
    climb,
    execute,
    growing_limits,
    random_study,
    run,
    states,
    story,
    succeeded,
    wait_until,
)

LAST = "(SELECT max(position) FROM forktune_events)"


def finished_study(database):
    with random_study(
        storage=database, checkpoints="saved", horizon=6, scheduler=ft.Pbt(2)
    ) as study:
        run(study, climb, trials=10)
        return story(study)


def crowd(launch, database, size, work):
    """Forks of one process, which all begin `work` at once. It may use `study()`."""
    succeeded(
        launch(
            f"""
            import multiprocessing, os, sys, time
            import forktune as ft

            def study():
                return ft.Study("s", storage=sys.argv[1], sampler=ft.RandomSampler())

            def work():
                gate.wait()
                {work}

            if "://" in sys.argv[1]:
                import psycopg
            context = multiprocessing.get_context("fork")
            gate = context.Barrier({size})
            drivers = [context.Process(target=work) for _ in range({size})]
            [driver.start() for driver in drivers]
            [driver.join() for driver in drivers]
            assert not any(driver.exitcode for driver in drivers)
            """,
            database,
        )
    )


@pytest.mark.long
def test_32_drivers_make_one_new_study_and_all_make_progress(launch, database):
    # Each waits for all the others within every trial, so none can be left out.
    objective = f"lambda t: (t.report(0, 1), gate.wait({PATIENCE}), os.getpid())[2]"
    crowd(launch, database, 32, f"study().run({objective}, trials=96)")
    trials = ft.load(None, database).trials
    assert [(t.number, t.state) for t in trials] == [(n, "complete") for n in range(96)]
    assert len({trial.value for trial in trials}) == 32


def test_each_of_100_queued_configurations_runs_once_on_16_drivers(launch, database):
    study = random_study(storage=database)
    for x in range(100):
        study.enqueue({"x": x})
    note = (
        "os.write(os.open('ran', os.O_CREAT | os.O_WRONLY | os.O_APPEND), b'%d ' % t.params['x'])"
    )
    objective = f"lambda t: ({note}, time.sleep(0.02), os.getpid())[2]"
    crowd(launch, database, 16, f"study().run({objective}, trials=100)")
    assert sorted(map(int, Path("ran").read_text().split())) == list(range(100))
    assert states(study) == ["complete"] * 100
    assert len({trial.value for trial in study.trials}) > 1


def test_a_silent_objective_keeps_its_lease(launch, database):
    for lease in growing_limits(2):
        for flag in ("go", "started 1 0", "started 2 0"):
            Path(flag).unlink(missing_ok=True)
        name = f"s{lease}"
        source = HELD_DRIVER.replace("lease=2", f"lease={lease}").replace('"s"', repr(name))
        silent = launch(source, database, 1, "held", 1, "inline")
        wait_until(Path("started 1 0").exists)
        time.sleep(2 * lease)
        rival = launch(source, database, 2, "free", 1, "inline")
        time.sleep(2 * lease)
        Path("go").touch()
        succeeded(silent)
        succeeded(rival)
        if not Path("started 2 0").exists():
            break
    assert [(t.state, t.value) for t in ft.load(name, database).trials] == [("complete", 1.0)]


def test_a_suspended_drivers_late_result_is_refused(launch, database, executor):
    suspended = launch(HELD_DRIVER, database, 2, "held", 2, executor)
    wait_until(Path("started 2 0").exists)
    with nullcontext() if "://" in database else closing(sqlite3.connect(database)) as lock:
        if lock:  # SQLite cannot take its lock back from a process that is stopped.
            lock.execute("BEGIN IMMEDIATE")
        suspended.suspend()
        wait_until(lambda: suspended.status() == "stopped")
    succeeded(launch(HELD_DRIVER, database, 1, "free", 1, "inline"))
    Path("go").touch()
    suspended.resume()
    _, errors = suspended.communicate()
    assert suspended.returncode == 0
    assert "ForktuneWarning: Trial 0 was taken from this worker" in errors
    assert [trial.value for trial in ft.load("s", database).trials] == [1.0, 2.0]


def test_a_dead_driver_on_this_host_is_noticed_at_once(launch, database):
    driver = launch(HELD_DRIVER.replace("lease=2", "lease=10**6"), database, 2, "held", 1, "inline")
    wait_until(Path("started 2 0").exists)
    driver.send_signal(signal.SIGKILL)
    assert run(ft.load("s", database), lambda trial: 1.0, trials=1).best.value == 1.0


def test_a_newer_format_is_refused(database):
    finished_study(database)
    execute(database, "UPDATE forktune_format SET version = 99")
    for opener in (ft.Study, ft.load):
        with pytest.raises(ft.StorageError, match=r"version 99.*version 1\b"):
            opener("new", storage=database)
    assert execute(database, "SELECT name FROM forktune_studies") == [("s",)]


def test_other_programs_tables_are_untouched(database):
    for table in ("events", "studies"):
        execute(database, f"CREATE TABLE {table} (x text)")
    execute(database, "INSERT INTO events VALUES ('mine')")
    assert finished_study(database) == story(ft.load("s", database))
    assert execute(database, "SELECT * FROM events") == [("mine",)]
    assert execute(database, "SELECT * FROM studies") == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM forktune_events WHERE position = 7",
        f"DELETE FROM forktune_events WHERE position = {LAST}",
        "DELETE FROM forktune_events WHERE position > 20",
        "DELETE FROM forktune_events",
        "UPDATE forktune_studies SET length = 20",
        "UPDATE forktune_studies SET length = 0, checksum = 0",
        f"INSERT INTO forktune_events SELECT 1, {LAST} + 1, 0, '{{}}'",
        "UPDATE forktune_events SET body = '{' WHERE position = 7",
        """UPDATE forktune_events SET body = '{"event":"Unknown"}' WHERE position = 7""",
        """UPDATE forktune_events SET body = '{"event":"Woken","trial":0,"reason":"r"}'"""
        f"WHERE position = {LAST}",
        """UPDATE forktune_events SET body = replace(body, '1,"values":[', '1,"values":[-')""",
    ],
)
def test_a_damaged_log_is_an_error_and_never_another_study(database, damage):
    finished_study(database)
    execute(database, damage)
    for read in (lambda: ft.load("s", database).trials, lambda: ft.Study("s", storage=database)):
        with pytest.raises(ft.StorageError, match="Restore a backup"):
            read()
    with pytest.raises(ft.ForktuneError, match="Restore a backup"):
        ft.load("s", database).verify()


def test_a_log_that_goes_back_under_an_open_study_is_an_error(database):
    study = ft.Study("s", storage=database)
    [(length, checksum)] = execute(database, "SELECT length, checksum FROM forktune_studies")
    trial = study.ask()
    execute(database, f"DELETE FROM forktune_events WHERE position >= {length}")
    execute(database, f"UPDATE forktune_studies SET length = {length}, checksum = {checksum}")
    with pytest.raises(ft.StorageError, match="damaged or replaced"):
        trial.report(1, 1)


def test_the_log_is_strict_json(database):
    trial = ft.Study("s", storage=database).ask()
    for step, value in enumerate([math.nan, math.inf, -math.inf]):
        trial.report(value, step)
    for (body,) in execute(database, "SELECT body FROM forktune_events"):
        json.loads(body, parse_constant=pytest.fail)
    assert repr(ft.load("s", database).trials[0].reports) == "{0: nan, 1: inf, 2: -inf}"


def test_studies_in_one_database_keep_apart(database):
    for size, name in enumerate("ab", 1):
        run(ft.Study(name, storage=database), lambda trial: 1.0, trials=size)
    assert [len(ft.load(name, database).trials) for name in "ab"] == [1, 2]


def test_a_study_can_be_used_on_both_sides_of_a_fork(launch, database):
    source = """
        import multiprocessing, sys
        import forktune as ft

        study = ft.Study("s", storage=sys.argv[1], sampler=ft.RandomSampler())

        def work():
            study.run(lambda trial: trial.suggest_float("x", 0, 1), trials=200)

        others = [multiprocessing.get_context("fork").Process(target=work) for _ in range(3)]
        [other.start() for other in others]
        work()
        [other.join() for other in others]
        assert [other.exitcode for other in others] == [0, 0, 0]
    """
    succeeded(launch(source, database))
    assert states(ft.load("s", database)) == ["complete"] * 200
    assert "://" in database or execute(database, "PRAGMA integrity_check") == [("ok",)]
