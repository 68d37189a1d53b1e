"""`Study.advise`. benchmarks/advice.py measures its rates on more seeds."""

import pytest
from troubled_studies import SEARCHES, TROUBLES, findings, objective

import forktune as ft

from support import command, memory_study, random_study, run


@pytest.mark.slow
@pytest.mark.parametrize("trouble", TROUBLES)
@pytest.mark.parametrize("search", ["random", "Auto"])
def test_a_planted_trouble_is_found(trouble, search):
    assert trouble in findings(trouble, search, seed=0)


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
    [finding] = study.advise()
    assert isinstance(finding, ft.Finding)
    assert (finding.parameter, finding.advice[:21]) == ("lr", "Raise high, say to 10")
    assert "upper bound of 1" in finding.evidence
    assert "Raise high" in capsys.readouterr().err
    assert finding.evidence in command("advise", "forktune.db").stdout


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


def test_a_bound_is_not_blamed_when_the_leaders_do_better_away_from_it():
    def objective(trial):
        lr = trial.suggest_float("lr", 1e-3, 0.5, log=True)
        loss = trial.load_state(init=lambda: 1.0)
        for step in trial.steps():
            loss += lr * (lr / 4 - loss)  # The highest rate leads early, and 0.2 ends best.
            trial.report(loss, step, state=loss)

    study = ft.Study("s", storage=":memory:", horizon=20, scheduler=ft.Auto(), keep_best=3)
    study.run(objective, budget=160, progress=False)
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
