"""One trial on both nodes of a real Slurm, started by each of the launchers."""

import json
import sys
import textwrap
from pathlib import Path

import pytest

import forktune as ft

from .scripts import SLOW_AT_3
from services import PATIENCE
from slurm import TABLE
from support import children, states, wait_until

TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
ACCELERATE = f"""
exec {sys.executable} -m accelerate.commands.launch --multi_gpu \\
    --num_machines=2 --num_processes=2 \\
    --machine_rank=$SLURM_NODEID --main_process_ip=$MASTER_ADDR --main_process_port=$MASTER_PORT $1
"""
MODEL = """
import torch
from torch import nn

ROWS = torch.randn(64, 3, dtype=torch.double, generator=torch.Generator().manual_seed(0))

def build():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 1)).double()

def loss_of(model, rows=ROWS):
    return (model(rows[:, :2])[:, 0] - rows[:, 0].sin() * rows[:, 1]).square().mean()
"""
SHARDED = """
import os, socket, time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard

import forktune as ft
from model import ROWS, build, loss_of

rank, ranks = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])
dist.init_process_group("gloo", rank=rank, world_size=ranks)
trial = ft.current_trial()
lr = trial.suggest_float("lr", 1e-3, 0.1, log=True, default=0.002)
model = fully_shard(build())
optimizer = torch.optim.Adam(model.parameters(), lr)
trial.attach(model=model, optimizer=optimizer)
host, own_rows = socket.gethostname(), len(model[0].weight.to_local())
with open("starts", "a") as starts:
    starts.write(f"{trial.number} {trial.start_step} {host} {own_rows}\\n")
for step in trial.steps():
    # Node 2 stalls, in the middle of the first trial, and node 1 waits for it in a collective.
    if step == 4 and host == "node2" and not Path("stalled").exists():
        Path("stalled").touch()
        time.sleep(600)
    loss_of(model, ROWS[rank::ranks]).backward()
    optimizer.step()
    optimizer.zero_grad()
    with torch.no_grad():
        trial.report(loss_of(model).item(), step)
dist.destroy_process_group()
"""


def write(source, command, keys, table=f"{TABLE}nodes_per_trial = 2"):
    Path("train.py").write_text(textwrap.dedent(source))
    command = json.dumps([*command, "train.py"])
    Path("study.toml").write_text(f'command = {command}\ndirection = "minimize"\n{keys}\n{table}\n')


def succeeds(driver):
    assert driver.wait(3 * PATIENCE) == 0, Path("errors").read_text()


@pytest.mark.parametrize(
    ("launcher", "table"),
    [([sys.executable], ""), (TORCHRUN, f"{TABLE}nodes_per_trial = 2")],
    ids=["srun on the login node", "torchrun in a job"],
)
def test_ranks_on_two_nodes_save_when_slurm_preempts_them(slurm, launcher, table):
    write(SLOW_AT_3, ["srun", "--nodes=2", *launcher], "horizon = 5\ntrials = 1", table)
    driver = slurm.run()
    wait_until(lambda: len(list(Path().glob("*.waits"))) == 2)
    assert {path.name.split("-")[0] for path in Path().glob("*.waits")} == {"node1", "node2"}
    slurm.preempt(slurm.nodes[1])
    succeeds(driver)
    assert Path("starts").read_text().split() == ["0", "3"]
    assert (states(study := ft.load()), study.load_state()) == (["complete"], 5)


def test_accelerate_launches_on_two_nodes(slurm):
    source = """
        import socket, forktune as ft
        from accelerate import Accelerator
        from accelerate.utils import gather_object

        accelerator, trial = Accelerator(cpu=True), ft.current_trial()
        seen = gather_object([(socket.gethostname(), trial.suggest_float("lr", 0, 1))])
        trial.report(1, 1, state=sorted(seen))
    """
    Path("launch.sh").write_text(ACCELERATE)
    write(source, ["srun", "sh", "launch.sh"], "horizon = 1\ntrials = 1")
    succeeds(slurm.run())
    lr = (study := ft.load()).best.params["lr"]
    assert study.load_state() == [("node1", lr), ("node2", lr)]


def test_a_sharded_model_is_forked_loses_a_host_and_ends_with_the_weights_of_its_score(slurm):
    Path("model.py").write_text(MODEL)
    keys = 'horizon = 12\nbudget = 24\nscheduler = { type = "auto", fork = true }'
    write(SHARDED, ["srun", sys.executable], keys)
    driver = slurm.run()
    wait_until(Path("stalled").exists)
    [job] = slurm.jobs()
    slurm.lose(slurm.nodes[1], noticed=False)
    wait_until(lambda: set(slurm.jobs("pending")) - {job})
    slurm.restore(slurm.nodes[1])
    succeeds(driver)

    study = ft.load()
    starts = [line.split() for line in Path("starts").read_text().splitlines()]
    assert {(host, rows) for _, _, host, rows in starts} == {("node1", "8"), ("node2", "8")}
    assert ["0", "3", "node2", "8"] in starts
    assert "Lost at step 3" in study.explain(0)
    assert children(study)
    assert "failed" not in states(study)
    assert_scores_are_earned(study)


def assert_scores_are_earned(study):
    exec(MODEL, made := {})
    build, loss_of = made["build"], made["loss_of"]
    (model := build()).load_state_dict(study.load_state()["model"])
    assert loss_of(model).item() == pytest.approx(study.best.value, rel=1e-12)
    # Each score is also what one unbroken process gets by the trial's schedule.
    for trial in (each for each in study.trials if each.reports):
        optimizer = made["torch"].optim.Adam((model := build()).parameters())
        for step in range(trial.step):
            lr = [params["lr"] for start, params in study.schedule(trial.number) if start <= step]
            optimizer.param_groups[0]["lr"] = lr[-1]
            loss_of(model).backward()
            optimizer.step()
            optimizer.zero_grad()
        assert loss_of(model).item() == pytest.approx(trial.value, rel=1e-9)
