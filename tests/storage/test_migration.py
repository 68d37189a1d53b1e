"""Tables of format 1 are migrated by the first write, and each study says who can read it."""

import json
import os
import sqlite3

import psycopg
import pytest

import forktune as ft

from first_release import READINGS, contents, restore
from support import HELPERS, execute, run, story, succeeded

# How forktune 0.1.0 finds the end of a study, and how it reads events.
OLD_HEAD = "SELECT id, length, checksum FROM forktune_studies WHERE name = 'pbt'"
OLD_READ = "SELECT time, body FROM forktune_events WHERE study = 1"

# Writes in one process after another, each killed one SQL statement later than the last.
KILLED_AT_EVERY_STATEMENT = """
    import itertools, json, os, signal, sqlite3, sys
    import psycopg
    import forktune as ft
    from first_release import contents

    def die_at(statement):
        counter = itertools.count()

        def step(*_):
            if next(counter) == statement:
                os.kill(os.getpid(), signal.SIGKILL)

        def traced(*arguments, connect=sqlite3.connect, **options):
            connection = connect(*arguments, **options)
            connection.set_trace_callback(step)
            return connection

        def counted(*arguments, execute=psycopg.ClientCursor.execute):
            step()
            execute(*arguments)
            step()

        sqlite3.connect, psycopg.ClientCursor.execute = traced, counted

    before = contents(sys.argv[1])
    for statement in itertools.count():
        if not (child := os.fork()):
            study = ft.load("pbt", sys.argv[1])
            die_at(statement)
            study.enqueue({"lr": 0.25}, again=True)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL), status
        if contents(sys.argv[1]) != before:
            print(json.dumps(statement))
            break
"""


@pytest.fixture
def old(database):
    restore(database)
    return database


def formats(database):
    rows = execute(database, "SELECT name, format, needs FROM forktune_studies")
    return {name: tuple(rest) for name, *rest in rows}


def test_reading_and_reopening_leave_the_tables_in_format_1(old):
    before = contents(old)
    assert len(ft.load("pbt", old).trials) == len(ft.Study("pbt", storage=old).trials) > 0
    assert contents(old) == before


def test_the_first_write_migrates_the_tables_and_rewrites_no_event(old):
    events = contents(old)["forktune_events"]
    ft.load("pbt", old).enqueue({"lr": 0.25}, again=True)
    assert execute(old, "SELECT * FROM forktune_format") == [(3, "0.3.0")]
    assert formats(old) == dict.fromkeys(READINGS, (1, "0.1.0")) | {"pbt": (3, "0.3.0")}
    assert set(events) < set(contents(old)["forktune_events"])


def test_a_refused_write_migrates_nothing(old):
    before = contents(old)
    with pytest.raises(ft.InvalidArgumentError):
        ft.Study("pbt", storage=old, unit="another")
    assert contents(old) == before


def test_a_migration_that_is_killed_at_any_statement_is_undone_or_whole(old, launch, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(HELPERS), prepend=os.pathsep)
    before = story(ft.load("pbt", old))
    kills_that_changed_nothing = json.loads(succeeded(launch(KILLED_AT_EVERY_STATEMENT, old)))
    assert kills_that_changed_nothing > 12
    assert formats(old)["pbt"] == (3, "0.3.0")
    *after, enqueued = story(ft.load("pbt", old))
    assert (after, enqueued[2]) == (before, {"lr": 0.25})


def test_an_open_study_goes_on_when_another_migrates_the_tables(old):
    reader, writer, other = (ft.load(name, old) for name in ("pbt", "pbt", "asked"))
    number = writer.enqueue({"lr": 0.25}, again=True)
    assert reader.trials[number].params == {"lr": 0.25}
    assert other.enqueue({"lr": 0.5}, again=True) == len(READINGS["asked"]["trials"])


def test_first_writes_to_many_studies_at_once_all_succeed(old, launch):
    source = """
        import sys
        from concurrent.futures import ThreadPoolExecutor
        import forktune as ft

        studies = [ft.load(name, sys.argv[1]) for name in sys.argv[2:]]
        with ThreadPoolExecutor(len(studies)) as pool:
            list(pool.map(lambda study: study.enqueue({"lr": 0.25}, again=True), studies))
    """
    names = ["pbt", "asked", "killed", "returns", "fan", "pb2"]
    succeeded(launch(source, old, *names))
    assert {name for name, (version, _) in formats(old).items() if version == 3} == set(names)


def test_a_running_first_release_can_read_no_event_of_migrated_tables(old):
    head = execute(old, OLD_HEAD)
    assert execute(old, OLD_READ)
    ft.load("asked", old).enqueue({"lr": 0.25}, again=True)
    assert execute(old, OLD_HEAD) == head  # So it goes on alone in a study that nobody else joins.
    with pytest.raises((sqlite3.OperationalError, psycopg.errors.UndefinedColumn), match="time"):
        execute(old, OLD_READ)


def test_a_newer_study_names_the_version_that_it_needs_and_locks_no_other(database):
    newer, _ = (ft.Study(name, storage=database) for name in ("newer", "ours"))
    execute(database, "UPDATE forktune_studies SET format = 7, needs = '1.4' WHERE name = 'newer'")
    before = contents(database)
    for use in (
        lambda: ft.load("newer", database),
        lambda: ft.Study("newer", storage=database),
        lambda: newer.enqueue({"x": 1}),
    ):
        with pytest.raises(ft.StorageError, match=r"'newer'.*version 7.*to 1\.4 or later"):
            use()
    assert contents(database) == before
    study = ft.Study("ours", storage=database, horizon=1)
    assert run(study, lambda trial: 1.0, trials=2).states == {"complete": 2}


def test_newer_tables_name_the_version_that_they_need(database):
    ft.Study("s", storage=database).close()
    execute(database, "UPDATE forktune_format SET version = 99, needs = '0.9.0'")
    with pytest.raises(ft.StorageError, match=r"Upgrade forktune to 0\.9\.0 or later"):
        ft.load("s", database)
