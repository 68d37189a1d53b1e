import json
import math
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import forktune as ft
from forktune.cli.plugin_tables import SCHEDULERS

from support import ROOT, children, cli, command, run, states, story

SPACE = '\n[space]\nx = { type = "float", low = 0.1, high = 1.0 }\n'
ON_PATH = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
TABLES = {
    '{ type = "nop" }': ft.NopScheduler(),
    '{ type = "median", min_trials = 2, dispersion = "mad", margin = 0.1 }': ft.MedianPruner(
        min_trials=2, dispersion="mad", margin=0.1
    ),
    '"auto"': ft.Auto(),
    '"dehb"': ft.Dehb(),
    '"asha"': ft.AshaPruner(),
    '"HyperbandPruner"': ft.HyperbandPruner(),
    '"promotion-asha"': ft.PromotionAsha(),
    '{ type = "pasha", reduction_factor = 2 }': ft.Pasha(1, 2),
    '{ type = "patient", patience = 1, min_delta = 0.1, inner = "asha" }': ft.Patient(
        ft.AshaPruner(), 1, min_delta=0.1
    ),
    '{ type = "wilcoxon", alpha = 0.1, min_pairs = 4 }': ft.WilcoxonPruner(0.1, 4),
    '"freeze_thaw"': ft.FreezeThaw(),
    '{ type = "pbt", interval = 2, top_fraction = 0.5, bottom_fraction = 0.6, '
    'perturb.noise = 0.1, restart = "shrink_perturb" }': ft.Pbt(
        2,
        top_fraction=0.5,
        bottom_fraction=0.6,
        perturb=ft.Perturb(noise=0.1),
        restart=ft.ShrinkPerturb(),
    ),
    '{ type = "pb2", interval = 2, sync = true }': ft.Pb2(2, sync=True),
}


def answer(*arguments):
    result = command(arguments[0], "s.toml", *arguments[1:])
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def value(x, seed, step):
    return x + 1 / step + random.Random(f"{x} {seed} {step}").random() / 10 - 1


def test_every_built_in_scheduler_has_a_name_and_a_case():
    exported = (getattr(ft, name) for name in ft.__all__)
    kinds = {kind for kind in exported if isinstance(kind, type) and issubclass(kind, ft.Scheduler)}
    assert kinds - {ft.Scheduler} == set(SCHEDULERS.values()) == set(map(type, TABLES.values()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "replicates"),
    [*((table, 1) for table in TABLES), ('"asha"', 2), (list(TABLES)[-1], 2)],
)
def test_scripts_decide_as_a_run_does(table, replicates):
    def objective(trial):
        x, _ = trial.suggest_float("x", 0.1, 1.0), trial.restart_mode
        for step in trial.steps():
            trial.record_checkpoint(f"{trial.number}.{trial.replicate}@{step}")
            trial.report(value(x, trial.seed, step), step)

    expected = ft.Study(
        "s", storage=":memory:", horizon=6, replicates=replicates, scheduler=TABLES[table]
    )
    run(expected, objective, trials=8)
    assert "nop" in table or states(expected) != ["complete"] * 8

    Path("s.toml").write_text(
        f"horizon = 6\ntrials = 8\nreplicates = {replicates}\nscheduler = {table}{SPACE}"
    )
    while (work := answer("ask"))["trial"] is not None:
        named = ["--attempt", work["attempt"], "--replicate", work["replicate"]]
        assert bool(work["checkpoint"]) == bool(work["start_step"])
        for step in range(work["start_step"] + 1, 7):
            score = value(work["params"]["x"], work["seed"], step)
            saved = ["--checkpoint", f"{work['trial']}.{work['replicate']}@{step}"]
            if (
                answer("report", work["trial"], step, score, *named, *saved)["decision"]
                != "continue"
            ):
                break
        answer("tell", work["trial"], *named)
    assert work == {"trial": None, "status": "done"}
    assert story(ft.load("s")) == story(expected)
    assert ft.load("s").verify() == expected.verify()


@pytest.mark.long
def test_sixteen_shells_lose_and_repeat_nothing():
    Path("s.toml").write_text(f"trials = 48{SPACE}")
    script = r"""
        while work=$(forktune ask s.toml); do
            trial=$(echo "$work" | sed 's/{"trial": \([a-z0-9]*\).*/\1/')
            [ "$trial" = null ] && exit 0
            echo "$trial"
            forktune tell s.toml "$trial" "$trial" > /dev/null || exit 1
        done
        exit 1
    """
    shells = [
        subprocess.Popen(["sh", "-c", script], env=ON_PATH, stdout=subprocess.PIPE)
        for _ in range(16)
    ]
    given = [int(number) for shell in shells for number in shell.communicate()[0].split()]
    assert [shell.returncode for shell in shells] == [0] * 16
    assert sorted(given) == [trial.value for trial in ft.load("s").trials] == list(range(48))


def test_a_repeated_call_is_harmless():
    Path("s.toml").write_text(f'direction = ["minimize", "maximize"]{SPACE}')
    assert answer("ask", "--token", "job 1") == answer("ask", "--token", "job 1")
    for _ in range(2):
        assert answer("report", 0, 1, "-1e-3", "-inf") == {"decision": "continue", "reason": None}
    assert answer("tell", 0) == answer("tell", 0)
    assert [trial.values for trial in ft.load("s").trials] == [(-0.001, -math.inf)]
    assert "already complete" in command("tell", "s.toml", 0, 1, 2).stderr


def test_a_report_renews_the_lease_and_a_stale_attempt_is_refused(monkeypatch):
    now = [time.time()]
    monkeypatch.setattr("time.time", lambda: now[0])
    Path("s.toml").write_text(f"trials = 1{SPACE}")
    first = answer("ask", "--lease", 100)
    for step in (1, 2):
        now[0] += 80
        assert answer("ask") == {"trial": None, "status": "wait"}
        answer("report", 0, step, 0.5, "--checkpoint", f"at {step}")
    now[0] += 101
    second = answer("ask")
    assert second == first | {"attempt": 1, "start_step": 2, "checkpoint": "at 2"}
    for late in (["report", "s.toml", 0, 3, 9], ["tell", "s.toml", 0, 9]):
        assert command(*late, "--attempt", 0).exit_code == 3
    assert answer("tell", 0, "--failed", "no memory", "--attempt", 1)["state"] == "failed"
    assert ft.load("s").trials[0].reports == {1: 0.5, 2: 0.5}


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["report", 0, 1, "good"], 2, "'good' is not a valid float"),
        (["report", 0, 1, 1, 2], 1, "2 value(s)"),
        (["report", 5, 1, 1], 1, "no trial 5"),
        (["report", 0, 1, 1, "--attempt", 4], 1, "one that ask gave"),
        (["tell", 0, 1, "--failed", "x"], 2, "not both"),
        (["ask", "--lease", 0], 1, "lease must be above 0"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(arguments, status, message):
    Path("s.toml").write_text(SPACE)
    answer("ask")
    result = command(arguments[0], "s.toml", *arguments[1:])
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr
    assert [(trial.state, trial.reports) for trial in ft.load("s").trials] == [("running", {})]


def test_a_scheduler_that_the_log_cannot_rebuild_is_refused():
    class Mine(ft.Scheduler):
        def on_report(self, study, trial, step, values):
            return ft.Continue()

    study = ft.Study("s", scheduler=Mine())
    Path("s.toml").write_text(SPACE)
    assert "Mine, cannot be made again" in command("ask", "s.toml").stderr
    assert study.trials == []


def test_a_runs_own_trial_cannot_be_told_from_outside():
    Path("s.toml").write_text(SPACE)
    refusals = []
    run(
        ft.Study("s"),
        lambda _: refusals.append(cli("tell", "s.toml", 0, 9).stderr) or 1.0,
        trials=1,
    )
    assert "belongs to a run" in refusals[0]


def example(name):
    return shutil.copytree(ROOT / "examples" / name, name, ignore=shutil.ignore_patterns("*.db*"))


@pytest.mark.slow
def test_the_shell_example_forks_and_keeps_its_mutations():
    cli("run", Path(example("shell_pbt"), "study.toml"), check=True)
    study = ft.load("shell", "shell_pbt/forktune.db")
    assert len(children(study)) == 6
    for child in children(study):
        lr, before = child.params["lr"], study.trials[child.parent].reports[child.start_step]
        assert child.reports[child.start_step + 1] == pytest.approx(before * (1 - lr) + lr**2)


def test_the_unchanged_program_is_pruned():
    cli("run", Path(example("unchanged_program"), "study.toml"), check=True)
    study = ft.load("unchanged", "unchanged_program/forktune.db")
    assert set(states(study)) == {"complete", "pruned"}
    assert study.best.value == pytest.approx(
        9 * (1 - 2 * study.best.params["rate"]) ** 18, rel=1e-3, abs=1e-12
    )


@pytest.mark.long
def test_the_job_scripts_share_a_study():
    folder = example("job_scripts")
    jobs = [subprocess.Popen(["sh", "job.sh"], cwd=folder, env=ON_PATH) for _ in range(3)]
    assert [job.wait() for job in jobs] == [0] * 3
    study = ft.load("jobs", "job_scripts/forktune.db")
    assert (len(study.trials), set(states(study))) == (8, {"complete", "paused"})
    assert study.best.value == pytest.approx(study.best.params["x"] ** 2 + 1 / 4, rel=1e-4)


def test_a_job_sets_constraints():
    Path("s.toml").write_text(f"trials = 2{SPACE}")
    answer("report", answer("ask")["trial"], 1, 0.1, "--constraint", "size=3")
    answer("tell", 0)
    answer("tell", answer("ask")["trial"], 0.9, "--constraint", "size=-1")
    assert [trial.constraints for trial in ft.load("s").trials] == [{"size": 3}, {"size": -1}]
    assert ft.load("s").best.number == 1
    assert "NAME=NUMBER" in command("tell", "s.toml", 1, "--constraint", "size").stderr
