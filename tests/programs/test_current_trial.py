"""`ft.current_trial()`, in scripts that are started by hand, by `python` and with several ranks."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import forktune as ft

from .scripts import CLIMB, SHARDS, TWO_RANKS, program
from services import HOST, closed_port
from support import ROOT, alive, children, cli, climb, random_study, run, states, story, wait_until

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("launcher", [(), TWO_RANKS], ids=["alone", "two ranks"])
@pytest.mark.parametrize("scheduler", [ft.Pbt(2, sync=True), ft.PromotionAsha(1, 2)], ids=str)
def test_a_script_gives_the_study_that_a_function_does(scheduler, launcher):
    settings = {"horizon": 4, "scheduler": scheduler, "direction": "maximize"}
    expected, study = random_study(storage=":memory:", **settings), random_study(**settings)
    run(expected, climb, trials=5)
    run(study, program(CLIMB, launcher), trials=5)
    assert story(study) == story(expected)
    assert children(study) or "paused" in states(study)
    assert study.load_state() == expected.load_state()


def test_a_study_file_needs_no_space_and_the_last_state_is_kept():
    program(CLIMB.replace("trial.steps()", "trial.steps(3)"))
    Path("study.toml").write_text(f'command = ["{sys.executable}", "train.py"]\ntrials = 2')
    cli("run", "study.toml", check=True)
    study = ft.load()
    assert study.load_state() == study.best.value == pytest.approx(3 * study.best.params["lr"])


def test_run_by_hand_it_takes_the_defaults_and_saves_nothing(launch):
    source = """
        import forktune as ft

        trial = ft.current_trial()
        assert trial is ft.current_trial() and trial.load_state() is None
        trial.set_constraint("size", 1)
        print(trial.suggest_float("lr", 0, 1, default=0.25), trial.suggest_int("width", 1, 9))
        for step in trial.steps():
            with trial.checkpoint_dir() as folder:
                (folder / "weights").touch()
            trial.report([step, 1], step, state=step)
        print(step, folder.exists())
    """
    output, errors = launch(source).communicate()
    assert output.split() == ["0.25", "5", "10", "False"]
    assert "width has no default=" in errors
    assert [path.name for path in Path().iterdir()] == ["script_0.py"]


def test_errors_pruning_and_attributes_come_through():
    source = """
        import forktune as ft

        trial = ft.current_trial()
        trial.set_attr("number", trial.number)
        trial.report(1, 2)
        endings = [lambda: 1 / 0, lambda: trial.prune("Too wide."), lambda: trial.report(1, 1), int]
        endings[trial.number]()
    """
    run(study := random_study(), program(source), trials=4)
    assert states(study) == ["failed", "pruned", "failed", "complete"]
    assert [trial.attrs["number"] for trial in study.trials] == [0, 1, 2, 3]
    reasons = ["ZeroDivisionError", "Too wide.", "Step 1 goes back"]
    assert all(reason in study.trials[n].reason for n, reason in enumerate(reasons))


@pytest.mark.parametrize("place", ["folder", "bucket"])
def test_a_checkpoint_has_the_shard_of_every_rank(request, place):
    checkpoints = request.getfixturevalue(place) if place == "bucket" else None
    study = random_study(horizon=4, checkpoints=checkpoints, direction="minimize")
    for budget in (2, 4):
        run(study, program(SHARDS.replace("FAULT", ""), TWO_RANKS), budget=budget)
    assert study.best.reports == {1: 1, 2: 2, 3: 3, 4: 4}
    shards = {path.name: path.read_text() for path in Path(study.fetch_checkpoint()).iterdir()}
    assert shards == {"0": "4", "1": "4"}


@pytest.mark.parametrize("rank", "01")
@pytest.mark.parametrize("death", ["os.kill(os.getpid(), 9)", "1 / 0", "exit(0)"])
def test_one_dead_rank_ends_them_all_and_its_checkpoint_is_never_seen(rank, death):
    fault = f"{death} if (rank, step) == ({rank!r}, 2) else 0"
    study = random_study(horizon=4)
    with pytest.raises(ft.RunFailedError, match=f"Rank {rank} of the program"):
        run(study, program(SHARDS.replace("FAULT", fault), TWO_RANKS, grace=0.2), trials=1)
    assert study.trials[0].reports == {1: 1}
    wait_until(lambda: not any(alive(int(file.stem)) for file in Path().glob("*.pid")))


@pytest.mark.long
def test_the_ddp_example_is_pruned_paused_resumed_and_forked(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += [f"--master-addr={HOST}", f"--master-port={closed_port()}"]
    ddp = ft.Subprocess([*launcher, ROOT / "examples/ddp/train.py"])
    study = random_study(horizon=4, scheduler=ft.PromotionAsha(1, 2))
    for lr in (0.05, 0.001):
        study.enqueue({"lr": lr})
    run(study, ddp, trials=2, budget=3)
    assert ("Paused" in study.explain(0), "Resumed" in study.explain(0)) == (True, True)
    study.stop(1)
    study.stop(0)
    child = study.fork(0, {"lr": 0.02}, step=2)
    run(study, ddp, trials=2)

    assert states(study) == ["pruned", "pruned", "complete"]
    assert study.trials[child].value < study.trials[0].value
    assert study.load_state(child)["optimizer"]["param_groups"][0]["lr"] == 0.02


def test_accelerate_launches_it_too():
    source = "import accelerate; assert accelerate.PartialState().num_processes == 1\n"
    Path("train.py").write_text(source + textwrap.dedent(CLIMB))
    command = [sys.executable, "-m", "accelerate.commands.launch", "--cpu", "train.py"]
    study = random_study(horizon=3)
    run(study, ft.Subprocess(command), trials=1)
    assert study.load_state() == study.best.value


def test_a_stale_variable_is_an_error_and_no_stand_in():
    variables = {"FORKTUNE_SOCKET": "gone", "FORKTUNE_VERSION": ft.__version__}
    command = [sys.executable, "-c", "import forktune; forktune.current_trial()"]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert "cannot reach its trial at gone" in result.stderr
