"""What sites put around their batch systems. Where the tests' Slurm cannot, a wrapper does it."""

import os
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import forktune as ft
from forktune.running.executors.submissions import job_in

from slurm import TABLE
from support import states, wait_until

OBJECTIVE = """
import os, time
from pathlib import Path

def train(trial):
    for step in trial.steps():
        Path("training").touch()
        time.sleep(0.1 if Path("slow").exists() else 0)
        trial.report(step, step, state=step)
"""
HELD = 'job_extra_directives = ["--hold"]'


def write(cluster="", table=TABLE, horizon=2):
    Path("job.py").write_text(OBJECTIVE)
    head = f'objective = "job.py:train"\ndirection = "maximize"\ntrials = 1\nhorizon = {horizon}\n'
    Path("study.toml").write_text(f"{head}{table}{cluster}")


def said():
    return Path("errors").read_text()


def site(**programs):
    """Return an environment with these shell scripts on its path. `real` is what each hides."""
    (folder := Path("bin").resolve()).mkdir()
    for name, text in programs.items():
        (folder / name).write_text(
            f'#!/bin/bash\nreal() {{ {shutil.which(name)} "$@"; }}\n{text}\n'
        )
        (folder / name).chmod(0o755)
    return os.environ | {"PATH": f"{folder}:{os.environ['PATH']}"}


@pytest.fixture
def bystander(slurm):
    """The id of another job of the user's, with the same name as ours. It must be left alone."""
    job = slurm.call("sbatch", "--parsable", "--hold", "--job-name=forktune", "--wrap=true").strip()
    yield job
    wait_until(lambda: set(slurm.jobs()) <= {job})
    assert slurm.jobs() == [job]
    slurm.call("scancel", job)


def test_a_banner_another_cluster_and_an_odd_folder_change_nothing(slurm, bystander, monkeypatch):
    (folder := Path("""Ann's "50%j" #1 $project""")).mkdir()
    monkeypatch.chdir(folder)
    there = (
        'case "$*" in *--clusters=gpu*) real $(echo "$@" | sed s/--clusters=gpu//);; *) {};; esac'
    )
    environment = site(
        sbatch=f'echo "Welcome to Stampede{bystander}"; echo {bystander}; '
        'real < <(grep -v -e --clusters "$1") | sed "s/$/ on cluster gpu/"; echo "3 days left"',
        squeue=there.format("true"),
        scancel=there.format("touch wrong"),
    )
    write('job_name = "my job"\njob_extra_directives = ["--clusters=gpu", "--begin=now+3"]')
    assert slurm.run(env=environment).wait() == 0, said()
    assert (states(ft.load()), "job-lost" in said()) == (["complete"], False)
    assert (len(list(Path("study.jobs").glob("my job-*.err"))), Path("wrong").exists()) == (
        1,
        False,
    )


@pytest.mark.parametrize(
    ("sbatch", "ending"),
    [
        ('touch busy; until [ -e go ]; do sleep 0.1; done; real "$@"', signal.SIGKILL),
        ('real "$@" >&-; touch busy; echo "Socket timed out" >&2; exit 1', signal.SIGINT),
    ],
    ids=["killed as it submits", "queued with no answer"],
)
def test_no_job_stays_queued(slurm, bystander, sbatch, ending):
    write(HELD)
    # The variables would keep scancel from a queued job, and hide it from squeue.
    filters = {"SCANCEL_STATE": "RUNNING", "SQUEUE_NAMES": "other"}
    driver = slurm.run(env=site(sbatch=sbatch) | filters)
    wait_until(Path("busy").exists)
    driver.send_signal(ending)
    assert driver.wait() in (-9, 130)
    Path("go").touch()
    wait_until(lambda: str(int(bystander) + 1) in slurm.jobs("cancelled"))


def test_a_job_is_cancelled_once_the_controller_answers_again(slurm, bystander):
    write(HELD)
    silent = '[ -e go ] && real "$@" || { echo "Unable to contact slurm controller" >&2; exit 1; }'
    driver = slurm.run(env=site(scancel=silent))
    wait_until(lambda: len(slurm.jobs()) == 2)
    driver.send_signal(signal.SIGINT)
    assert (driver.wait(), "may still be queued" in said()) == (130, True), said()
    Path("go").touch()


def test_a_preempted_job_saves_and_is_replaced(slurm):
    write(horizon=2000)
    Path("slow").touch()
    driver = slurm.run()
    wait_until(Path("training").exists)
    node = slurm.call("squeue", "--noheader", "--format=%N").strip()
    slurm.preempt(slurm.hosts.named(node))
    wait_until(lambda: "job is about to end" in ft.load().explain(0))
    driver.send_signal(signal.SIGTERM)
    assert driver.wait() == 143
    assert ft.load().load_state() == ft.load().best.step


LSF = TABLE.replace("slurm", "lsf") + 'lsf_units = "mb"\n'


def test_lsfs_sigint_ends_one_job_and_not_the_run(slurm):
    """The stand-in for bsub runs the script on the login host."""
    write(table=LSF, horizon=60)
    Path("slow").touch()
    bsub = """cat >script; set -m; bash script &>>log & echo $! >>jobs
        echo "Project 7 has 12 hours left"; echo "Job <$!> is submitted to queue <normal>." """
    driver = slurm.run(env=site(bsub=bsub, bkill='echo "$@" >>killed; kill "$@" 2>&-'))
    wait_until(Path("training").exists)
    job = psutil.Process(int(Path("jobs").read_text()))
    for process in [*job.children(recursive=True), job]:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGINT)
    assert driver.wait() == 0, said()
    assert ("job is about to end" in ft.load().explain(0), "60 steps" in said()) == (True, True)
    assert sorted(Path("killed").read_text().split()) == sorted(Path("jobs").read_text().split())


def test_lsfs_reason_for_a_refusal_is_told(slurm):
    write(table=LSF)
    assert slurm.run(env=site(bsub="echo 'Bad queue 9. Job not submitted.' >&2; exit 255")).wait()
    assert "bsub refused the job:\nBad queue 9" in said()


def test_htcondor_cancels_in_the_pool_that_it_submitted_to(slurm):
    extra = 'disk = "1GB"\ncancel_command_extra = ["-name", "far"]'
    write(extra, TABLE.replace("slurm", "htcondor"))
    submit = "echo '1 job(s) submitted to cluster 42.'; touch busy"
    driver = slurm.run(env=site(condor_submit=submit, condor_rm='echo "$@" >>killed'))
    wait_until(Path("busy").exists)
    driver.send_signal(signal.SIGINT)
    assert (driver.wait(), Path("killed").read_text()) == (130, "-name far 42\n")


@pytest.mark.parametrize("executor", ["inline", "process"])
def test_a_run_inside_an_lsf_job_saves_on_sigint(launch, executor):
    source = """
        import sys, forktune as ft, job
        ft.Study("s", horizon=10**6).run(job.train, trials=1, executor=sys.argv[1])
    """
    write()
    Path("slow").touch()
    driver = launch(source, executor, env=os.environ | {"LSB_JOBID": "7"})
    wait_until(Path("training").exists)
    for process in [*driver.children(recursive=True), driver]:
        process.send_signal(signal.SIGINT)
    assert driver.wait() == 143
    study = ft.load("s")
    assert (states(study), study.load_state()) == (["waiting"], study.best.value)


@pytest.mark.parametrize(
    ("kind", "answer", "job"),
    [
        ("slurm", "Stampede3\n81;gpu\n", ("81", "gpu")),
        ("slurm", "Stampede3\n81\nhours are left\n", None),
        ("pbs", "Gadi 2\n81.gadi-pbs\n9 kSU left\n", ("81.gadi-pbs", "")),
        ("sge", 'Quota: 5\nYour job 81 ("forktune") has been submitted\n', ("81", "")),
    ],
)
def test_only_the_batch_systems_own_words_name_a_job(kind, answer, job):
    assert job_in(kind, answer) == job
