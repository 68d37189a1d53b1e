import math
from collections import Counter
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import forktune as ft

from support import memory_study, run

finite = st.floats(allow_nan=False, allow_infinity=False)
units = st.floats(0, 1)


@st.composite
def numeric_spaces(draw):
    kind = draw(st.sampled_from(["float", "log float", "grid", "int", "log int"]))
    if kind == "float":
        return ft.Float(*sorted([draw(finite), draw(finite)]))
    if kind == "log float":
        ends = st.floats(1e-300, 1e308)
        return ft.Float(*sorted([draw(ends), draw(ends)]), log=True)
    if kind == "grid":
        low, step = draw(st.integers(-100, 100)) / 10, draw(st.sampled_from([0.01, 0.1, 0.25, 3]))
        return ft.Float(low, low + draw(st.floats(0, 50)), step=step)
    ends = st.integers(1 if kind == "log int" else -(2**63), 2**63)
    low, high = sorted([draw(ends), draw(ends)])
    if kind == "log int":
        return ft.Int(low, high, log=True)
    return ft.Int(low, high, step=draw(st.integers(1, 7)))


def assert_in_space(space, value):
    assert type(value) is (int if isinstance(space, ft.Int) else float)
    assert space.low <= value <= space.high
    if isinstance(space, ft.Int):
        assert (value - space.low) % space.step == 0
    elif space.step:
        index = (value - space.low) / space.step
        assert index == pytest.approx(round(index), abs=1e-6)
    assert space.admit(value) == value


def draws(suggest, trials=200):
    study = memory_study()
    run(study, lambda trial: (suggest(trial), 0.0)[1], trials=trials)
    return [trial.params["x"] for trial in study.trials]


@pytest.mark.slow
@given(numeric_spaces(), units)
def test_every_draw_is_in_range_and_on_the_grid(space, unit):
    assert_in_space(space, space.from_unit(unit))


@given(numeric_spaces(), st.floats(allow_nan=False))
def test_any_number_fits_to_a_value_of_the_space(space, number):
    assert_in_space(space, space.fit(number))


@given(numeric_spaces(), units, st.integers(0, 1000))
def test_a_mutation_moves_unless_it_is_at_the_bound_it_heads_for(space, unit, seed):
    old = space.from_unit(unit)
    for factor in (0.8, 1.2):
        new, _ = ft.Perturb(factor, factor).apply(old, space, Random(seed))
        assert_in_space(space, new)
        upward = (factor > 1) == (old >= 0)
        if old == space.fit(math.inf if upward else -math.inf):
            assert new == old
        else:
            assert new > old if upward else new < old


@given(numeric_spaces(), units, st.integers(0, 1000), units, units)
def test_noise_and_resampling_stay_in_the_space(space, unit, seed, noise, resample):
    perturb = ft.Perturb(noise=noise, resample=resample)
    assert_in_space(space, perturb.apply(space.from_unit(unit), space, Random(seed))[0])


def test_a_float_stays_inside_through_1000_mutations():
    space, rng, value, seen = ft.Float(0.1, 0.9), Random(0), 0.5, set()
    for _ in range(1000):
        value, _ = ft.Perturb().apply(value, space, rng)
        seen.add(value)
    assert (min(seen), max(seen)) == (0.1, 0.9)
    assert {ft.Perturb().apply(0.5, space, rng)[0] for _ in range(50)} == {0.4, 0.6}


@pytest.mark.parametrize(
    ("space", "old", "expected"),
    [
        (ft.Int(1, 8), 2, {1, 3}),
        (ft.Int(0, 3), 0, {0, 1}),
        (ft.Int(0, 100, step=10), 10, {0, 20}),
        (ft.Float(0, 1, step=0.1), 0.2, {0.1, 0.3}),
        (ft.Float(-10, -1), -5.0, {-4.0, -6.0}),
    ],
)
def test_small_values_move_by_one_step(space, old, expected):
    rng = Random(0)
    assert {ft.Perturb().apply(old, space, rng)[0] for _ in range(50)} == expected


def test_noise_and_resampling_reach_beyond_the_two_factors():
    space, rng = ft.Float(0, 1), Random(0)
    noisy = [ft.Perturb(1, 1, noise=0.05).apply(0.5, space, rng)[0] for _ in range(2000)]
    assert np.std(noisy) == pytest.approx(0.05, rel=0.1)
    operations = Counter(ft.Perturb(resample=0.25).apply(0.5, space, rng)[1] for _ in range(2000))
    assert operations["resampled"] == pytest.approx(500, rel=0.15)


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda t: t.suggest_float("knob", 0, 1, log=True), "low above 0"),
        (lambda t: t.suggest_int("knob", 0.4, 8), "whole number, not 0.4"),
        (lambda t: t.suggest_float("knob", 2, 1), "above high"),
        (lambda t: t.suggest_int("knob", 2, 1), "above high"),
        (lambda t: t.suggest_categorical("knob", []), "empty"),
        (lambda t: t.suggest_float("knob", 0, math.inf), "finite"),
        (lambda t: t.suggest_float("knob", "0", 1), "a number"),
        (lambda t: t.suggest_float("knob", 0, 1, step=0), "above 0"),
        (lambda t: t.suggest_float("knob", 1, 2, step=0.1, log=True), "cannot have a step"),
        (lambda t: t.suggest_categorical("knob", "relu"), "list or tuple"),
        (lambda t: t.suggest_categorical("knob", {"a", "b"}), "list or tuple"),
        (lambda t: t.suggest_categorical("knob", [len]), "look the object up"),
        (lambda t: t.suggest_categorical("knob", [math.nan]), "NaN"),
        (lambda t: t.suggest_categorical("knob", range(10**12)), "10,000 choices"),
    ],
)
def test_a_bad_space_is_refused_where_it_is_declared(declare, cause):
    study = memory_study()
    with pytest.raises(ValueError, match=f"'knob'.*{cause}") as caught:
        declare(study.ask())
    assert isinstance(caught.value, ft.ForktuneError)
    assert study.trials[0].params == {}


def test_a_one_point_range_gives_its_point_and_log_integers_favour_small_values():
    assert set(draws(lambda t: t.suggest_int("x", 5, 5), 3)) == {5}
    assert set(draws(lambda t: t.suggest_float("x", 5, 5, log=True), 3)) == {5.0}
    counts = Counter(draws(lambda t: t.suggest_int("x", 1, 8, log=True), 400))
    assert sorted(counts) == list(range(1, 9))
    assert counts[1] > 3 * counts[8]


def test_a_grid_holds_the_numbers_as_they_are_written():
    assert set(draws(lambda t: t.suggest_float("x", 0, 0.35, step=0.1))) == {0.0, 0.1, 0.2, 0.3}


def test_a_log_range_is_uniform_in_the_exponent():
    values = draws(lambda t: t.suggest_float("x", 1e-6, 1, log=True), 400)
    assert sum(value < 1e-3 for value in values) == pytest.approx(200, abs=35)


def test_values_keep_their_type_through_storage():
    choices = [None, True, 1, 1.0, "1", "inf", math.inf, np.int64(7)]
    study = ft.Study("types")
    run(study, lambda trial: (trial.suggest_categorical("x", choices), 0)[1], trials=80)
    stored = {repr(trial.params["x"]) for trial in ft.load("types").trials}
    assert stored == {"None", "True", "1", "1.0", "'1'", "'inf'", "inf", "7"}


def test_a_draw_does_not_depend_on_other_parameters():
    alone = draws(lambda t: t.suggest_float("x", 0, 1), 5)
    assert draws(lambda t: (t.suggest_bool("first"), t.suggest_float("x", 0, 1)), 5) == alone
    assert len(set(alone)) == 5


def test_a_name_has_one_value_and_one_space_in_a_trial():
    trial = memory_study().ask()
    assert trial.suggest_float("x", 0, 1) == trial.suggest_float("x", 0, 1)
    with pytest.raises(ValueError, match="'x' is declared twice"):
        trial.suggest_float("x", 0, 2)


def test_a_trial_has_at_most_1000_parameters():
    trial = memory_study().ask()
    for index in range(1000):
        trial.suggest_bool(f"p{index}")
    with pytest.raises(ValueError, match="'last' is one too many"):
        trial.suggest_bool("last")
