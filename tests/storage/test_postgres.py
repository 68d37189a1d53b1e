"""What is particular to PostgreSQL. test_databases.py has what it shares with SQLite."""

import socket
import threading
import time
import traceback
from pathlib import Path

import psycopg
import pytest

import forktune as ft

from services import HOST, PASSWORD, Postgres, Relay, closed_port, sql
from support import (
    climb,
    command,
    memory_study,
    random_study,
    run,
    states,
    story,
    succeeded,
    wait_until,
)

PBT = {"horizon": 6, "direction": "minimize", "scheduler": ft.Pbt(2, bottom_fraction=0.4)}


@pytest.fixture
def relayed(postgres_server):
    with Relay(postgres_server.port) as relay:
        yield relay, postgres_server.new_url(relay.port)


def connections(url):
    own = "application_name = current_setting('application_name') AND pid <> pg_backend_pid()"
    return sql(url, f"SELECT count(*) FROM pg_stat_activity WHERE {own}")[0][0]


def test_a_connection_that_drops_between_reports_loses_nothing(relayed):
    relay, url = relayed
    study = random_study(storage=url)
    trial = study.ask()
    for step in range(1, 6):
        relay.cut_all()
        trial.report(step, step)
    relay.cut_all()
    assert study.tell(trial).reports == {step: step for step in range(1, 6)}


@pytest.mark.parametrize("delivered", [True, False], ids=["after the commit", "before it"])
def test_every_commit_cut_off_is_stored_once(relayed, delivered):
    relay, url = relayed
    relay.cuts = [delivered] if delivered else [False, None]
    relay.cuts *= 1000
    heard, expected = [], []
    study, whole = random_study(storage=url, checkpoints="saved", **PBT), memory_study(**PBT)
    summary = run(study, climb, trials=6, listeners=[heard.append])
    assert summary.steps == run(whole, climb, trials=6, listeners=[expected.append]).steps
    assert len(relay.cuts) < (1000 if delivered else 2000) - summary.steps
    assert (story(ft.load("s", url)), heard) == (story(whole), expected)
    reports = sql(url, """SELECT count(*) FROM forktune_events WHERE body LIKE '%"Reported"%'""")
    assert reports == [(summary.steps - 1,)]  # The rehearsal's step is not a report.


def test_opening_and_closing_200_studies_leaks_no_connection(postgres):
    kept = []
    for number in range(200):
        with ft.Study(f"s{number}", storage=postgres) as study:
            kept.append(study)
    with pytest.raises(ft.InvalidArgumentError) as _refusal:
        ft.Study("s0", storage=postgres, seed=1)
    ft.load("s1", postgres)  # Dropped without being closed.
    wait_until(lambda: connections(postgres) == 0)
    assert kept[0].trials == []
    assert connections(postgres) == 1


@pytest.mark.slow
def test_a_run_goes_on_through_a_crash_of_the_server_and_gives_up_if_it_stays_down(monkeypatch):
    def crashing(trial):
        if trial.number == 1:
            server.crash()
            restart.start()
        climb(trial)

    with Postgres() as server:
        restart = threading.Timer(0.5, server.start)
        study, whole = (
            random_study(storage=server.url(), checkpoints="saved", **PBT),
            memory_study(**PBT),
        )
        run(study, crashing, trials=5)
        restart.join()
        run(whole, climb, trials=5)
        assert story(study) == story(whole)

        monkeypatch.setenv("FORKTUNE_PATIENCE", "0.3")
        with pytest.raises(ft.StorageError, match=r"Cannot connect.*kept trying for 0\.3 s"):
            run(study, lambda trial: (server.crash(), 1.0)[1], trials=6, lease=1)
        server.start()
        assert run(study, climb, trials=6).states["complete"] == 6


def test_a_driver_suspended_while_it_holds_the_lock_holds_up_nobody(launch, postgres):
    suspended = launch(
        """
        import os, signal, sys
        import forktune as ft

        class Dozing(ft.NopScheduler):
            def recipe(self):
                return ft.NopScheduler().recipe()

            def on_report(self, study, trial, step, values):
                os.kill(os.getpid(), signal.SIGSTOP)
                return ft.Continue()

        study = ft.Study("s", storage=sys.argv[1], scheduler=Dozing())
        study.run(lambda trial: (trial.report(2.0, 1), 2.0)[1], trials=1, lease=1)
        """,
        postgres,
    )
    wait_until(lambda: suspended.status() == "stopped")
    assert run(ft.load("s", postgres), lambda trial: 1.0, trials=1).best.value == 1.0
    suspended.resume()
    assert "Trial 0 was taken from this worker" in suspended.communicate()[1]
    [trial] = ft.load("s", postgres).trials
    assert (suspended.returncode, trial.value, trial.reports) == (0, 1.0, {})


def test_a_scheduler_that_is_slower_than_the_lease_still_gets_through(postgres):
    class Slow(ft.Scheduler):
        def on_report(self, study, trial, step, values):
            time.sleep(0.6)
            return ft.Prune("Slowly.")

    study = ft.Study("s", storage=postgres, scheduler=Slow())
    run(study, lambda trial: trial.report(1, 1), trials=1, lease=0.2)
    assert states(study) == ["pruned"]


@pytest.mark.parametrize("skew", [-(10**6), 10**6])
def test_leases_go_by_the_servers_clock(postgres, monkeypatch, skew):
    now = time.time
    with monkeypatch.context() as patch:
        patch.setattr("time.time", lambda: now() + skew)
        study = ft.Study("s", storage=postgres)
        assert study.ask(lease=600).number == 0
        assert study.ask(lease=0.01).number == 1
    monkeypatch.setattr("time.time", lambda: now() - skew)
    time.sleep(0.05)
    assert [study.ask().number for _ in range(2)] == [1, 2]


def test_a_driver_on_another_host_is_not_judged_by_its_pid(postgres):
    study = ft.Study("s", storage=postgres)
    study.ask(lease=600)
    host = socket.gethostname()
    sql(postgres, f"UPDATE forktune_leases SET host = '{host} another-boot 1', pid = 1, born = -99")
    assert study.ask().number == 1


def test_checkpoints_need_a_place_which_can_be_given_later(postgres):
    study = ft.Study("s", storage=postgres, horizon=2)
    with pytest.raises(ft.StorageError, match=r"needs a place.*checkpoints="):
        run(study, climb, trials=1)
    assert states(study) == ["waiting"]
    ft.Study("s", storage=postgres, checkpoints="saved")
    assert run(study, climb, trials=1).best.value == study.load_state()
    with pytest.raises(ft.InvalidArgumentError, match="is stored with checkpoints="):
        ft.Study("s", storage=postgres, checkpoints="elsewhere")


def test_a_host_that_lacks_the_checkpoint_folder_stops_and_discards_nothing(postgres):
    study = ft.Study("s", storage=postgres, horizon=4, checkpoints="saved")
    run(study, climb, trials=1, budget=2)
    Path("saved").rename("unmounted")
    with pytest.raises(ft.StorageError, match="a folder that they all mount"):
        run(ft.Study("s", storage=postgres, checkpoints="saved"), climb, trials=1)
    Path("unmounted").rename("saved")
    assert run(study, climb, trials=1).steps == 4


def test_names_and_values_stay_text(postgres):
    text = "a%s %(b)s '; DROP TABLE forktune_events; -- \\ é 🍴"
    trial = ft.Study(text, storage=postgres).ask(lease=60)
    trial.set_attr(text, text + "\0")
    assert ft.load(None, postgres).trials[0].attrs == {text: text + "\0"}
    with pytest.raises(ft.StorageError, match="NUL"):
        ft.Study("a\0b", storage=postgres)


@pytest.mark.parametrize("scheme", ["postgres", "postgresql+psycopg2", " POSTGRESQL"])
def test_the_spellings_of_other_tools_are_understood(postgres, scheme):
    ft.Study("s", storage=postgres)
    assert ft.load(None, postgres.replace("postgresql", scheme, 1)).name == "s"


def test_reading_makes_no_tables_and_needs_no_right_to_write(postgres):
    with pytest.raises(ft.StorageError, match="holds no study"):
        ft.load("s", postgres)
    with pytest.raises(psycopg.errors.UndefinedTable):
        sql(postgres, "SELECT * FROM forktune_format")
    run(ft.Study("s", storage=postgres), lambda trial: 1.0, trials=1)
    read_only = postgres.replace("options=", "options=-cdefault_transaction_read_only%3Don%20")
    assert ft.load("s", read_only).best.value == 1.0
    with pytest.raises(ft.StorageError, match="read-only"):
        ft.load("s", read_only).ask()


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://tester:{secret}@{host}:{closed}/postgres", "Connection refused"),
        ("postgresql://tester:{secret}-wrong@{host}:{port}/postgres", "password authentication"),
        (
            "postgresql://tester@{host}:{port}/postgres?password={secret}x",
            "password authentication",
        ),
        ("postgresql://tester:{secret}@{host}:{port}/none", 'database "none" does not exist'),
        ("postgresql://tester:a@{secret}@{host}:{closed}/postgres", "%40"),
        ("postgresql://tester:{secret}/a@{host}:{closed}/postgres", "%2F"),
        ("postgresql://tester:{secret}%zz@{host}:{closed}/postgres", "not a valid"),
        ("postgresql://tester:{secret}@{host}:{closed}/postgres?colour=red", "not a valid"),
        ("host={host} port={closed} password={secret}", "postgresql:// URL"),
        ("mysql://tester:{secret}@{host}:{closed}/db", "not a mysql:// URL"),
    ],
)
def test_a_mistake_gives_a_quick_error_with_its_cause_and_no_password(postgres_server, url, cause):
    url = url.format(secret=PASSWORD, host=HOST, port=postgres_server.port, closed=closed_port())
    with pytest.raises(ft.ForktuneError, match=cause) as caught:
        ft.Study("s", storage=url)
    assert "kept trying" not in str(caught.value)
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    for verb in ("show", "ask"):
        result = command(verb, url)
        assert (result.exit_code, PASSWORD in result.output) == (1, False)
    assert list(Path().iterdir()) == []


@pytest.mark.slow
def test_a_server_that_never_answers_is_given_up_on():
    with socket.create_server((HOST, 0)) as silent, pytest.raises(ft.StorageError, match="timeout"):
        ft.Study("s", storage=f"postgresql://tester@{HOST}:{silent.getsockname()[1]}/postgres")


def test_the_password_is_in_no_output_export_or_row(postgres):
    Path("s.toml").write_text(
        f"storage = '{postgres}'\ntrials = 1\ncommand = ['echo', '1']\nmetric = '(?P<value>.+)'"
    )
    assert command("run", "s.toml").exit_code == 0
    Path("broken.toml").write_text(f"storage = '{postgres}")
    shown = [repr(ft.load("s", postgres)), str(sql(postgres, "SELECT * FROM forktune_events"))]
    for arguments in (
        ["export", postgres, "out.json"],
        ["explain", postgres],
        ["show", postgres, "--study", "none"],
        ["copy", postgres, postgres],
        ["copy", postgres, postgres, "--as", "second"],
        ["show", postgres],
        ["run", "broken.toml"],
    ):
        shown.append(command(*arguments).output)
    assert all(shown)
    assert [text for text in [*shown, Path("out.json").read_text()] if PASSWORD in text] == []


@pytest.mark.parametrize(
    ("module", "extra", "use"),
    [
        ("psycopg", "postgres", "ft.Study('s', storage='postgresql://127.0.0.1:{port}/db')"),
        ("fsspec", "remote", "ft.Study('s', checkpoints='memory://bucket')"),
        ("ray", "ray", "ft.Study('s').run(print, trials=1, executor='ray')"),
    ],
)
def test_a_missing_extra_gives_its_install_command(launch, module, extra, use):
    output = succeeded(
        launch(f"""
            import sys
            import forktune as ft

            sys.modules[{module!r}] = None
            try:
                {use.format(port=closed_port())}
            except ft.MissingExtraError as error:
                print(error)
        """)
    )
    assert f"pip install '.[{extra}]'" in output
