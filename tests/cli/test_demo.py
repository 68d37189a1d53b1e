import signal
import subprocess
import sys

import pytest

import forktune as ft
from forktune.cli.demo import task

from support import children, cli, wait_until


@pytest.mark.long
def test_the_demo_sets_forks_beside_searches_without_them_at_equal_training():
    result = cli("demo", check=True)
    study = ft.load(storage="forktune-demo.db")
    rows = {line.split("  ")[0]: line.split() for line in result.stdout.splitlines()}
    assert children(study)
    assert f"{study.best.value:.4f}" in rows["Auto(fork=True)"]
    assert all(
        "480" in rows[name] for name in ("Auto(fork=True)", "Auto, no forks", "random search")
    )
    assert study.best.parent is not None
    assert study.best.value < float(rows["Auto, no forks"][-3])
    assert study.load_state().evaluate(task()[0].validation)[0] == study.best.value
    assert cli(*result.stdout.rpartition("forktune ")[2].split(), check=True).stdout


@pytest.mark.long
def test_the_pbt_demo_continues_after_ctrl_c():
    def has_forked():
        try:
            return children(ft.load("shifted-digits-pbt", "forktune-demo.db"))
        except ft.StorageError:
            return False

    first = subprocess.Popen(
        [sys.executable, "-m", "forktune", "demo", "--pbt"], stderr=subprocess.PIPE
    )
    try:
        wait_until(has_forked)
    finally:
        first.send_signal(signal.SIGINT)
        first.communicate()
    assert first.returncode == 130
    before = ft.load(storage="forktune-demo.db").trials

    result = cli("demo", "--pbt", check=True)
    study = ft.load(storage="forktune-demo.db")
    assert "continuing from" in result.stderr
    after = study.trials
    assert all(old.reports.items() <= after[old.number].reports.items() for old in before)
    assert {trial.state for trial in after} == {"complete", "pruned"}
    for child in children(study):
        # It carries on from the donor's weights: an untrained network's loss is about 2.3.
        assert child.start_step > 0
        assert child.reports[child.start_step + 1] < 1.8
    rows = {line.split("  ")[0]: line.split() for line in result.stdout.splitlines()}
    assert f"{study.best.value:.4f}" in rows["PBT"]
    assert all(str(start) in rows for start, _ in study.schedule())
    assert all(float(rows[name][-1].rstrip("%")) > 85 for name in ("PBT", "random search"))
