import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import forktune as ft
from forktune import STOP

from services import PATIENCE
from support import alive, growing_limits, memory_study, run, states, succeeded, wait_until

TRAINING = """
    import sys, time
    from pathlib import Path
    import forktune as ft

    def train(trial):
        trained = trial.load_state(init=int)
        for step in trial.steps():
            if step == 4:
                Path(f"{trial.number}.at four").touch()
                while not Path("go").exists():
                    time.sleep(0.01)
            trained += 1
            trial.report(trained, step, state=trained)

    workers = int(sys.argv[1])
    ft.Study("s", horizon=8).run(train, trials=workers + 1, workers=workers, executor=sys.argv[2])
"""


def terminate_every_process_of(driver):
    """As Slurm does, with the driver last."""
    family = driver.children(recursive=True)
    for process in (*family, driver):
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    return [process.pid for process in family]


@pytest.mark.parametrize(
    ("workers", "executor", "whole_job"),
    [(1, "inline", False), (2, "process", False), (2, "process", True)],
)
def test_trials_save_at_their_next_report_and_no_step_is_trained_twice(
    launch, workers, executor, whole_job
):
    driver = launch(TRAINING, workers, executor)
    wait_until(lambda: len(list(Path().glob("*.at four"))) == workers)
    family = terminate_every_process_of(driver) if whole_job else []
    driver.terminate()
    time.sleep(1)
    driver.terminate()  # A second one changes nothing.
    Path("go").touch()
    _, errors = driver.communicate()
    assert (driver.returncode, "got SIGTERM" in errors, "Traceback" in errors) == (143, True, False)
    assert not any(map(alive, family))
    study = ft.load("s")
    assert states(study) == ["waiting"] * workers
    assert [study.load_state(number) for number in range(workers)] == [4] * workers

    succeeded(launch(TRAINING, workers, executor))
    assert [trial.value for trial in study.trials] == [8] * (workers + 1)
    assert run(study, print, trials=1).steps == 8 * (workers + 1)


@pytest.mark.parametrize(
    ("trap", "saved"),
    [
        ("", False),
        ("exit 0", False),
        (
            'echo "forktune: {\\"step\\": 2, \\"value\\": 1, \\"checkpoint\\": \\"two\\"}"; exit',
            True,
        ),
    ],
    ids=["dies", "exits", "saves"],
)
def test_a_program_that_gets_the_signal_too_neither_fails_nor_completes(
    launch, executor, trap, saved
):
    handler = f"trap '{trap}' TERM" if trap else ""
    Path("train.sh").write_text(
        f"""{handler}
        echo 'forktune: {{"step": 1, "value": 1}}'
        sleep 600 & touch begun; wait
        """
    )
    driver = launch(f"""
        import forktune as ft

        program = ft.Subprocess(["sh", "train.sh"])
        ft.Study("s", horizon=9).run(program, trials=2, executor={executor!r})
    """)
    wait_until(lambda: Path("begun").exists() and ft.load("s").trials[0].reports)
    family = driver.children(recursive=True)
    driver.terminate()
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    assert driver.wait() == 143
    [trial] = ft.load("s").trials
    assert (trial.state, trial.checkpoint) == ("waiting", "two" if saved else None)


def test_with_a_handler_of_your_own_that_returns_the_run_returns():
    def objective(trial):
        os.kill(os.getpid(), signal.SIGTERM)
        raise RuntimeError("DataLoader worker is killed by signal: Terminated.")

    heard, study = [], memory_study()
    previous = signal.signal(signal.SIGTERM, lambda number, _: heard.append(number))
    try:
        summary = run(study, objective, trials=3)
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert (heard, summary.stopped_by, states(study)) == ([15], "preempted", ["waiting"])


def test_an_inner_run_hands_no_half_result_to_an_outer_one():
    def inner(trial):
        os.kill(os.getpid(), signal.SIGTERM)
        trial.report(1, 1)

    study = memory_study()
    with pytest.raises(SystemExit, match="143"):
        run(study, lambda _: run(memory_study(), inner, trials=5).best.value, trials=3)
    assert states(study) == ["waiting"]


@pytest.mark.slow
def test_a_worker_that_alone_gets_sigterm_dies_of_it():
    def objective(trial):
        if not Path("once").exists():
            Path("once").touch()
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(600)
        return 1.0

    study = memory_study()
    run(study, objective, trials=1, executor="process")
    assert "killed by SIGTERM" in study.explain()


@pytest.mark.slow
def test_a_fork_of_the_objective_dies_of_sigterm_however_soon_it_comes(executor):
    def objective(trial):
        for _ in range(20):
            if (child := os.fork()) == 0:
                time.sleep(10)
                os._exit(0)
            os.kill(child, signal.SIGTERM)
            assert os.waitpid(child, 0)[1] == signal.SIGTERM
        return 1.0

    assert run(memory_study(), objective, trials=1, executor=executor).states == {"complete": 1}


@pytest.mark.slow
def test_a_program_that_is_slow_to_stop_holds_up_no_other_worker():
    source = """if True:
        import os, pathlib, signal, sys, time
        if os.environ["FORKTUNE_TRIAL"] == "0":
            signal.signal(signal.SIGTERM, lambda *_: pathlib.Path("stopping").touch())
            while not pathlib.Path("served").exists():
                time.sleep(0.01)
            pathlib.Path("left by itself").touch()
        else:
            time.sleep(0.2)
            stopping = pathlib.Path("stopping").exists()
            print('forktune: {"step": 1, "value": 1, "wait": true}'), input()
            if stopping:
                pathlib.Path("served").touch()
    """
    Path("train.py").write_text(source)
    program = ft.Subprocess([sys.executable, "train.py"], grace=PATIENCE)

    def until_it_fails(event):
        if event.state == "failed":
            Path("served").touch()  # If another was too slow, trial 0 must not wait for it.
            return STOP
        return None

    for limit in growing_limits(2):
        for flag in ("stopping", "served", "left by itself"):
            Path(flag).unlink(missing_ok=True)
        study, options = memory_study(), {"trial_timeout": limit, "listeners": [until_it_fails]}
        with suppress(ft.RunFailedError):
            run(study, program, trials=999, workers=2, **options)
        if Path("stopping").exists() and states(study).count("failed") == 1:
            break
    assert Path("left by itself").exists()
