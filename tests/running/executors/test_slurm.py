"""`forktune run` with a `[cluster]` table, on a real Slurm."""

import re
import signal
import sys
from pathlib import Path

import pytest

import forktune as ft

from slurm import TABLE
from support import ROOT, children, cli, states, wait_until

OBJECTIVE = """
import os, socket, time
from pathlib import Path

def train(trial):
    lr = trial.suggest_float("lr", 0.1, 1.0)
    w = trial.load_state(init=float)
    for step in trial.steps():
        dask_worker = f"{socket.gethostname()} {os.getppid()}"
        Path(f"{os.environ['SLURM_JOB_ID']}.job").write_text(dask_worker)
        time.sleep(0 if Path("hurry").exists() else 0.5)
        w += lr
        trial.report(w, step, state=w)

def one_hangs(trial):
    if trial.number == 0 and not Path("hung").exists():
        Path("hung").touch()
        time.sleep(600)
    train(trial)

def one_is_slow(trial):
    while trial.number == 0 and not Path("hurry").exists():
        time.sleep(0.1)
    return 1.0
"""


def write(keys, cluster="", function="train"):
    Path("job.py").write_text(OBJECTIVE)
    head = f'objective = "job.py:{function}"\ndirection = "maximize"\nworkers = 2\n'
    Path("study.toml").write_text(f"{head}{keys}\n{TABLE}{cluster}")


def said():
    return Path("errors").read_text()


def have_trained():
    return {file.stem for file in Path().glob("*.job")}


def finishes(driver):
    Path("hurry").touch()
    assert driver.wait() == 0, said()
    assert "Traceback" not in said()
    return ft.load()


@pytest.mark.parametrize(
    "search",
    [
        'trials = 6\nscheduler = { type = "pbt", interval = 5, sync = true }',
        'budget = 300\nscheduler = { type = "auto", fork = true }',
    ],
    ids=["pbt", "auto"],
)
def test_a_study_goes_on_through_scancel_and_the_death_of_its_driver(slurm, search):
    write(f"horizon = 30\n{search}")
    driver = slurm.run()
    first = wait_until(lambda: len(have_trained()) == 2 and have_trained())
    slurm.call("scancel", min(first))
    node, dask_worker = wait_until(Path(f"{max(first)}.job").read_text).split()
    slurm.hosts.named(node).call("sh", "-c", f"kill -KILL {dask_worker}")
    wait_until(lambda: len(have_trained()) >= 4)
    driver.kill()
    driver.wait()
    wait_until(lambda: not slurm.jobs())

    study = finishes(slurm.run())
    stories = "".join(study.explain(trial.number) for trial in study.trials)
    assert "was lost" in stories
    assert "job is about to end" in stories or "auto" in search, "Auto may have paused it anyway"
    assert "failed" not in states(study)
    assert (study.best.step, bool(children(study)), study.verify() > 0) == (30, True, True)


def test_a_trial_saves_before_the_wall_time_and_one_that_cannot_is_retried(slurm):
    write("horizon = 400\ntrials = 2", 'walltime = "00:01:00"', "one_hangs")
    driver = slurm.run()
    wait_until(lambda: len(slurm.jobs("timeout")) == 1)
    study = finishes(driver)
    assert states(study) == ["complete"] * 2
    assert "Lost at step 0" in study.explain(0)
    assert "job is about to end" in study.explain(1)
    assert "801 steps" in said(), "the attempt that hung costs one, and no step is repeated"


def test_it_starts_with_the_first_worker_shows_the_queue_and_gives_back_the_idle(slurm):
    write("trials = 3", "job_cpu = 4", "one_is_slow")
    Path("study.toml").write_text(
        Path("study.toml").read_text().replace("workers = 2", "workers = 4")
    )
    driver = slurm.run()
    wait_until(lambda: re.search(r"2 jobs running, 2 queued \(.*Resources", said()))
    wait_until(lambda: len(slurm.jobs()) == 1)
    assert states(ft.load()) == ["running", "complete", "complete"]
    assert states(finishes(driver)) == ["complete"] * 3


def test_only_the_holder_of_its_keys_can_reach_it_and_it_serves_no_page(slurm):
    write("horizon = 9000\ntrials = 2", "processes = 2\ncores = 2")
    Path("study.toml").write_text(Path("study.toml").read_text().replace("cores = 1\n", ""))
    driver = slurm.run()
    wait_until(lambda: have_trained() and states(ft.load()) == ["running"] * 2)
    assert len(slurm.jobs()) == 1
    keys = list(Path().glob("study.jobs/.keys*/*")) + list(Path().glob("study.jobs/.keys*/.*"))
    assert keys
    assert not any(key.stat().st_mode & 0o077 for key in keys)
    probe = """if True:
        import socket, ssl, psutil, sys
        from http.client import HTTPConnection

        for each in psutil.net_connections("tcp"):
            if each.status == "LISTEN" and "python" in psutil.Process(each.pid).name():
                try:
                    (page := HTTPConnection(*each.laddr, timeout=60)).request("GET", "/health")
                    print(each.laddr.ip, page.getresponse().status)
                except OSError:
                    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
                    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
                    try:
                        stranger = context.wrap_socket(socket.create_connection(each.laddr))
                        print("answered" if stranger.recv(1) else "refused")
                    except OSError:
                        print("refused")
    """
    hosts = (slurm.hosts.login, *slurm.nodes)
    found = sorted("".join(host.call(sys.executable, "-c", probe) for host in hosts).splitlines())
    assert found == ["127.0.0.1 404"] * 2 + ["refused"] * 2
    driver.send_signal(signal.SIGINT)
    assert driver.wait() == 130


@pytest.mark.parametrize(
    ("cluster", "words"),
    [
        ('queue = "nowhere"', "invalid partition specified: nowhere"),
        ('job_script_prologue = ["module load cuda || exit 3"]', "module: command not found"),
    ],
    ids=["refused", "dies"],
)
def test_a_job_that_cannot_start_is_reported_in_slurms_words(slurm, cluster, words):
    write("trials = 1\nhorizon = 1", cluster)
    assert slurm.run().wait() == 1
    assert (words in said(), "Traceback" in said()) == (True, False), said()
    assert "FAILED (NonZeroExitCode)" in said() or "sbatch refused" in said()


def test_the_manuals_study_file_runs(slurm):
    text = re.search(r"```toml\n(.*?)```", (ROOT / "docs/clusters.md").read_text(), re.DOTALL)[1]
    assert len(text.splitlines()) < 20
    # This cluster has no such partition, disk or GPUs.
    text = re.sub(r"^(queue|storage|job_extra_directives|interface) .*\n", "", text, flags=re.M)
    Path("study.toml").write_text(f'{text}interface = "eth0"\n')
    Path("train.py").write_text(OBJECTIVE)
    Path("hurry").touch()
    assert finishes(slurm.run()).best.state == "complete"


def test_the_manuals_job_script_saves_at_its_notice_and_is_requeued(slurm):
    script = re.search(r"#!/bin/bash.*?(?=```)", (ROOT / "docs/clusters.md").read_text(), re.DOTALL)
    text = re.sub(r"#SBATCH --gpus.*\n", "", script[0])
    Path("job.sh").write_text(text.replace("forktune run", f"{sys.executable} -m forktune run"))
    Path("job.py").write_text(OBJECTIVE)
    Path("study.toml").write_text('objective = "job.py:train"\ntrials = 1\nhorizon = 1000')
    job = slurm.call("sbatch", "--parsable", "--array=1", "job.sh").strip()
    wait_until(have_trained)
    slurm.call("scancel", "--batch", "--signal=USR1", job)
    wait_until(lambda: slurm.jobs("pending"))
    study = ft.load()
    assert (states(study), study.load_state()) == (["waiting"], study.best.value)
    slurm.reset()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"slurm"', '"slrum"', "must be 'slurm' or"),
        ('type = "slurm"', "", "needs a type"),
        ("cores = 1", "", "needs cores and memory"),
        ("cores = 1", "cores = 1\nwall_time = 5", "Did you mean 'walltime'"),
        ("cores = 1", "cores = 1\nbudget = 5", "'budget' is inside [cluster]"),
        ('"1GB"', "16", 'such as "16GB"'),
        ('"slurm"', '"LSF"\nuse_stdin = true', "needs bsub"),
    ],
)
@pytest.mark.slow
def test_a_bad_table_is_refused_before_anything_is_made(old, new, message):
    write("trials = 1")
    Path("study.toml").write_text(Path("study.toml").read_text().replace(old, new))
    result = cli("run", "study.toml")
    assert (result.returncode, message in result.stderr) == (1, True), result.stderr
    assert {path.name for path in Path().iterdir()} - {"__pycache__"} == {"job.py", "study.toml"}
