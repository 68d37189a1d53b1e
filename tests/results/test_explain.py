import os
import re
from pathlib import Path

import pytest

import forktune as ft

from pruning import asha_study
from support import cli, climb, memory_study, report_each, run, snapshot


def test_a_pruned_trial_is_told_with_its_rank_and_the_bar():
    assert asha_study().explain(8).splitlines() == [
        "Trial 8 is pruned, with 0.912.",
        "Enqueued with lr=0.0912.",
        "Pruned at epoch 9: 0.912 ranked 7th of 9, and the best 3 continue (0.948 or better).",
    ]


def test_a_fork_names_the_donor_the_checkpoint_and_each_change():
    study = memory_study(horizon=20, scheduler=ft.Pbt(10, perturb=ft.Perturb(1.2, 1.2)))
    study.enqueue({"lr": 0.5, "kind": "wide"})
    report_each(study, [1, 2, 3, 4, 5])
    lines = study.explain(5).splitlines()
    assert lines[:2] == [
        "Trial 5 is waiting.",
        "Forked from trial 0 at step 10, from its checkpoint 0@10.",
    ]
    assert "trial 4's 5 ranked 5th of 5" in lines[2]
    assert lines[3] == "Parameters: lr 0.5 -> 0.6, kind wide (kept)."
    assert "Pruned at step 10: Replaced by trial 5." in study.explain(4)
    assert study.explain().splitlines()[-1] == "Donor to trial 5 (at step 10)."


def test_pauses_losses_and_failures_are_told_in_order():
    def objective(trial):
        trial.load_state()
        for step in trial.steps():
            trial.report(trial.number, step, state=0)
            if step == 2 and not Path("died").exists():
                Path("died").touch()
                os._exit(3)
        raise RuntimeError("out of memory") if trial.number == 0 else SystemExit

    study = memory_study(horizon=3, scheduler=ft.PromotionAsha())
    with pytest.raises(ft.RunFailedError):
        run(study, objective, trials=3, executor="process")
    *story, place = study.explain(0).splitlines()
    assert re.fullmatch(r"Raised in test_explain.py, line \d+: raise RuntimeError.*", place)
    assert story == [
        "Trial 0 has failed.",
        "Sampled with no parameters.",
        "Paused at step 1: its rung holds 1 of the 3 needed to promote one.",
        "Resumed at step 1: 0 ranked 1st of 3, and the best one continues (0 or better).",
        "Lost at step 2: Its worker exited with status 3.",
        "Resumed at step 2.",
        "Failed at step 3: RuntimeError: out of memory",
    ]
    study.verify()


def test_a_long_story_stays_short():
    study = memory_study(horizon=50, scheduler=ft.Pbt(1, sync=True), rehearse=False)
    run(study, climb, trials=2)
    lines = study.explain().splitlines()
    assert len(lines) == 10
    assert "(92 more pauses" in lines[4]
    assert lines[-1] == "Completed at step 50, after 50 reports."


@pytest.mark.slow
def test_the_commands_read_and_write_nothing():
    study = asha_study()
    expected = study.explain(8), study.explain()
    study.close()
    before = snapshot()
    assert cli("explain", "forktune.db", 8).stdout == expected[0] + "\n"
    assert cli("explain", "forktune.db").stdout == expected[1] + "\n"
    assert cli("verify", "forktune.db", check=True).stdout.startswith("Replayed 9 decisions")
    missing = cli("explain", "forktune.db", 99)
    assert (missing.returncode, "no trial 99" in missing.stderr) == (1, True)
    assert snapshot() == before


def test_users_text_stays_text():
    study = ft.Study("s")
    study.tell(study.ask(), error="\x1b[2Jgone")
    assert r"\x1b[2Jgone" in cli("explain", "forktune.db", 0).stdout


@pytest.mark.parametrize(
    "scheduler",
    [ft.AshaPruner(), ft.MedianPruner(), ft.Auto(), ft.Pbt(3, sync=True), ft.FreezeThaw()],
)
@pytest.mark.filterwarnings("ignore::forktune.ForktuneWarning")
def test_an_infeasible_trial_is_told_so_and_not_that_it_is_nan(scheduler):
    def objective(trial):
        x, _ = trial.suggest_float("x", 0, 1), trial.load_state()
        for step in trial.steps():
            trial.set_constraint("latency", x - 0.5)
            trial.report(1 - x + 1 / step, step, state=step)

    study = memory_study(horizon=9, scheduler=scheduler, sampler=ft.RandomSampler())
    run(study, objective, trials=12)
    told = "\n".join(study.explain(trial.number) for trial in study.trials)
    assert "so it ranks behind every feasible trial." in told
    assert re.findall(r"(?i).*\bnan\b.*", told) == []
