import math
import os
import random
import zlib
from collections import Counter
from pathlib import Path

import pytest

import forktune as ft
from forktune import schedulers as sch

from support import (
    Place,
    checkpoint_folders,
    execute,
    load,
    new_study,
    run,
    snapshot,
    states,
    stored_study,
    story,
    succeeded,
)

pytestmark = pytest.mark.usefixtures("everywhere")


def power_law(trial):
    """It counts its own steps in the state, so a wrong resume changes its values."""
    floor, height = trial.suggest_float("floor", 0, 1), trial.suggest_float("height", 0.1, 2)
    trained = trial.load_state(init=int)
    for step in trial.steps():
        trained += 1
        trial.report(floor + height / trained, step, state=trained)


def pause_each(study, values, step=1):
    members = [study.ask() for _ in values]
    for member, value in zip(members, values, strict=True):
        member.record_checkpoint(f"{member.number}@{step}")
        member.report(value, step)


def test_case_15_each_of_1000_resumes_runs_exactly_once():
    class TakeTurns(ft.Scheduler):
        forks = False

        def on_report(self, study, trial, step, values):
            return ft.Pause(f"Turn {step} is over.")

        def resume_candidates(self, study):
            paused = study.by_state[ft.TrialState.PAUSED] if len(study.trials) == 10 else []
            return [sch.Resume(number, "Its turn.") for number in paused]

    def objective(trial):
        with Path("starts").open("a") as starts:
            starts.write(f"{trial.number} {trial.start_step} {trial.checkpoint}\n")
        for step in trial.steps():
            trial.record_checkpoint(f"{trial.number}@{step}")
            trial.report(os.getpid(), step)

    study = stored_study(horizon=101, scheduler=TakeTurns())
    assert run(study, objective, trials=10, workers=4).states == {"complete": 10}
    assert Counter(Path("starts").read_text().splitlines()) == Counter(
        f"{number} {step} {f'{number}@{step}' if step else None}"
        for number in range(10)
        for step in range(101)
    )
    assert max(len(set(trial.reports.values())) for trial in study.trials) > 1
    assert study.verify() == 2000


@pytest.mark.parametrize("scheduler", [ft.PromotionAsha(), ft.Pasha(), ft.FreezeThaw()], ids=repr)
def test_paused_trials_resume_in_any_process_after_a_restart(launch, scheduler):
    whole = new_study(horizon=27, scheduler=scheduler)
    summary = run(whole, power_law, trials=30)
    assert summary.states.keys() == {"paused", "complete"}
    assert summary.steps == sum(len(trial.reports) for trial in whole.trials) < 30 * 27 / 1.5

    stored_study(horizon=27, scheduler=scheduler)
    source = f"""
        import sys
        sys.path.insert(0, {str(Path(__file__).parent)!r})
        import forktune as ft
        from test_pausing import power_law

        study = ft.load("s", sys.argv[2])
        study.run(power_law, trials=30, budget=int(sys.argv[1]), executor="process")
    """
    for budget in (summary.steps // 2, 10**6):
        succeeded(launch(source, budget, Place.database))
    study = load()
    assert story(study) == story(whole)
    study.verify()
    assert len(checkpoint_folders()) == summary.states["paused"] + 1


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


def test_promotion_by_pareto_front():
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


def unsaved(trial):
    for step in trial.steps():
        trial.report(random.Random(trial.number).random() + 1 / step, step)


def test_without_checkpoints_promotion_prunes_as_asha_and_freeze_thaw_runs_on():
    def ends(scheduler):
        study = new_study(horizon=9, scheduler=scheduler)
        run(study, unsaved, trials=20)
        return [(trial.state, max(trial.reports)) for trial in study.trials]

    asha = ends(ft.AshaPruner())
    with pytest.warns(ft.ForktuneWarning, match="cannot pause, so it is pruned"):
        assert ends(ft.PromotionAsha()) == asha
    with pytest.warns(ft.ForktuneWarning, match="cannot pause, so it runs on"):
        assert ends(ft.FreezeThaw()) == [("complete", 9)] * 20


def pasha_reach(curve):
    def objective(trial):
        trial.load_state()
        for step in trial.steps():
            trial.report(curve(random.Random(trial.number).random(), step), step, state=0)

    study = new_study(horizon=243, scheduler=ft.Pasha())
    run(study, objective, trials=150)
    study.verify()
    # The one trial that finishes at the end of the run is left out.
    return sorted(max(trial.reports) for trial in study.trials)[-2]


def test_pasha_climbs_only_while_the_ranking_changes():
    assert pasha_reach(lambda level, step: level) == 9
    assert pasha_reach(lambda level, step: level if step < 9 else -level) == 27


def test_pasha_takes_curves_that_cross_and_cross_back_for_noise():
    def crossing_once(level, step):
        return level if step <= 3 else -level

    def zigzag(level, step):
        return {1: 1, 2: -1, 3: 1}.get(step, -10) * level

    assert pasha_reach(crossing_once) > 9
    assert pasha_reach(zigzag) == 9


@pytest.mark.parametrize(
    ("c", "a", "alpha", "times"),
    [
        (0.9, 0.5, 0.7, range(1, 21)),
        (0.1, -2.0, 1.5, range(1, 5)),
        (3.0, -40.0, 0.3, range(1000, 50_000, 1000)),
        (1e300, 1e299, 1.0, range(1, 9)),
    ],
)
def test_fit_pow3_recovers_known_curves(c, a, alpha, times):
    fit = sch.fit_pow3([(t, c - a * t**-alpha) for t in times])
    assert (fit.c, fit.a, fit.alpha) == pytest.approx((c, a, alpha), rel=1e-4)
    assert fit.predict(7) == pytest.approx(c - a * 7**-alpha, rel=1e-4)
    assert fit.trusted


def test_fit_pow3_sees_through_noise():
    rng = random.Random(0)
    fit = sch.fit_pow3([(t, 0.9 - 0.5 * t**-0.7 + rng.gauss(0, 0.005)) for t in range(1, 60)])
    assert (fit.c, fit.sigma, fit.trusted) == (
        pytest.approx(0.9, abs=0.01),
        pytest.approx(0.005, rel=0.3),
        True,
    )


@pytest.mark.parametrize("size", [4, 8, 30])
def test_fit_pow3_is_not_trusted_on_a_line_a_constant_or_noise(size):
    times = range(1, size + 1)
    for shape in (lambda t: 0.1 * t, lambda t: -t, lambda t: 2.0, math.log):
        assert not sch.fit_pow3([(t, shape(t)) for t in times]).trusted
    rng = random.Random(size)
    assert not any(sch.fit_pow3([(t, rng.random()) for t in times]).trusted for _ in range(100))


def test_each_fail_safe_acts_alone():
    shallow = sch.fit_pow3([(10**k, 1 - (10**k) ** -0.08) for k in range(12)])
    assert shallow.alpha == pytest.approx(0.08, rel=1e-3)
    assert shallow.alpha < sch.MIN_ALPHA
    assert not shallow.trusted
    far_off = sch.fit_pow3([(t, 1 - t**-0.5) for t in range(100, 110)])
    assert far_off.alpha > sch.MIN_ALPHA
    assert not far_off.trusted
    assert sch.fit_pow3([(1, 1), (2, 2)]) is sch.fit_pow3([(1, 1), (2, math.nan), (3, 1)]) is None


def show_curve(trial, curve, steps=(1, 2, 3, 4)):
    return [trial.report(curve(step), step, state=0).stops for step in steps]


def test_freeze_thaw_pauses_by_asymptote_and_thaws_when_the_field_falls_behind():
    study = new_study(scheduler=ft.FreezeThaw())
    slow, quick, *others = [study.ask() for _ in range(4)]
    assert not any(show_curve(slow, lambda t: 0.1 + 2 / t))
    assert show_curve(quick, lambda t: 0.3 + 0.1 / t) == [False, False, False, True]
    assert "optimistic asymptote of 0.3 ranked 2nd of 2" in study.trials[1].reason
    assert study.ask().number == 4
    for other in others:
        assert show_curve(other, lambda t: 5 - t)[-1]
    assert "last value of 1 ranked 3rd" in study.trials[2].reason
    thawed = study.ask()
    assert (thawed.number, thawed.start_step) == (1, 4)


@pytest.mark.parametrize(("kappa", "paused"), [(0, True), (3, False)])
def test_kappa_gives_a_noisy_curve_the_benefit_of_the_doubt(kappa, paused):
    study = new_study(scheduler=ft.FreezeThaw(kappa=kappa, min_points=20))
    steps = range(1, 21)
    show_curve(study.ask(), lambda t: 0.5 + 2 / t, steps)
    assert show_curve(study.ask(), lambda t: 0.52 + 2 / t + 0.02 * (-1) ** t, steps)[-1] == paused


def test_freeze_thaw_reads_its_fits_back_rather_than_fitting_again(monkeypatch):
    run(stored_study(horizon=8, scheduler=ft.FreezeThaw()), power_law, trials=6)
    monkeypatch.setattr("scipy.optimize.minimize_scalar", pytest.fail)
    assert load().ask().number == 6


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"kind":"freeze-thaw"', '"kind":"other"', "'other'.*'freeze-thaw'"),
        ('"version":1', '"version":2', "version 2.*version 1"),
    ],
)
def test_a_state_of_another_kind_or_a_newer_version_is_refused(old, new, cause):
    with stored_study(horizon=8, scheduler=ft.FreezeThaw()) as study:
        run(study, power_law, budget=21)
    execute(Place.database, f"UPDATE forktune_events SET body = replace(body, '{old}', '{new}')")
    bodies = execute(Place.database, "SELECT body FROM forktune_events ORDER BY position")
    checksum = zlib.crc32("".join(body for (body,) in bodies).encode())
    execute(Place.database, f"UPDATE forktune_studies SET checksum = {checksum}")
    before = snapshot()
    with load() as study, pytest.raises(ft.SchedulerError, match=cause):
        run(study, power_law, trials=9)
    assert snapshot() == before
