"""`FreezeThaw`, and the curve fit that it uses."""

import math
import random

import pytest

import forktune as ft
from forktune import schedulers as sch

from curves import power_law
from support import (
    load,
    new_study,
    run,
    stored_study,
)

pytestmark = pytest.mark.usefixtures("everywhere")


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
