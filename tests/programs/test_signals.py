"""A script that calls `ft.current_trial()` saves when it is preempted, and only then stays."""

import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import forktune as ft

from .scripts import SLOW_AT_3, TWO_RANKS, program
from support import random_study, run, states, wait_until

pytestmark = pytest.mark.slow

DRIVER = """
    import sys, forktune as ft
    ft.Study("s", horizon=5).run(ft.Subprocess(sys.argv[1:], grace=30), trials=1, progress=False)
"""


@pytest.mark.parametrize(
    ("launcher", "whole_job", "number"),
    [((), True, signal.SIGTERM), (TWO_RANKS, False, signal.SIGTERM), ((), False, signal.SIGINT)],
    ids=["the whole job", "two ranks and their launcher", "as LSF does"],
)
def test_a_preempted_script_saves_before_it_leaves(
    launch, monkeypatch, launcher, whole_job, number
):
    if number == signal.SIGINT:
        monkeypatch.setenv("LSB_JOBID", "1")
    program(SLOW_AT_3)
    command = [*launcher, sys.executable, "train.py"]
    driver = launch(DRIVER, *command)
    wait_until(lambda: len(list(Path().glob("*.waits"))) == 1 + bool(launcher))
    family = [each for each in driver.children(recursive=True) if "train.py" in each.cmdline()]
    for process in [*[driver] * whole_job, *family]:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
    assert driver.wait() == 143 * whole_job
    if whole_job:
        assert states(ft.load()) == ["waiting"]
        assert launch(DRIVER, *command).wait() == 0
    assert Path("starts").read_text().split() == ["0", "3"]
    assert (states(study := ft.load()), study.load_state()) == (["complete"], 5)


def test_the_signal_that_a_launcher_sends_after_a_fault_is_no_preemption():
    source = """
        import os, time, forktune as ft

        trial = ft.current_trial()
        trial.report(1, 1, state=1)
        time.sleep(600) if os.environ["RANK"] == "0" else 1 / 0
    """
    as_torchrun = 'export WORLD_SIZE=2; RANK=0 "$@" & RANK=1 "$@"; kill $!; wait; exit 1'
    study = random_study(horizon=3)
    with pytest.raises(ft.RunFailedError, match="ZeroDivisionError"):
        run(study, program(source, ["sh", "-c", as_torchrun, "sh"], grace=600), trials=1)
    assert len(list(Path().glob("*.logs/*/*.log"))) == 1


def test_a_handler_of_its_own_and_its_pools_work_as_ever():
    source = """
        import multiprocessing, signal, forktune as ft

        def note(name):
            ft.current_trial().set_attr(name, 1)

        signal.signal(signal.SIGTERM, own := lambda *_: note("handled"))
        trial = ft.current_trial()
        signal.raise_signal(signal.SIGTERM)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(note, ["pooled"])
        for step in trial.steps():
            trial.report(-step, step, state=step)
    """
    run(study := random_study(horizon=3), program(source), trials=1)
    assert (study.best.attrs, study.best.value) == ({"handled": 1, "pooled": 1}, -3)
    assert len(list(Path().glob("*.logs/*/*.log"))) == 1
