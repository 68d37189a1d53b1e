import itertools
import math
import random
import re
import statistics
from collections import Counter

import pytest

import forktune as ft

from support import memory_study, run, states, story


def learner(saves=True, noise=0.0):
    def objective(trial):
        floor = (trial.suggest_float("x", 0, 1) - 0.3) ** 2
        for step in trial.steps():
            if saves:
                trial.record_checkpoint(f"{trial.number}.{trial.replicate}@{step}")
            luck = random.Random(f"{trial.number} {trial.seed} {step}").gauss(0, noise)
            trial.report(floor + 1 / step + luck, step)

    return objective


def auto(horizon=32, **settings):
    return memory_study(scheduler=ft.Auto(), horizon=horizon, **settings)


def simulated(curves, **options):
    return ft.simulate(ft.CurveTable(curves), ft.Auto(), **options).study


def reach(trial):
    return max(trial.reports)


def test_it_prunes_pauses_resumes_and_verifies():
    study = auto()
    run(study, learner(noise=0.002), budget=320)
    assert {"complete", "paused", "pruned"} <= set(states(study))
    assert study.best.params["x"] == pytest.approx(0.3, abs=0.06)
    assert study.verify() > 100
    for trial in study.trials:
        if trial.state in ("paused", "pruned"):
            assert " ranked " in trial.reason


def test_a_reason_gives_the_chance_the_value_and_the_rank():
    study = auto(4)
    for curve in ([4, 2], [4, 3.5], [4, 5]):
        trial = study.ask()
        for step, value in enumerate(curve, 1):
            trial.report(value, step)
    said = (
        r"At step 2, (about an?|under a) \d% chance of ending best\. Its 5 ranked 3rd of 3 there\."
    )
    assert re.fullmatch(said, study.trials[2].reason)


def test_without_checkpoints_it_only_prunes_and_does_not_warn():
    study = auto()
    run(study, learner(saves=False), trials=60)
    assert set(states(study)) == {"complete", "pruned"}
    assert study.verify()


@pytest.mark.parametrize("runs", [3, 5])
def test_it_explores_while_the_budget_is_young_and_ends_with_a_complete_trial(runs):
    study, steps = auto(), []

    def objective(trial):
        learner()(trial)
        steps.append(sum(len(each.reports) for each in study.trials))

    run(study, objective, budget=runs * 32)
    assert len(study.trials) > 4 * runs
    assert steps[0] > (runs - 1.5) * 32
    assert study.best.step == 32


def test_a_raised_budget_goes_on_with_new_and_paused_trials():
    run(study := auto(), learner(), budget=3 * 32)
    before = {trial.number: reach(trial) for trial in study.trials if trial.state == "paused"}
    started, first = len(study.trials), study.best.value
    run(study, learner(), budget=10 * 32)
    assert len(study.trials) > started + 10
    assert any(reach(study.trials[number]) > step for number, step in before.items())
    assert study.best.value < first
    assert study.verify()


def test_stopping_and_going_on_changes_nothing():
    whole, pieces = auto(), auto()
    run(whole, learner(), budget=200)
    for _ in range(5):
        heard = itertools.count(1)
        run(pieces, learner(), budget=200, listeners=[lambda _, n=heard: next(n) < 40 or ft.STOP])
    assert len(pieces.trials) < len(whole.trials)
    run(pieces, learner(), budget=200)
    assert story(pieces) == story(whole)


@pytest.mark.parametrize("seed", range(3))
def test_it_finds_a_feasible_winner_when_the_constraint_comes_after_training(seed):
    def objective(trial):
        size = trial.suggest_float("size", 0, 1)
        for step in trial.steps():
            trial.record_checkpoint(f"{trial.number}@{step}")
            trial.report(1 - size + 0.05 * size * abs(step - 2), step)
        trial.set_constraint("latency", size - 0.5)

    run(study := auto(9, seed=seed, direction="minimize"), objective, budget=150)
    assert 0.25 < study.best.params["size"] <= 0.5
    assert study.verify()


@pytest.mark.slow
def test_it_keeps_pruning_as_the_search_closes_in():
    def objective(trial):
        rate = trial.suggest_float("rate", 0.03, 1, log=True)
        floor = rate / 4 + (trial.suggest_float("x", 0, 1) - 0.3) ** 2
        for step in trial.steps():
            trial.record_checkpoint(f"{trial.number}@{step}")
            trial.report(floor + math.exp(-rate * step), step)

    run(study := auto(27), objective, budget=150 * 27)
    assert states(study)[-200:].count("complete") < 200 / 3


@pytest.mark.parametrize("limit", ["trials", "grid"])
def test_few_trials_are_not_all_judged_on_their_first_steps(limit):
    if limit == "grid":
        study = auto(64, sampler=ft.GridSampler({"x": [n / 20 for n in range(20)]}))
        run(study, learner())
    else:
        run(study := auto(64), learner(), trials=20)
    reaches = [reach(trial) for trial in study.trials]
    assert sum(steps >= 16 for steps in reaches) >= 3
    assert sum(reaches) < 20 * 64 / 2
    assert study.best.state == "complete"


def test_it_waits_out_a_plateau_at_chance():
    late_bloomer = [1.0] * 6 + [0.1] * 26
    curves = [[1.0] * 32] * 30 + [late_bloomer] + [[1.0] * 32] * 5
    assert simulated(curves).best.number == 30


def test_a_large_tie_is_not_promoted_whole():
    curves = [[0.1] * 8] + [[1.0] * 8] * 70
    assert states(simulated(curves, checkpoints=False)).count("complete") == 1


def test_of_two_equal_values_the_one_that_is_falling_faster_has_the_better_chance():
    def chance(curve):
        study = auto(16)
        for values in ([2, 1.5, 1.2, 1], [2, 1.6, 1.3, 1.05], curve):
            trial = study.ask(budget=1000)
            for step, value in enumerate(values, 1):
                trial.record_checkpoint(f"{trial.number}@{step}") if step == 4 else None
                decision = trial.report(value, step)
        return int(re.search(r"(\d+)% chance", decision.reason)[1])

    assert chance([2, 1.9, 1.6, 1.1]) > chance([2, 1.15, 1.1, 1.1])


def test_few_checkpoints_are_kept_waiting():
    study = auto(16)
    run(study, learner(noise=0.01), budget=1000)
    counts = Counter(states(study))
    assert counts["paused"] < counts["pruned"]


def test_a_long_horizon_has_few_rungs():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        for step in trial.steps(every=5000):
            trial.report(x + 1 / step, step, state=x)

    run(study := auto(1_000_000, score="last"), objective, budget=4_000_000)
    assert min(map(reach, study.trials[:-1])) == 20_000
    assert study.best.state == "complete"


@pytest.mark.parametrize("horizon", [None, 10])
def test_an_objective_that_never_reports_is_optimised_by_the_gp(horizon):
    def objective(trial):
        return math.hypot(trial.suggest_float("x", 0, 1) - 0.3, trial.suggest_float("y", 0, 1))

    run(study := auto(horizon), objective, trials=16)
    run(plain := memory_study(sampler=ft.GpSampler()), objective, trials=16)
    assert story(study) == story(plain)


def test_after_a_hundred_trials_without_reports_it_is_tpe():
    def objective(trial):
        return abs(trial.suggest_float("x", 0, 1) - 0.3)

    studies = [auto(None), memory_study(sampler=ft.TpeSampler())]
    for study in studies:
        for n in range(100):
            study.enqueue({"x": n / 100})
        run(study, objective, trials=105)
    assert story(studies[0]) == story(studies[1])


def test_a_long_study_concentrates_near_the_optimum():
    def objective(trial):
        floor = sum(abs(trial.suggest_float(name, 0, 1) - 0.3) for name in "abcde")
        for step in trial.steps():
            trial.report(floor + 1 / step, step)

    run(study := auto(horizon=4), objective, budget=800)
    # The best of 3,000 random draws would be about 0.25 away.
    assert study.best.value - 1 / 4 < 0.1


def test_a_report_without_a_horizon_says_what_to_pass_and_loses_nothing():
    def objective(trial):
        trial.report(trial.suggest_float("x", 0, 1), 1)

    with pytest.raises(ft.SchedulerError, match="Pass horizon="):
        run(ft.Study("s", scheduler=ft.Auto()), objective, trials=3)
    run(study := ft.Study("s", horizon=1), objective, trials=3)
    assert states(study) == ["complete"] * 3


def test_several_objectives_rank_by_pareto_front():
    def objective(trial):
        x, waste = trial.suggest_float("x", 0, 1), trial.suggest_float("waste", 0, 1)
        for step in trial.steps():
            trial.report([x + waste + 1 / step, x - waste], step, state=0)

    run(study := auto(8, direction=["minimize", "maximize"]), objective, budget=400)
    front = study.pareto_front
    assert max(t.params["x"] for t in front) - min(t.params["x"] for t in front) > 0.5
    assert statistics.median(t.params["waste"] for t in front) < 0.2
    assert study.verify()


def test_it_schedules_fans_on_several_workers():
    study = ft.Study("s", scheduler=ft.Auto(), horizon=8, replicates=2)
    run(study, learner(noise=0.01), trials=20, workers=2)
    assert study.best.state == "complete"
    assert {"paused", "pruned"} & set(states(study))
    assert ft.load("s").verify()


def test_a_study_that_it_cannot_serve_is_refused():
    with pytest.raises(ft.InvalidArgumentError, match="misses"):
        auto(replicates=2, fan_sync_steps=4)
    with pytest.raises(ft.InvalidArgumentError, match="rising steps"):
        ft.Study("s", storage=":memory:", unit="instance", horizon=8, scheduler=ft.Auto(fork=True))


@pytest.mark.parametrize("order", [[1, 2, 3, 4, 5], [4, 0, 3, 1, 2]], ids=["in turn", "any order"])
def test_it_is_useful_with_five_folds_of_unequal_difficulty(order):
    def objective(trial):
        error = abs(trial.suggest_float("x", 0, 1) - 0.3)
        done = trial.load_state(init=int)
        for count, fold in enumerate(order[done:], done + 1):
            trial.report(error + fold % 3, fold, state=count)

    study = ft.Study("s", storage=":memory:", unit="instance", horizon=5, scheduler=ft.Auto())
    summary = run(study, objective, trials=40)
    assert summary.steps < 40 * 5 * (0.4 if order == sorted(order) else 0.6)  # Only then it pauses.
    assert study.best.params == min(study.trials, key=lambda t: abs(t.params["x"] - 0.3)).params
    assert len(study.best.reports) == 5
    assert any("After 1 instance, its mean of" in (trial.reason or "") for trial in study.trials)
    assert study.verify() > 0
