"""`nodes_per_trial`, on a real Slurm. tests/programs has `current_trial` across machines."""

import json
import os
import re
import sys
from pathlib import Path

import pytest

import forktune as ft

from slurm import TABLE
from support import ROOT, command, states, wait_until

# One process a node. Each needs the other's word for every step.
PROGRAM = """
import json, os, socket, time
from pathlib import Path

place = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if is_first := os.environ["SLURM_PROCID"] == "0":
    peer = socket.create_server(place).accept()[0]
else:
    while (peer := socket.socket()).connect_ex(place):
        time.sleep(0.05)
for step in range(int(os.environ["FORKTUNE_START_STEP"]) + 1, 5):
    while step == 3 and not Path("go").exists():
        Path(f"waiting on {socket.gethostname()}").touch()
        time.sleep(0.05)
    peer.send(b"!")
    assert peer.recv(1)
    if is_first:
        (saved := Path(os.environ["FORKTUNE_CHECKPOINT_DIR"], str(step))).touch()
        print("forktune:", json.dumps({"step": step, "value": step, "checkpoint": str(saved)}))
"""
# It gives up when it is told to, as a program does whose collective has timed out.
SCRIPT = f"""
srun {sys.executable} train.py &
while kill -0 $! 2>&-; do
    [ -e "break $SLURM_JOB_ID" ] && echo "the other rank is silent" && exit 1
    sleep 0.1
done
wait $!
"""
RANKS = """
import json, os, socket
import torch.distributed as dist

dist.init_process_group("gloo")
dist.all_gather_object(hosts := [None] * dist.get_world_size(), socket.gethostname())
if dist.get_rank() == 0:
    open("hosts", "w").write(json.dumps(sorted(hosts)))
    print('forktune: {"value": 1}')
dist.destroy_process_group()
"""


def write(arguments, keys="", nodes=2):
    head = f'command = {json.dumps(arguments)}\ndirection = "maximize"\ntrials = 1\n{keys}\n'
    Path("study.toml").write_text(f"{head}{TABLE}nodes_per_trial = {nodes}\n")


def said():
    return Path("errors").read_text()


def test_the_manuals_torchrun_needs_no_option_to_find_the_other_node(slurm):
    Path("train.py").write_text(RANKS)
    text = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/clusters.md").read_text(), re.DOTALL)[1]
    # This cluster is smaller, and the study needs only one trial.
    text = re.sub(r"^(budget|workers|scheduler|job_extra_directives) .*\n", "", text, flags=re.M)
    text = (
        text.replace("node=4", "node=1").replace("cores = 32", "cores = 1").replace("200GB", "1GB")
    )
    Path("study.toml").write_text(f'trials = 1\n{text}interface = "eth0"\n')
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    assert slurm.run(env=os.environ | {"PATH": path}).wait() == 0, said()
    assert json.loads(Path("hosts").read_text()) == ["node1", "node2"]


@pytest.mark.parametrize(
    ("nodes", "arguments", "lines"),
    [
        (1, [], ["node1 none"]),
        (
            2,
            ["srun", "--ntasks-per-node=2", "--cpus-per-task=1"],
            ["node1 4", "node1 4", "node2 4", "node2 4"],
        ),
    ],
)
def test_the_launcher_decides_the_number_of_ranks(slurm, nodes, arguments, lines):
    """Lightning starts no ranks of its own where SLURM_NTASKS is set."""
    script = """echo $(hostname) ${SLURM_NTASKS:-none} >>seen; echo 'forktune: {"value": 1}'"""
    Path("rank.sh").write_text(script.replace("echo 'f", '[ "$SLURM_PROCID" != 0 ] || echo \'f'))
    write([*arguments, "sh", "rank.sh"], nodes=nodes)
    text = Path("study.toml").read_text()
    Path("study.toml").write_text(text.replace("cores = 1", "cores = 2"))
    assert slurm.run().wait() == 0, said()
    assert sorted(Path("seen").read_text().splitlines()) == lines


@pytest.mark.parametrize(("lost", "noticed"), [(0, True), (1, False), (None, False)])
def test_a_trial_outlives_a_node_and_fails_only_by_its_own_fault(slurm, lost, noticed):
    Path("train.py").write_text(PROGRAM)
    Path("train.sh").write_text(SCRIPT)
    write(["sh", "train.sh"], "horizon = 4")
    driver = slurm.run()
    wait_until(lambda: len(list(Path().glob("waiting on *"))) == 2)
    wait_until(lambda: ft.load().trials[0].reports.get(2))
    [job] = slurm.jobs()
    if lost is not None:
        slurm.lose(slurm.nodes[lost], noticed=noticed)
    Path(f"break {job}").touch()
    if lost is None:
        assert (driver.wait(), states(ft.load())) == (1, ["failed"])
        assert "the other rank is silent" in said()
        return
    wait_until(lambda: set(slurm.jobs("pending")) - {job})
    slurm.restore(slurm.nodes[lost])
    Path("go").touch()
    assert driver.wait() == 0, said()
    study = ft.load()
    assert (states(study), study.best.reports) == (["complete"], {1: 1, 2: 2, 3: 3, 4: 4})
    assert ("job lost a node" if lost else "was lost") in study.explain(0)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"srun", ', "", "needs srun in the command"),
        (
            'command = ["srun", "torchrun", "train.py"]',
            'objective = "train.py:f"',
            "needs a program",
        ),
        ('"slurm"', '"pbs"', 'needs type = "slurm"'),
        ("cores = 1", "cores = 2\nprocesses = 2", "Leave out processes"),
        ("trials = 1", "trials = 1\ngpus_per_trial = 1", "--gpus-per-node"),
        ("trial = 2", "trial = 1.5", "cluster.nodes_per_trial must be"),
    ],
)
@pytest.mark.slow
def test_a_study_that_would_leave_nodes_idle_is_refused(old, new, message):
    Path("train.py").write_text("def f(trial):\n    return 1\n")
    write(["srun", "torchrun", "train.py"])
    Path("study.toml").write_text(Path("study.toml").read_text().replace(old, new))
    result = command("run", "study.toml")
    assert (result.exit_code, message in result.output) == (1, True), result.output
    assert not Path("study.jobs").exists()
