import json
import math
import os
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

import forktune as ft

from support import climb, run, snapshot, states, story, succeeded, wait_until


def sql(statement, path="forktune.db"):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


def finished_study():
    with ft.Study("s", horizon=6, scheduler=ft.Pbt(2)) as study:
        run(study, climb, trials=10)
        return story(study)


def test_case_16_32_processes_share_one_new_file(launch):
    source = """
        import sys
        import forktune as ft

        print(flush=True)
        sys.stdin.read()
        study = ft.Study("s", sampler=ft.RandomSampler())
        study.run(lambda t: t.suggest_float("x", 0, 1), trials=320, progress=False)
    """
    drivers = [launch(source, stdin=subprocess.PIPE) for _ in range(32)]
    for driver in drivers:
        driver.stdout.readline()
    for driver in drivers:
        driver.stdin.close()
    seen = [0]
    while any(driver.poll() is None for driver in drivers):
        try:
            seen.append(len(ft.load("s").trials))
        except ft.StorageError as error:
            if seen[-1] or not any(part in str(error) for part in ("no database", "no study")):
                raise
        time.sleep(0.02)
    assert [(driver.wait(), driver.stderr.read()) for driver in drivers] == [(0, "")] * 32
    assert seen == sorted(seen)
    assert sql("SELECT name FROM forktune_studies") == [("s",)]
    assert [(t.number, t.state) for t in ft.load("s").trials] == [
        (number, "complete") for number in range(320)
    ]


def test_case_16_a_write_lock_held_for_10_seconds_only_delays():
    study = ft.Study("s", horizon=2)
    holder = sqlite3.connect("forktune.db", isolation_level=None, check_same_thread=False)
    holder.execute("BEGIN IMMEDIATE")
    released = []
    threading.Timer(10, lambda: (released.append(True), holder.close())).start()
    assert ft.load("s").trials == []
    assert not released
    assert run(study, climb, trials=2, lease=2).states == {"complete": 2}
    assert released


DRIVER = """
    import sys, time
    from pathlib import Path
    import forktune as ft

    def objective(trial):
        Path(f"started {sys.argv[1]} {trial.number}").touch()
        while sys.argv[2] == "held" and not Path("go").exists():
            time.sleep(0.01)
        return float(sys.argv[1])

    ft.Study("s").run(objective, trials=int(sys.argv[3]), lease=2, executor=sys.argv[4])
"""


def test_case_18_a_silent_objective_keeps_its_lease(launch):
    silent = launch(DRIVER, 1, "held", 1, "inline")
    wait_until(Path("started 1 0").exists)
    rival = launch(DRIVER, 2, "free", 1, "inline")
    time.sleep(10)
    Path("go").touch()
    succeeded(silent)
    succeeded(rival)
    assert [(trial.state, trial.value) for trial in ft.load("s").trials] == [("complete", 1.0)]
    assert not Path("started 2 0").exists()


def test_case_18_a_suspended_drivers_late_result_is_refused(launch, executor):
    suspended = launch(DRIVER, 2, "held", 2, executor)
    wait_until(Path("started 2 0").exists)
    with closing(sqlite3.connect("forktune.db", isolation_level=None)) as lock:
        lock.execute("BEGIN IMMEDIATE")  # So that it is not stopped while holding the lock.
        suspended.suspend()
        wait_until(lambda: suspended.status() == "stopped")
    succeeded(launch(DRIVER, 1, "free", 1, "inline"))
    Path("go").touch()
    suspended.resume()
    _, errors = suspended.communicate()
    assert suspended.returncode == 0
    assert "ForktuneWarning: Trial 0 was taken from this worker" in errors
    assert [trial.value for trial in ft.load("s").trials] == [1.0, 2.0]


def test_a_dead_driver_on_this_host_is_noticed_at_once(launch):
    driver = launch(DRIVER.replace("lease=2", "lease=10**6"), 2, "held", 1, "inline")
    wait_until(Path("started 2 0").exists)
    driver.send_signal(signal.SIGKILL)
    assert run(ft.Study("s"), lambda trial: 1.0, trials=1).best.value == 1.0


def test_case_20_a_second_host_is_refused_while_a_driver_lives(launch, monkeypatch):
    driver = launch(DRIVER, 1, "held", 1, "inline")
    wait_until(Path("started 1 0").exists)
    monkeypatch.setattr("socket.gethostname", lambda: "another-host")
    for opener in (ft.Study, ft.load):
        with pytest.raises(ft.StorageError, match=r"PostgreSQL.*Ray"):
            opener("s")
    Path("go").touch()
    succeeded(driver)
    assert states(ft.Study("s")) == ["complete"]


def test_case_21_a_newer_format_is_refused_without_a_write():
    finished_study()
    sql("UPDATE forktune_format SET version = 99")
    before = snapshot()
    for opener in (ft.Study, ft.load):
        with pytest.raises(ft.StorageError, match=r"version 99.*version 1\b"):
            opener("s")
    assert snapshot() == before


def test_case_21_other_programs_tables_are_untouched():
    for statement in (
        "CREATE TABLE events (x)",
        "CREATE TABLE studies (x)",
        "INSERT INTO events VALUES ('mine')",
        "PRAGMA user_version = 12",
    ):
        sql(statement)
    assert finished_study() == story(ft.load("s"))
    assert (sql("SELECT * FROM events"), sql("SELECT * FROM studies")) == ([("mine",)], [])
    assert sql("PRAGMA user_version") == [(12,)]


@pytest.mark.parametrize("content", [b"x", b"lr,loss\n0.1,2\n", b"not a database " * 999], ids=len)
def test_a_file_that_is_no_database_is_left_alone(content):
    Path("results.csv").write_bytes(content)
    before = snapshot()
    for opener in (ft.Study, ft.load):
        with pytest.raises(ft.StorageError, match=r"results\.csv is not a SQLite database"):
            opener("s", storage="results.csv")
    assert snapshot() == before


@pytest.mark.parametrize(
    ("path", "cause"), [("no/s.db", "folder .*no does not"), (".", "a folder")]
)
def test_a_path_that_cannot_be_a_database_is_refused(path, cause):
    with pytest.raises(ft.StorageError, match=cause):
        ft.Study("s", storage=path)
    assert list(Path().iterdir()) == []


def test_a_read_only_folder_can_be_read_and_not_written(tmp_path):
    finished_study()
    before = snapshot()
    source = """if True:
        import forktune as ft
        print(len(ft.load("s").trials) > 0)
        for name in ("forktune.db", "new.db"):
            try:
                ft.Study("other", storage=name)
            except ft.StorageError as error:
                print("read-only" in str(error))
    """
    # Root writes anywhere, unless it gives up the right to.
    as_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    tmp_path.chmod(0o555)
    try:
        output = subprocess.check_output([*as_user, sys.executable, "-c", source], text=True)
    finally:
        tmp_path.chmod(0o755)
    assert output.split() == ["True"] * 3
    assert snapshot() == before


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM forktune_events WHERE position = 7",
        "DELETE FROM forktune_events",
        "UPDATE forktune_events SET body = '{' WHERE position = 7",
        """UPDATE forktune_events SET body = '{"event":"Unknown"}' WHERE position = 7""",
        """UPDATE forktune_events SET body = '{"event":"Woken","trial":0,"reason":"r"}'
           WHERE position = (SELECT max(position) FROM forktune_events)""",
    ],
)
def test_a_damaged_log_is_an_error_and_never_a_shorter_study(damage):
    finished_study()
    sql(damage)
    with pytest.raises(ft.StorageError, match="Restore a backup"):
        ft.load("s")


def test_the_log_is_strict_json():
    study = ft.Study("s")
    trial = study.ask()
    for step, value in enumerate([math.nan, math.inf, -math.inf]):
        trial.report(value, step)
    for (body,) in sql("SELECT body FROM forktune_events"):
        json.loads(body, parse_constant=pytest.fail)
    assert repr(ft.load("s").trials[0].reports) == "{0: nan, 1: inf, 2: -inf}"


def test_after_a_run_the_database_file_alone_holds_the_study():
    study = ft.Study("s", horizon=2)
    run(study, climb, trials=3)
    subprocess.run(["cp", "forktune.db", "copy.db"], check=True)
    assert story(ft.load("s", "copy.db")) == story(study)


def test_studies_in_one_file_keep_apart():
    first, second = ft.Study("a", horizon=1), ft.Study("b", horizon=2)
    run(first, climb, trials=1)
    run(second, climb, trials=2)
    assert [len(ft.load(name).trials) for name in "ab"] == [1, 2]


def test_a_study_can_be_used_on_both_sides_of_a_fork(launch):
    succeeded(
        launch("""
            import multiprocessing
            import forktune as ft

            study = ft.Study("s", sampler=ft.RandomSampler())

            def work():
                study.run(lambda trial: trial.suggest_float("x", 0, 1), trials=200)

            others = [multiprocessing.get_context("fork").Process(target=work) for _ in range(3)]
            [other.start() for other in others]
            work()
            [other.join() for other in others]
            assert [other.exitcode for other in others] == [0, 0, 0]
        """)
    )
    assert states(ft.load("s")) == ["complete"] * 200
    assert sql("PRAGMA integrity_check") == [("ok",)]
