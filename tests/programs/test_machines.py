"""One trial on two hosts, without a batch system. Neither sees the other's processes."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import forktune as ft

from services import PATIENCE
from support import children, climb, random_study, run, states, story, wait_until

pytestmark = pytest.mark.service

# A pipe in the shared folder stands in for ssh. It carries the key, and no other variable.
LAUNCH = 'echo "$FORKTUNE_SECRET_KEY" >pipe; RANK=$1 "$PYTHON" train.py'
DAEMON = """exec 3<>pipe
while read key <&3; do
    while [ -e unplugged ]; do sleep 0.1; done
    FORKTUNE_SECRET_KEY=$key RANK=$0 "$PYTHON" train.py &
done"""
IMPATIENT = "import forktune.programs.channel as channel; channel.SILENCE_SECONDS = 6\n"
DRIVER = """
import sys, forktune as ft
study = ft.Study("s", horizon=4, direction="maximize", sampler=ft.RandomSampler(), {settings})
program = ft.Subprocess(["sh", "launch.sh", sys.argv[1], "--nnodes=2"], grace=1)
study.run(program, trials={trials}, progress=False)
"""
TRAIN = """
import os, socket, time
from pathlib import Path
import forktune as ft

trial, host = ft.current_trial(), socket.gethostname()
lr = trial.suggest_float("lr", 0.1, 1.0)
w = float(Path(trial.checkpoint, host).read_text()) if trial.checkpoint else 0
print(trial.start_step, file=open(f"{host}.starts", "a"))
for step in trial.steps():
    if step == 3 and not Path("faulted").exists():
        FAULT
    w += lr
    with trial.checkpoint_dir() as folder:
        (folder / host).write_text(repr(w))
    trial.report(w, step)
"""
# As in a collective whose other side has gone.
HANGS = 'Path(f"{host}.hangs").touch(); time.sleep(600)'


class TwoHosts:
    def __init__(self, hosts):
        self.near, self.far = hosts.nodes
        self._started = []
        self._variables = os.environ | {
            "PYTHON": sys.executable,
            "WORLD_SIZE": "2",
            "LOCAL_WORLD_SIZE": "1",
        }

    def tune(self, fault="pass", *, far_rank=1, trials=1, settings=""):
        os.mkfifo("pipe")
        Path("launch.sh").write_text(LAUNCH)
        Path("train.py").write_text(IMPATIENT + TRAIN.replace("FAULT", fault))
        Path("tune.py").write_text(IMPATIENT + DRIVER.format(settings=settings, trials=trials))
        self.serve(far_rank)
        return self._start(self.near, sys.executable, "tune.py", 1 - far_rank)

    def serve(self, rank):
        self._start(self.far, "sh", "-c", DAEMON, rank)

    def far_ranks(self):
        return [each for each in self.far.processes() if _is_a_rank(each)]

    def _start(self, host, *arguments):
        with Path(f"{host.name}.errors").open("a") as errors:
            streams = {"stdout": errors, "stderr": subprocess.STDOUT}
            self._started.append(host.start(*arguments, env=self._variables, **streams))
        return self._started[-1]


def _is_a_rank(process):
    try:
        return process.cmdline()[-1:] == ["train.py"]
    except psutil.Error:
        return False


@pytest.fixture
def two(hosts):
    yield (pair := TwoHosts(hosts))
    for node in hosts.nodes:
        if node.is_up:
            node.lose()
    for process in pair._started:
        process.wait()


def both_hang():
    wait_until(lambda: len(list(Path().glob("*.hangs"))) == 2)
    Path("faulted").touch()


def test_two_hosts_give_the_study_that_a_function_does(two):
    expected = random_study(
        storage=":memory:", horizon=4, direction="maximize", scheduler=ft.Pbt(2, sync=True)
    )
    run(expected, climb, trials=5)
    driver = two.tune(far_rank=0, trials=5, settings="scheduler=ft.Pbt(2, sync=True)")
    assert driver.wait(PATIENCE) == 0
    study = ft.load()
    assert story(study) == story(expected)
    assert children(study)
    shards = Path(study.fetch_checkpoint()).iterdir()
    saved = {path.name: float(path.read_text()) for path in shards}
    assert saved == {"node1": study.best.value, "node2": study.best.value}
    assert not two.far_ranks()


@pytest.mark.parametrize(("loss", "far_rank"), [("power", 0), ("cable", 1), ("kill", 1)])
def test_a_lost_host_ends_the_other_ranks_and_the_trial_goes_on(two, loss, far_rank):
    driver = two.tune(HANGS, far_rank=far_rank)
    both_hang()
    if loss == "power":
        two.far.lose()
        wait_until(lambda: len(list(Path().glob("*.logs/*/*.log"))) == 2)
        two.far.restore()
        two.serve(far_rank)
    elif loss == "cable":
        (rank,) = two.far_ranks()
        Path("unplugged").touch()
        two.far.unplug()
        wait_until(lambda: rank not in two.far_ranks())
        two.far.plug_in()
        Path("unplugged").unlink()
    else:
        two.far_ranks()[0].kill()
    assert driver.wait(PATIENCE) == 0
    study = ft.load()
    assert states(study) == ["complete"]
    assert study.best.value == pytest.approx(4 * study.best.params["lr"])
    assert [Path(f"node{n}.starts").read_text().split() for n in "12"] == [["0", "2"]] * 2
    how = "died" if loss == "kill" else "stopped answering"
    assert f"Rank {far_rank} of the program, on node2, {how}" in study.explain(0)


def test_ranks_end_themselves_when_the_host_of_their_command_is_lost(two):
    two.tune(HANGS)
    both_hang()
    two.near.lose()
    wait_until(lambda: not two.far_ranks())


def test_an_error_on_one_host_fails_the_trial_at_once_and_ends_the_other(two):
    assert two.tune('1 / 0 if host == "node1" else time.sleep(600)').wait(PATIENCE) == 1
    assert (states(ft.load()), Path("node1.starts").read_text()) == (["failed"], "0\n")
    assert "ZeroDivisionError" in ft.load().trials[0].reason
    wait_until(lambda: not two.far_ranks())


def test_a_checkpoint_folder_that_one_host_lacks_stops_the_run_and_fails_no_trial(two):
    assert two.tune(settings="checkpoints='/dev/shm/saved'").wait(PATIENCE) == 1
    assert "Rank 1, on node2, does not see /dev/shm/saved" in Path("node1.errors").read_text()
    assert states(ft.load()) == ["waiting"]
