"""Ways to start ranks that would not share a trial. Each works, or names the way that does."""

import multiprocessing
import subprocess
import sys

import pytest

import forktune as ft
from forktune.programs import supervisor

from .scripts import CLIMB, program
from services import HOST, closed_port
from support import climb, random_study, run

THE_WAY = r"calls forktune\.current_trial\(\)"


@pytest.mark.parametrize("rank", "01")
def test_a_study_under_torchrun_is_refused_on_every_rank(monkeypatch, rank):
    monkeypatch.setenv("RANK", rank)
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ft.InvalidArgumentError, match=f"rank {rank} of 2.*{THE_WAY}"):
        run(study := random_study(horizon=2), climb, trials=1)
    assert not study.trials


def test_only_rank_0_may_ask_for_a_trial(monkeypatch):
    study = random_study()
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    with pytest.raises(ft.InvalidArgumentError, match=THE_WAY):
        study.ask()
    monkeypatch.setenv("RANK", "0")
    assert study.ask().number == 0


@pytest.mark.slow
def test_the_tasks_of_srun_may_each_run_the_study_and_their_programs_are_no_ranks(monkeypatch):
    for name, value in {"PROCID": "1", "NTASKS": "2", "STEP_NUM_TASKS": "2"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    run(study := random_study(horizon=2), program(CLIMB), trials=1)
    assert study.load_state() == study.best.value


def _report_in_a_child(trial, errors):
    try:
        trial.report(1, 1)
    except ft.InvalidArgumentError as error:
        errors.put(str(error))


@pytest.mark.slow
@pytest.mark.parametrize("way", ["spawn", "fork", "a script"])
def test_an_objective_cannot_hand_its_trial_to_other_processes(way):
    def objective(trial):
        if way == "a script":
            command = [sys.executable, "-c", "import forktune; forktune.current_trial()"]
            raise RuntimeError(subprocess.run(command, capture_output=True, text=True).stderr)
        context = multiprocessing.get_context(way)
        errors = context.SimpleQueue()
        (child := context.Process(target=_report_in_a_child, args=(trial, errors))).start()
        child.join()
        raise RuntimeError(errors.empty() or errors.get())

    with pytest.raises(ft.RunFailedError, match=THE_WAY):
        run(study := random_study(), objective, trials=1)
    assert not study.trials[0].reports


@pytest.mark.slow
def test_a_program_can_hand_its_trial_to_ranks_that_it_spawns():
    source = """
        import multiprocessing, os, forktune as ft

        def train(rank, trial):
            os.environ.update(RANK=str(rank), WORLD_SIZE="2")
            for step in trial.steps():
                trial.report(rank - step, step, state=step)

        if __name__ == "__main__":
            spawn = multiprocessing.get_context("spawn")
            for rank in range(2):
                spawn.Process(target=train, args=(rank, ft.current_trial())).start()
    """
    run(study := random_study(horizon=2), program(source), trials=1)
    assert (study.best.reports, study.load_state()) == ({1: -1, 2: -2}, 2)


@pytest.mark.slow
@pytest.mark.parametrize("rank", "01")
def test_a_machine_that_was_started_by_hand_is_missed_before_any_report(monkeypatch, rank):
    monkeypatch.setattr(supervisor, "_SECONDS_TO_JOIN", 0.1)
    one_of_two = ["env", f"RANK={rank}", "WORLD_SIZE=2", "LOCAL_WORLD_SIZE=1"]
    with pytest.raises(ft.RunFailedError, match="Only 1 of the program's 2 ranks have joined"):
        run(study := random_study(horizon=2), program(CLIMB, one_of_two), trials=1)
    assert not study.trials[0].reports


@pytest.mark.long
def test_lightning_starts_its_ranks_in_a_slurm_job_of_one_task(monkeypatch):
    source = """
        import forktune as ft, lightning as L, torch

        trial = ft.current_trial()
        fabric = L.Fabric(accelerator="cpu", devices=2, strategy="ddp")
        fabric.launch()
        trial.report(fabric.all_reduce(torch.ones(()), reduce_op="sum"), 1)
    """
    job = {"NTASKS": "1", "JOB_ID": "7", "JOB_NAME": "tune", "NODELIST": HOST}
    for name, value in (job | dict.fromkeys(["PROCID", "LOCALID", "NODEID"], "0")).items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("MASTER_PORT", str(closed_port()))
    run(study := random_study(horizon=1), program(source), trials=1)
    assert study.best.value == 2
