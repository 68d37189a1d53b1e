"""What is particular to SQLite. test_databases.py has what it shares with PostgreSQL."""

import os
import random
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

import forktune as ft

from support import HELD_DRIVER, climb, run, snapshot, states, story, succeeded, wait_until


def sql(statement, path="forktune.db"):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


def finished_study():
    with ft.Study("s", horizon=6, scheduler=ft.Pbt(2)) as study:
        run(study, climb, trials=10)
        return story(study)


def test_python_exits_though_it_froze_a_thread_in_the_middle_of_a_sync(launch):
    source = """
        import atexit, gc, threading, time

        def hold(lock, held):
            lock.acquire()
            held.set()
            time.sleep(600)

        @atexit.register  # First, so that it runs after forktune's own.
        def begin_a_sync():
            (syncer,) = [each for each in gc.get_objects() if type(each).__name__ == "WalSyncer"]
            held = threading.Event()
            threading.Thread(target=hold, args=(syncer._lock, held), daemon=True).start()
            held.wait()

        import forktune as ft

        ft.study_under_test = ft.Study("s")
        ft.study_under_test.add_trial({"x": 1}, 1.0)
    """
    process = launch(source)
    assert (process.wait(20), process.stderr.read()) == (0, "")
    assert ft.load("s").best.value == 1.0


@pytest.mark.long
def test_32_processes_share_one_new_file(launch):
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


@pytest.mark.slow
def test_a_write_lock_held_for_longer_than_a_lease_only_delays():
    study = ft.Study("s", horizon=2)
    holder = sqlite3.connect("forktune.db", isolation_level=None, check_same_thread=False)
    holder.execute("BEGIN IMMEDIATE")
    released = []
    assert ft.load("s").trials == []
    threading.Timer(2, lambda: (released.append(True), holder.close())).start()
    assert run(study, climb, trials=2, lease=1).states == {"complete": 2}
    assert released


def test_a_second_host_is_refused_while_a_driver_lives(launch, monkeypatch):
    driver = launch(HELD_DRIVER, "forktune.db", 1, "held", 1, "inline")
    wait_until(Path("started 1 0").exists)
    monkeypatch.setattr("socket.gethostname", lambda: "another-host")
    for opener in (ft.Study, ft.load):
        with pytest.raises(ft.StorageError, match="Ray or PostgreSQL"):
            opener("s")
    Path("go").touch()
    succeeded(driver)
    assert states(ft.Study("s")) == ["complete"]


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


def test_after_a_run_the_database_file_alone_holds_the_study():
    study = ft.Study("s", horizon=2)
    run(study, climb, trials=3)
    subprocess.run(["cp", "forktune.db", "copy.db"], check=True)
    assert story(ft.load("s", "copy.db")) == story(study)


def test_a_newer_file_is_not_written_to_nor_is_another_programs_version():
    sql("PRAGMA user_version = 12")
    finished_study()
    assert sql("PRAGMA user_version") == [(12,)]
    sql("UPDATE forktune_format SET version = 99")
    before = snapshot()
    with pytest.raises(ft.StorageError, match="version 99"):
        ft.Study("s")
    assert snapshot() == before


def test_a_file_that_is_cut_short_or_has_a_byte_changed_is_whole_or_refused():
    def outcome(content):
        Path("damaged.db").write_bytes(content)
        try:
            with ft.load("s", "damaged.db") as study:
                return "whole" if story(study) == whole else "different"
        except ft.StorageError:
            return "refused"

    whole, content, rng = finished_study(), Path("forktune.db").read_bytes(), random.Random(0)
    sizes = [*range(0, len(content), 1024), *rng.sample(range(len(content)), 50), len(content) - 1]
    cut_short = {outcome(content[:size]) for size in sizes}
    changed = {
        outcome(content[:at] + bytes([content[at] ^ 1 << rng.randrange(8)]) + content[at + 1 :])
        for at in rng.sample(range(len(content)), 300)
    }
    assert cut_short | changed == {"whole", "refused"}


def test_a_writer_that_arrives_while_the_file_is_being_opened_is_no_sign_of_a_copy(monkeypatch):
    with ft.Study("s") as study:
        study.tell(study.ask(), 1.0)
    connect = sqlite3.connect
    writer = connect("forktune.db", isolation_level=None)

    def connect_during_a_merge(*arguments, **options):
        mark = (Path("forktune.db").resolve().as_uri(), "another")
        writer.execute("INSERT INTO forktune_unmerged VALUES (?, ?)", mark)
        return connect(*arguments, **options)

    monkeypatch.setattr(sqlite3, "connect", connect_during_a_merge)
    assert ft.load().best.value == 1.0  # The tests take any warning for an error.
    writer.close()
