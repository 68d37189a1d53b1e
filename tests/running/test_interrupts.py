import os
import signal
from pathlib import Path

import pytest

import forktune as ft

from services import PATIENCE
from support import alive, memory_study, run, states, succeeded, wait_until

LONG_TRIALS = """
    import os, subprocess, sys, time
    from pathlib import Path
    import forktune as ft

    def objective(trial):
        if Path("hurry").exists():
            return trial.suggest_float("x", 0, 1)
        pids = [os.getpid()]
        if sys.argv[2] == "process":
            pids.append(subprocess.Popen(["sleep", "600"]).pid)
        Path(f"{trial.number}.tmp").write_text(" ".join(map(str, pids)))
        os.rename(f"{trial.number}.tmp", f"{trial.number}.pids")
        if sys.argv[2] == "process":
            sum(range(10**13))  # It holds the GIL, so no thread of this process can act.
        # Python handles a signal that arrives just as a sleep begins only once that sleep is over.
        for _ in range(600):
            time.sleep(1)

    ft.Study("s").run(
        objective, trials=4, workers=int(sys.argv[1]), executor=sys.argv[2], preemption_grace=0.5
    )
"""


def start_long_trials(launch, workers, executor):
    for old in Path().glob("*.pids"):
        old.unlink()
    driver = launch(LONG_TRIALS, workers, executor, start_new_session=True)
    wait_until(lambda: len(list(Path().glob("*.pids"))) == workers)
    pids = [int(pid) for file in Path().glob("*.pids") for pid in file.read_text().split()]
    return driver, pids + [child.pid for child in driver.children(recursive=True)]


@pytest.mark.parametrize(("workers", "executor"), [(4, "process"), (1, "inline")])
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_an_interrupt_leaves_nothing_running_and_loses_nothing(
    launch, workers, executor, number, status
):
    driver, pids = start_long_trials(launch, workers, executor)
    os.killpg(driver.pid, number)  # A terminal signals the whole foreground group.
    _, errors = driver.communicate(timeout=PATIENCE)
    assert driver.returncode == status
    assert "Traceback" not in errors
    wait_until(lambda: not any(map(alive, pids)))
    assert states(ft.load("s")) == ["waiting"] * workers

    Path("hurry").touch()
    succeeded(launch(LONG_TRIALS, workers, executor))
    assert states(ft.load("s")) == ["complete"] * 4


@pytest.mark.parametrize(
    ("executor", "number", "first"),
    [
        ("process", signal.SIGKILL, "complete"),
        ("inline", signal.SIGINT, "complete"),
        ("inline", signal.SIGKILL, "failed"),
    ],
)
def test_only_a_death_that_the_objective_may_have_caused_counts(launch, executor, number, first):
    for _ in range(3):
        driver, pids = start_long_trials(launch, 1, executor)
        driver.send_signal(number)
        wait_until(lambda pids=pids: not any(map(alive, pids)))
    Path("hurry").touch()
    succeeded(launch(LONG_TRIALS, 1, executor))
    assert states(ft.load("s")) == [first] + ["complete"] * 3


def test_a_users_own_sigterm_handler_still_runs_and_fails_no_trial(launch):
    driver = launch("""
        import os, signal, sys, time
        import forktune as ft

        signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
        silent = lambda _: (os.kill(os.getpid(), 15), time.sleep(600))
        ft.Study("s").run(silent, trials=2, preemption_grace=0.1)
    """)
    driver.communicate()
    assert (driver.returncode, states(ft.load("s"))) == (7, ["waiting"])


def test_keyboard_interrupt_reaches_the_caller(executor):
    def objective(trial):
        raise KeyboardInterrupt

    study = memory_study()
    with pytest.raises(KeyboardInterrupt):
        run(study, objective, trials=3, executor=executor)
    assert states(study) == ["waiting"]
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def test_an_interrupt_in_a_nested_run_ends_the_outer_one_too():
    def inner(trial):
        raise KeyboardInterrupt

    study = memory_study()
    with pytest.raises(KeyboardInterrupt):
        run(study, lambda trial: run(memory_study(), inner, trials=1), trials=3)
    assert states(study) == ["waiting"]
