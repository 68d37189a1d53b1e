import os
import signal
import time
from pathlib import Path

import pytest

from support import alive, memory_study, run, states, wait_until


def test_a_trial_that_kills_its_worker_fails_alone():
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


@pytest.mark.slow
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
    wait_until(lambda: not alive(int(Path("child").read_text())))
