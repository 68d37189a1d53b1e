"""The port for ranks on other machines admits none but them. Here it is on loopback."""

import json
import os
import pickle
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

import forktune as ft
from forktune.programs.channel import Key
from forktune.running.launchers import names_a_launcher

from .scripts import CLIMB, program
from services import HOST
from support import random_study, run, succeeded, wait_until

pytest.importorskip("cryptography")
pytestmark = pytest.mark.slow

DRIVER = """
    import sys, forktune as ft
    program = ft.Subprocess([sys.executable, "train.py"])
    ft.Study("s", horizon=2).run(program, trials=1, progress=False)
"""
# It hands its variables to the test, and trains once that has had its turn.
WAITS = """
    import json, os, time
    from pathlib import Path

    Path("draft").write_text(json.dumps(dict(os.environ)))
    Path("draft").rename("variables")
    while not Path("go").exists():
        time.sleep(0.01)
    os.environ.pop("FORKTUNE_SOCKET") if "FORKTUNE_SECRET_KEY" in os.environ else None
"""


@pytest.fixture
def waiting_trial(launch):
    def start(**variables):
        program(WAITS + CLIMB)
        driver = launch(DRIVER, env=os.environ | variables)
        wait_until(Path("variables").exists)
        return driver, json.loads(Path("variables").read_text())

    return start


class _Touch:
    def __reduce__(self):
        return Path.touch, (Path("unpickled").absolute(),)


def _all_that_comes(connection):
    content = b""
    with connection, suppress(ConnectionError, ssl.SSLError):
        while chunk := connection.recv(4096):
            content += chunk
    return content


def test_a_caller_without_the_secret_learns_nothing_runs_nothing_and_holds_nothing_up(
    waiting_trial,
):
    driver, variables = waiting_trial(FORKTUNE_ADDRESS=HOST)
    key = Key.from_text(variables["FORKTUNE_SECRET_KEY"])
    message = len(pickled := pickle.dumps(_Touch())).to_bytes(8) + pickled
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE

    def call():
        return socket.create_connection((HOST, key.port))

    for opening in (b"", bytes(32), bytes.fromhex(key.secret)[:-1]):
        (caller := context.wrap_socket(call())).sendall(opening + b"\0" * bool(opening) + message)
        assert _all_that_comes(caller) == b""
    (caller := call()).sendall(bytes.fromhex(key.secret) + message)
    assert len(_all_that_comes(caller)) <= 7  # At most an alert of TLS.
    with ExitStack() as idle:
        for _ in range(150):
            idle.enter_context(call())
        Path("go").touch()
        succeeded(driver)
    assert (study := ft.load()).load_state() == study.best.value
    assert not Path("unpickled").exists()
    stored = [path for path in Path().glob("forktune.db*") for path in (path, *path.rglob("*"))]
    text = variables["FORKTUNE_SECRET_KEY"].encode()
    assert not any(text in path.read_bytes() for path in stored if path.is_file())


@pytest.mark.parametrize(
    ("field", "error"), [("fingerprint", "something else answers"), ("secret", "refused the key")]
)
def test_a_rank_with_the_key_of_another_attempt_does_not_join(waiting_trial, field, error):
    driver, variables = waiting_trial(FORKTUNE_ADDRESS=HOST)
    key = Key.from_text(variables["FORKTUNE_SECRET_KEY"])._replace(**{field: "00" * 32})
    command = [sys.executable, "-c", "import forktune; forktune.current_trial()"]
    environment = os.environ | {"FORKTUNE_SECRET_KEY": key.as_text()}
    assert error in subprocess.run(command, env=environment, capture_output=True, text=True).stderr
    Path("go").touch()
    succeeded(driver)


def test_a_program_on_one_machine_opens_no_port(waiting_trial):
    driver, variables = waiting_trial()
    assert not psutil.Process(driver.pid).net_connections("inet")
    assert "FORKTUNE_SECRET_KEY" not in variables
    Path("go").touch()
    succeeded(driver)
    for local in ("torchrun --standalone", "torchrun --nnodes 1", "--num_machines=1", "~/.ssh/id"):
        assert not names_a_launcher([local])
    for far in ("/usr/bin/srun", "torchrun --nnodes=1:4", "--num_machines 16", "mpirun -n 2"):
        assert names_a_launcher([far])


def test_an_address_that_is_not_this_machines_is_named(monkeypatch):
    monkeypatch.setenv("FORKTUNE_ADDRESS", "192.0.2.99")
    with pytest.raises(ft.RunFailedError, match=r"FORKTUNE_ADDRESS='192\.0\.2\.99' is no address"):
        run(random_study(horizon=1), program(CLIMB), trials=1)
