"""PostgreSQL, fsspec and shared disks, as they really behave."""

import os
import pickle
import socket
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import forktune as ft

from services import HOST, Postgres, Relay, sql
from support import climb, random_study, run, states


@pytest.mark.slow
def test_a_failover_to_a_standby_that_is_then_promoted_is_a_delay():
    def objective(trial):
        if trial.number == 1:
            server.crash()
            (server.data / "standby.signal").touch()
            server.start()
            threading.Timer(1, sql, [server.url(), "SELECT pg_promote()"]).start()
        return 1.0

    with Postgres() as server:
        run(study := random_study(storage=server.url()), objective, trials=3)
        assert states(study) == ["complete"] * 3


def test_a_server_that_is_full_at_first_contact_is_waited_for(postgres_server):
    import psycopg

    url = postgres_server.url()
    sql(url, "CREATE ROLE few LOGIN PASSWORD 'x' CONNECTION LIMIT 1")
    sql(url, "CREATE DATABASE few OWNER few")
    own = f"postgresql://few:x@{HOST}:{postgres_server.port}/few"
    threading.Timer(1, psycopg.connect(own).close).start()
    assert run(random_study(storage=own), lambda _: 1.0, trials=1).best.value == 1


def test_any_text_is_stored_in_a_database_of_another_encoding(postgres_server):
    def objective(trial):
        trial.set_attr("note", text)
        return trial.suggest_float(text, 0, 1)

    text = "3 \N{RIGHTWARDS ARROW} 4 \N{ROCKET}"
    sql(postgres_server.url(), "CREATE DATABASE old ENCODING 'LATIN1' TEMPLATE template0")
    url = f"{postgres_server.url().rpartition('/')[0]}/old"
    run(random_study(storage=url), objective, trials=1)
    best = ft.load(storage=url).best
    assert (best.attrs, list(best.params)) == ({"note": text}, [text])


def test_a_server_that_rounds_floats_loses_no_event_of_an_unanswered_commit(postgres_server):
    with Relay(postgres_server.port) as relay:
        url = postgres_server.new_url(relay.port).replace(
            "?options=", "?options=-cextra_float_digits%3D0%20"
        )
        study, heard = random_study(storage=url), []
        relay.cuts += [True] * 30
        run(study, lambda _: 1.0, trials=4, listeners=[heard.append])
    assert [event.trial for event in heard if event.kind == "ended"] == [0, 1, 2, 3]


def test_a_file_url_is_unquoted():
    (folder := Path("my project").resolve()).mkdir()
    run(study := random_study(horizon=1, checkpoints=folder.as_uri()), climb, trials=1)
    assert study.load_state() == study.best.value
    assert (len(list(folder.glob("*/*.zip"))), list(Path().glob("*%*"))) == (1, [])


@pytest.mark.slow
def test_an_sftp_server_that_hangs_up_is_reported():
    with socket.create_server((HOST, 0)) as server:
        threading.Thread(target=lambda: server.accept()[0].close(), daemon=True).start()
        with pytest.raises(ft.StorageError, match="Cannot use sftp://"):
            ft.Study("s", checkpoints=f"sftp://me@{HOST}:{server.getsockname()[1]}/saved")


def test_a_reader_who_may_not_write_sees_later_runs(monkeypatch):
    def add_trials(total):
        code = f"import forktune; forktune.Study('s').run(lambda _: 1, trials={total})"
        subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)

    add_trials(2)
    monkeypatch.setattr(os, "access", lambda *_: False)  # The tests may run as root.
    study = ft.load()
    assert len(study.trials) == 2
    add_trials(5)
    assert len(study.trials) == 5


def test_a_file_on_a_network_disk_is_open_on_one_host_at_a_time(monkeypatch):
    mounts = [("/", "ext4"), (str(Path.cwd()), "nfs4")]
    listing = [SimpleNamespace(mountpoint=place, fstype=kind) for place, kind in mounts]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: listing)
    monkeypatch.setattr(socket, "gethostname", lambda: "login1")
    with random_study(horizon=1) as first:
        run(first, climb, trials=1)
        monkeypatch.setattr(socket, "gethostname", lambda: "login2")
        with pytest.raises(ft.StorageError, match="in use on host 'login1'"):
            ft.load()
        monkeypatch.setattr(socket, "gethostname", lambda: "login1")
    monkeypatch.setattr(socket, "gethostname", lambda: "login2")
    assert len(ft.load().trials) == 1


def test_slurms_word_for_no_gpu_is_no_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "NoDevFiles")
    with pytest.raises(ft.InvalidArgumentError, match="gives 0 GPU"):
        run(random_study(), climb, trials=1, gpus_per_trial=1)


@pytest.mark.slow
def test_state_that_was_saved_on_a_gpu_loads_without_one(monkeypatch):
    import torch

    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:9")
        state = torch.nn.Parameter(torch.arange(3.0))
        with pytest.raises(RuntimeError, match="CUDA"):
            pickle.loads(pickle.dumps(state))
        run(study := random_study(), lambda t: t.report(1, 1, state=state) and None, trials=1)
    assert study.load_state().tolist() == [0, 1, 2]
