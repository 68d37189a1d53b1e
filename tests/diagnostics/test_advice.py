"""`Study.advise`. benchmarks/advice.py measures its rates on more seeds."""

import math

import pytest
from troubled_studies import SEARCHES, TROUBLES, findings, objective, searched

import forktune as ft

from support import command, memory_study, random_study, run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trouble", "search"),
    # Few of Auto's trials run in full, and those are alike, so it cannot show these two.
    [(each, "random") for each in TROUBLES]
    + [(each, "Auto") for each in TROUBLES if each not in ("no_effect", "early_ranks")]
    + [("no_effect", "TPE")],
)
def test_a_planted_trouble_is_found(trouble, search):
    assert trouble in findings(trouble, search, seed=int(search == "Auto"))


@pytest.mark.slow
@pytest.mark.parametrize("search", SEARCHES)
def test_a_sound_study_has_no_finding(search):
    assert findings(None, search, seed=0) == set()


def test_it_is_silent_on_a_few_trials():
    study = memory_study(horizon=16)
    run(study, objective("bound", 0), trials=6)
    assert study.advise() == []


@pytest.mark.slow
def test_a_run_and_the_command_give_the_numbers_and_the_change(capsys):
    study = random_study(horizon=16)
    study.run(objective("bound", 0), trials=60)
    finding, outlook = study.advise()
    assert isinstance(finding, ft.Finding)
    assert (finding.parameter, finding.advice[:21]) == ("lr", "Raise high, say to 10")
    assert "upper bound of 1" in finding.evidence
    closing, printed = capsys.readouterr().err, command("advise", "forktune.db").stdout
    assert outlook.evidence.startswith("Twice the budget would improve the best value")
    assert all(each.evidence in text for each in (finding, outlook) for text in (closing, printed))


@pytest.mark.parametrize("trouble", ["none", "error", "nan", "constraint"])
def test_a_range_is_not_widened_towards_trials_that_are_lost(trouble):
    def rising(trial):
        x = trial.suggest_float("x", 0, 1)
        if trouble == "constraint":
            trial.set_constraint("size", x - 0.92)
        if trouble == "error" and x > 0.92:
            raise MemoryError
        return float("nan") if trouble == "nan" and x > 0.92 else -x

    study = memory_study(sampler=ft.RandomSampler(), seed=0)
    run(study, rising, trials=100)
    assert ("bound" in [finding.kind for finding in study.advise()]) == (trouble == "none")


@pytest.mark.parametrize(
    ("horizon", "runs", "settings"),
    [
        (20, 8, {"scheduler": ft.Auto()}),
        (8, 7, {"scheduler": ft.Auto(fork=True)}),
        (8, 60, {"sampler": ft.RandomSampler()}),
    ],
    ids=["pruned", "forked", "in full"],
)
def test_a_bound_is_not_blamed_when_the_leaders_do_better_away_from_it(horizon, runs, settings):
    def objective(trial):
        lr = trial.suggest_float("lr", 1e-3, 0.5, log=True)
        loss = trial.load_state(init=lambda: 1.0)
        for step in trial.steps():
            loss += lr * (lr / 4 - loss)  # The highest rate leads early, but ends worse.
            trial.report(loss, step, state=loss)

    study = ft.Study("s", storage=":memory:", horizon=horizon, seed=0, **settings)
    study.run(objective, budget=runs * horizon, progress=False)
    assert "bound" not in [finding.kind for finding in study.advise()]


@pytest.mark.parametrize(
    ("kind", "low", "high", "expected"),
    [("int", 4, 64, "1"), ("int", 1, 64, "0"), ("float", 0.1, 0.9, "0"), ("float", -1, 1, "-3")],
)
def test_a_positive_bound_is_not_lowered_below_zero(kind, low, high, expected):
    study = random_study(storage=":memory:")
    run(study, lambda trial: getattr(trial, f"suggest_{kind}")("x", low, high), trials=60)
    [advice] = [finding.advice for finding in study.advise() if finding.kind == "bound"]
    assert advice.startswith(f"Lower low, say to {expected},")


def of_kind(kind, study):
    return [finding for finding in study.advise() if finding.kind == kind]


@pytest.mark.slow
@pytest.mark.parametrize("search", SEARCHES)
def test_a_parameter_that_only_sets_the_final_loss_is_not_called_useless(search):
    assert of_kind("no_effect", searched("late_effect", search, seed=2)) == []


@pytest.mark.slow
@pytest.mark.parametrize("harm", ["none", "error", "one error", "nan", "constraint", "rejection"])
def test_a_parameter_that_loses_trials_is_not_called_useless(harm):
    def objective(trial):
        x, size = trial.suggest_float("x", 0, 1), trial.suggest_float("size", 0, 1)
        if harm == "constraint":
            trial.set_constraint("memory", size - 0.85)
        if (harm == "error" and size > 0.85) or (harm == "one error" and size == largest):
            raise MemoryError
        if harm == "rejection" and size > 0.85:
            raise ft.TrialPruned
        return math.nan if harm == "nan" and size > 0.85 else (x - 0.5) ** 2

    study, largest = random_study(storage=":memory:"), 1.0
    study.enqueue({"size": largest})
    run(study, objective, trials=50)
    named = [finding.parameter for finding in of_kind("no_effect", study)]
    assert named == ["size"] * (harm == "none")


@pytest.mark.slow
def test_a_parameter_that_acts_only_with_another_is_not_called_useless():
    def objective(trial):
        x, y, z, _ = (trial.suggest_float(name, -1, 1) for name in ("x", "y", "z", "idle"))
        return 2 * z + x * y

    study = random_study(storage=":memory:")
    run(study, objective, trials=80)
    [finding] = of_kind("no_effect", study)
    shares = study.importance()
    assert finding.parameter == "idle"
    assert f"its importance is {shares['idle']:.0%}," in finding.evidence
    assert min(shares["x"], shares["y"]) > 0.02


@pytest.mark.slow
def test_each_region_of_failures_quotes_its_own_cause():
    def objective(trial):
        batch, lr = trial.suggest_int("batch", 1, 100), trial.suggest_float("lr", 0, 1)
        if trial.number == 0:
            raise ConnectionError("the share went away")
        if batch > 85:
            raise MemoryError(f"tried to take {batch} GB")
        return math.nan if lr > 0.85 else lr

    study = random_study(storage=":memory:")
    study.enqueue({"batch": 100, "lr": 1.0})
    run(study, objective, trials=80)
    found = {finding.parameter: finding for finding in of_kind("failures", study)}
    assert found.keys() == {"batch", "lr"}
    assert "failed: MemoryError: tried to take … GB. They have batch" in found["batch"].evidence
    assert "value is NaN. They have lr" in found["lr"].evidence
    assert found["batch"].advice.startswith("Lower its high to below 8")


@pytest.mark.parametrize("direction", ["minimize", "maximize"])
def test_twice_the_budget_gains_about_one_gap_between_the_leaders(direction):
    study = random_study(storage=":memory:", direction=direction)
    run(study, lambda trial: 2 * (trial.number * 7 % 20) - 10, trials=20)
    [finding] = study.advise()
    assert finding.kind == "budget"
    assert finding.evidence.endswith("by about 2, and probably by under 20.")


def test_no_gain_is_promised_beyond_an_accuracy_of_one():
    study = random_study(storage=":memory:", direction="maximize")
    run(study, lambda trial: 0.98 - trial.number / 25, trials=20)
    assert study.advise()[0].evidence.endswith("by about 0.006, and probably by under 0.02.")


@pytest.mark.slow
def test_a_search_has_not_stalled_while_its_forks_gain():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        first = trial.load_state(init=lambda: x)
        for step in trial.steps():
            trial.report(2 + first / 10 + 1 / step - abs(x - first), step, state=first)

    study = random_study(storage=":memory:", horizon=8, scheduler=ft.Pbt(2))
    run(study, objective, trials=40)
    assert study.best.parent is not None
    assert of_kind("stalled", study) == []
    assert f"best value of {study.best.value:.6g} " in of_kind("budget", study)[0].evidence
