import gc
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from pathlib import Path

import psutil
import pytest

import forktune as ft

from support import alive, climb, memory_study, run, states, succeeded, wait_until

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
        time.sleep(600)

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
def test_case_25_an_interrupt_leaves_nothing_running_and_loses_nothing(
    launch, workers, executor, number, status
):
    driver, pids = start_long_trials(launch, workers, executor)
    os.killpg(driver.pid, number)  # A terminal signals the whole foreground group.
    _, errors = driver.communicate(timeout=5)
    assert driver.returncode == status
    assert "Traceback" not in errors
    wait_until(lambda: not any(map(alive, pids)), seconds=5)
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
        wait_until(lambda pids=pids: not any(map(alive, pids)), seconds=5)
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


def test_workers_are_reused_and_gone_afterwards():
    before = set(psutil.Process().children(recursive=True))
    study = memory_study()
    run(study, lambda trial: os.getpid(), trials=20, workers=2)
    pids = {trial.value for trial in study.trials}
    assert len(pids) <= 2
    assert os.getpid() not in pids
    assert set(psutil.Process().children(recursive=True)) == before


def test_case_28_a_trial_that_kills_its_worker_fails_alone():
    def objective(trial):
        with Path("starts").open("a") as starts:
            starts.write(str(trial.number))
        if trial.number == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return 1.0

    study = memory_study()
    run(study, objective, trials=4, workers=2)
    assert states(study) == ["complete", "failed", "complete", "complete"]
    assert "SIGKILL" in study.trials[1].reason
    assert Path("starts").read_text().count("1") == 3


def test_a_new_checkpoint_clears_the_count_of_losses():
    def objective(trial):
        for step in trial.steps():
            trial.record_checkpoint(f"at {step}")
            trial.report(step, step)
            if step < trial.horizon:
                os._exit(1)

    study = memory_study(horizon=6)
    assert run(study, objective, trials=1, executor="process").steps == 6
    assert states(study) == ["complete"]


def test_a_trial_lost_after_its_last_report_still_runs_the_code_after_its_loop():
    def objective(trial):
        w = trial.load_state(init=int)
        for step in trial.steps():
            w += 1
            accuracy = w / 10
            trial.report(accuracy, step, state=w)
        if trial.number == 1 or not Path("died").exists():
            Path("died").touch()
            os._exit(1)
        return accuracy

    study = memory_study(horizon=3)
    run(study, objective, trials=2, executor="process")
    assert [(t.state, t.value) for t in study.trials] == [("complete", 0.3), ("failed", None)]


def test_a_dead_worker_is_noticed_though_its_child_holds_the_pipe():
    def objective(trial):
        if not Path("child").exists():
            if (child := os.fork()) == 0:
                time.sleep(600)
            Path("child").write_text(str(child))
            os._exit(1)
        return 1.0

    assert run(memory_study(), objective, trials=1, executor="process").states == {"complete": 1}
    wait_until(lambda: not alive(int(Path("child").read_text())), seconds=5)


@pytest.mark.parametrize("aged", [False, True])
def test_case_28_an_objectives_locals_are_freed_before_the_next_trial(executor, aged):
    class PruneEven(ft.Scheduler):
        def on_report(self, study, trial, step, values):
            return ft.Continue() if trial.number % 2 else ft.Prune("Even.")

    class Model:
        pass

    models = []

    def objective(trial):
        trial.set_attr("alive", sum(model() is not None for model in models))
        model = Model()
        model.cycle = model
        models.append(weakref.ref(model))
        if aged:
            gc.collect()
        trial.report(0, 1, state=model)
        raise RuntimeError(model)

    study = memory_study(scheduler=PruneEven())
    run(study, objective, trials=4, executor=executor)
    assert states(study) == ["pruned", "failed"] * 2
    assert [trial.attrs["alive"] for trial in study.trials] == [0] * 4


def test_case_29_a_closure_runs_on_workers():
    offset = 40
    assert run(memory_study(), lambda trial: offset + 2, trials=2, workers=2).best.value == 42


def test_case_29_a_script_with_no_main_guard_runs_on_workers_once(launch):
    Path("helper.py").write_text("SCALE = 3")
    output = succeeded(
        launch("""
            import helper
            import forktune as ft

            print("top level")

            class Model:
                weight = 0

            def train(trial):
                model = trial.load_state(init=Model)
                for step in trial.steps():
                    model.weight += helper.SCALE
                    trial.report(model.weight, step, state=model)

            study = ft.Study("s", horizon=2)
            study.run(train, trials=2, workers=2)
            print(study.load_state().weight)
        """)
    )
    assert output.split("\n") == ["top level", "6", ""]


def test_case_29_a_function_from_a_notebook_runs_on_workers(launch):
    # IPython's shell is what runs a notebook's cells.
    output = succeeded(
        launch(
            """
            from IPython.core.interactiveshell import InteractiveShell

            shell = InteractiveShell.instance()
            for cell in [
                "import forktune as ft; offset = 40",
                "def train(trial): return offset + 2",
                "print(ft.Study('s').run(train, trials=2, workers=2).best.value)",
            ]:
                shell.run_cell(cell).raise_error()
        """,
            env=os.environ | {"IPYTHONDIR": "ipython"},
        )
    )
    assert output == "42.0\n"


class Unloadable:
    def __reduce__(self):
        return __import__, ("a_module_that_workers_lack",)


class Explosive:
    def __reduce__(self):
        return os._exit, (9,)


@pytest.mark.parametrize(
    ("held", "cause"),
    [
        (threading.Lock, "cannot be sent.*lock"),
        (memory_study, "cannot be sent.*uses the Study"),
        (Unloadable, "cannot be loaded.*a_module_that_workers_lack"),
        (Explosive, "keep dying.*status 9"),
    ],
)
def test_case_29_an_objective_that_cannot_be_sent_creates_no_trial(held, cause):
    study, thing = memory_study(), held()
    with pytest.raises(ft.ForktuneError, match=cause):
        run(study, lambda trial: id(thing), trials=3, workers=2)
    assert study.trials == []


def test_workers_share_out_the_cores_unless_told_otherwise(monkeypatch):
    def threads():
        objective = lambda trial: int(os.environ["OMP_NUM_THREADS"])  # noqa: E731
        return run(memory_study(), objective, trials=1, workers=2).best.value

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert 1 <= threads() <= max(os.cpu_count() // 2, 1)
    monkeypatch.setenv("OMP_NUM_THREADS", "77")
    assert threads() == 77


def test_an_objective_can_use_processes_of_its_own(executor):
    def objective(trial):
        import multiprocessing

        climb(trial)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            return sum(pool.map(abs, [-1, -2]))

    study = ft.Study("s", horizon=2)
    run(study, objective, trials=2, executor=executor)
    assert [trial.value for trial in study.trials] == [3, 3]


def test_importing_forktune_loads_nothing_heavy():
    probe = "import sys; from forktune import *; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", probe], text=True).split()
    assert "forktune.study" in loaded
    assert not {"numpy", "scipy", "rich", "click", "cloudpickle", "psutil"} & set(loaded)
