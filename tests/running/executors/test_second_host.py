"""Asked work keeps a second host from a SQLite file, as a run does."""

import subprocess
import sys

import pytest

import forktune as ft

from support import execute, states


def on(host, code):
    command = [sys.executable, "-c", f"import forktune as ft; {code}"]
    return subprocess.run(host.command(*command), capture_output=True, text=True)


def test_another_host_may_neither_ask_nor_tell_until_the_first_has_told(hosts):
    first, second = hosts.nodes
    assert on(first, "ft.Study('s').ask(lease=600)").returncode == 0
    for code in ("ft.Study('s').ask()", "ft.load('s').tell(0, 1.0)"):
        assert "A caller of ask on host 'node1'" in on(second, code).stderr
    assert on(first, "ft.load('s').tell(0, 1.0)").returncode == 0
    assert on(second, "s = ft.load('s'); s.tell(s.ask(), 2.0)").returncode == 0
    assert states(ft.load("s")) == ["complete"] * 2


@pytest.mark.parametrize("lease", [None, 600])
@pytest.mark.parametrize("end", ["tell", "error", "stop", "silence"])
def test_the_file_is_free_once_the_asked_trial_is_over(monkeypatch, lease, end):
    def open_elsewhere():
        with monkeypatch.context() as patch:
            patch.setattr("socket.gethostname", lambda: "another-host")
            return states(ft.load("s"))

    study = ft.Study("s", horizon=3)
    trial = study.ask(lease=lease)
    with pytest.raises(ft.StorageError, match="until it tells"):
        open_elsewhere()
    if end == "stop":
        study.stop(trial.number)
        assert trial.report(1.0, 1).stops
    elif end == "silence":
        execute("forktune.db", "UPDATE forktune_leases SET expires = 1")
    else:
        study.tell(trial, **{"value": 1.0} if end == "tell" else {"error": "no"})
    assert len(open_elsewhere()) == 1
    if end == "silence" and not lease:
        assert (study.ask().number, trial.report(1.0, 1).stops) == (1, False)
