import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import forktune as ft

from support import children, cli, climb, memory_study, report_each, run, snapshot


def edit_log(old, new):
    """Change the first event that holds `old`."""
    with closing(sqlite3.connect("forktune.db")) as connection, connection:
        changed = connection.execute(
            "UPDATE forktune_events SET body = replace(body, ?1, ?2) WHERE position = "
            "(SELECT min(position) FROM forktune_events WHERE instr(body, ?1))",
            (old, new),
        )
        assert changed.rowcount == 1


def asha_study():
    with ft.Study("s", direction="maximize", unit="epoch", scheduler=ft.AshaPruner(9)) as study:
        for value in (0.90, 0.905, 0.92, 0.93, 0.94, 0.948, 0.95, 0.96, 0.912):
            study.enqueue({"lr": value / 10})
            study.ask().report(value, 9)
    return study


def test_a_pruned_trial():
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
    assert study.explain(0).splitlines() == [
        "Trial 0 has failed.",
        "Sampled with no parameters.",
        "Paused at step 1: its rung holds 1 of the 3 needed to promote one.",
        "Resumed at step 1: 0 ranked 1st of 3, and the best one continues (0 or better).",
        "Lost at step 2: Its worker exited with status 3.",
        "Resumed at step 1.",
        "Failed at step 3: RuntimeError: out of memory",
    ]
    study.verify()


def test_a_long_story_stays_short():
    study = memory_study(horizon=50, scheduler=ft.Pbt(1, sync=True))
    run(study, climb, trials=2)
    lines = study.explain().splitlines()
    assert len(lines) == 10
    assert "(92 more pauses" in lines[4]
    assert lines[-1] == "Completed at step 50, after 50 reports."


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


def test_verify_names_the_first_decision_that_differs():
    asha_study()
    edit_log('"values":[0.912]', '"values":[0.99]')
    edit_log('"values":[0.93]', '"values":[0.1]')
    result = cli("verify", "forktune.db")
    assert result.returncode == 1
    assert "about trial 3 at epoch 9 differs" in result.stderr
    assert "The log has: no action.\nAshaPruner now gives: Prune. At epoch 9, 0.1" in result.stderr


def test_verify_catches_a_stop_that_the_scheduler_would_not_make():
    asha_study()
    edit_log('"values":[0.912]', '"values":[0.99]')
    with pytest.raises(
        ft.VerificationError, match=r"(?s)trial 8 at epoch 9.*log has: Prune.*no action"
    ):
        ft.load("s").verify()


@pytest.mark.parametrize("sync", [False, True])
@pytest.mark.parametrize("old", ['"mutation":{"lr":0.', '"parent_step":'])
def test_verify_catches_a_changed_fork(sync, old):
    with ft.Study(
        "s", horizon=6, scheduler=ft.Pbt(2, sync=sync), sampler=ft.RandomSampler()
    ) as study:
        run(study, climb, trials=10)
        assert study.verify() > len(children(study)) > 0
    edit_log(old, old + "1")
    with pytest.raises(ft.VerificationError):
        ft.load("s").verify()


def test_verify_catches_a_changed_promotion():
    with ft.Study("s", horizon=9, scheduler=ft.PromotionAsha()) as study:
        report_each(study, [1, 2, 3], step=1)
        assert study.ask(trials=3).number == 0
    edit_log('{"type":"resume","trial":0', '{"type":"resume","trial":1')
    with pytest.raises(ft.VerificationError, match="about trial 1"):
        ft.load("s").verify()


def test_verify_takes_other_wording_for_no_other_decision():
    asha_study()
    edit_log("ranked 7th", "came 7th")
    with pytest.raises(ft.VerificationError, match="No decision differs, but the log was altered"):
        ft.load("s").verify()


# A donor that trained under another scheduler may have saved nothing at the boundary.
@pytest.mark.filterwarnings("ignore:.*has no checkpoint at")
def test_verify_follows_changes_of_scheduler_horizon_and_limits_on_many_workers():
    ft.Study("s", horizon=9, sampler=ft.RandomSampler())
    for trials, scheduler, limits in [
        (10, ft.Pbt(2, bottom_fraction=0.5), {"max_forks": 2}),
        (20, ft.AshaPruner(), {}),
        (30, ft.Pbt(3, sync=True), {"max_forks": 3}),
        (40, ft.PromotionAsha(), {"budget": 240}),
        (50, ft.FreezeThaw(), {}),
    ]:
        study = ft.Study("s", horizon=9 + trials // 20, scheduler=scheduler)
        summary = run(study, climb, trials=trials, workers=3, **limits)
    assert summary.forks_refused > 0
    assert ft.load("s").verify() > 200


def test_a_users_scheduler_must_be_passed_to_be_verified():
    class Threshold(ft.Scheduler):
        bar = 1.0

        def on_report(self, study, trial, step, values):
            return ft.Prune(f"Above {self.bar}.") if values[0] > self.bar else ft.Continue()

    study = ft.Study("s", horizon=4, scheduler=Threshold(), sampler=ft.RandomSampler())
    run(study, climb, trials=5)
    assert "Pruned at step 2: Above 1.0." in cli("explain", "forktune.db", 0).stdout
    assert "pass it again" in cli("verify", "forktune.db").stderr
    assert ft.load("s").verify(Threshold()) > 0
    Threshold.bar = 99
    with pytest.raises(ft.VerificationError, match="trial 0 at step 2"):
        ft.load("s").verify(Threshold())
