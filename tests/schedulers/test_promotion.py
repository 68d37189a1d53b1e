import math

import pytest

import forktune as ft

from curves import power_law
from support import (
    new_study,
    run,
    states,
)

pytestmark = pytest.mark.usefixtures("everywhere")


def pause_each(study, values, step=1):
    members = [study.ask() for _ in values]
    for member, value in zip(members, values, strict=True):
        member.record_checkpoint(f"{member.number}@{step}")
        member.report(value, step)


def test_promotion_takes_the_best_from_the_highest_rung_first():
    study = new_study(scheduler=ft.PromotionAsha(1, 2))
    members = [study.ask() for _ in range(5)]
    for member, curve in zip(members, [[5], [4, 4], [3, 5], [2], [9]], strict=True):
        for step, value in enumerate(curve, 1):
            member.record_checkpoint(f"{member.number}@{step}")
            member.report(value, step)
    # Trial 1 was alone on the second rung, and is now the better of two.
    assert states(study) == ["paused", "paused", "paused", "running", "paused"]
    resumed = study.ask()
    assert (resumed.number, resumed.start_step, resumed.checkpoint) == (1, 2, "1@2")
    assert study.ask().number == 5


def test_a_paused_trial_is_promoted_once_its_rung_has_filled():
    study = new_study(scheduler=ft.PromotionAsha())
    pause_each(study, [1, 2])
    assert states(study) == ["paused"] * 2
    pause_each(study, [3])
    assert study.ask().number == 0
    pause_each(study, [4, 5, math.nan])
    assert study.ask().number == 1


def test_several_objectives_are_promoted_by_pareto_front():
    study = new_study(direction=["minimize"] * 2, scheduler=ft.PromotionAsha(1, 2, pareto=True))
    pause_each(study, [(9, 0), (10, 1), (0, 9), (1, 10), (math.nan, 0)])
    assert states(study) == ["paused", "paused", "running", "paused", "paused"]
    assert [study.ask().number for _ in range(2)] == [0, 5]


def test_a_later_and_larger_run_takes_up_paused_trials():
    study = new_study(horizon=9, scheduler=ft.PromotionAsha())
    run(study, power_law, trials=5)
    assert states(study).count("complete") == 1
    before = study.trials
    run(study, power_law, trials=60)
    assert any(
        len(new.reports) > len(old.reports) for old, new in zip(before, study.trials, strict=False)
    )
