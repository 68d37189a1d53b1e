import sqlite3
from contextlib import closing

import pytest

import forktune as ft

from pruning import asha_study
from support import children, cli, climb, report_each, run


def edit_log(old, new):
    """Change the first event that holds `old`."""
    with closing(sqlite3.connect("forktune.db")) as connection, connection:
        changed = connection.execute(
            "UPDATE forktune_events SET body = replace(body, ?1, ?2) WHERE position = "
            "(SELECT min(position) FROM forktune_events WHERE instr(body, ?1))",
            (old, new),
        )
        assert changed.rowcount == 1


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
        "s",
        horizon=6,
        direction="minimize",
        scheduler=ft.Pbt(2, sync=sync),
        sampler=ft.RandomSampler(),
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
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*has no checkpoint at", "ignore:.*longer-is-worse")
def test_verify_follows_changes_of_scheduler_horizon_and_limits_on_many_workers():
    ft.Study("s", horizon=9, direction="minimize", sampler=ft.RandomSampler())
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
