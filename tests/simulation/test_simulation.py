import json
import math

import pytest

import forktune as ft

from support import command, memory_study, run, snapshot, states


def objective(trial):
    x = trial.suggest_float("x", 0, 1)
    for step in trial.steps():
        trial.record_checkpoint(f"{trial.number}@{step}")
        trial.report(x + (1 - x) / step**2 * (trial.number % 3), step)


def recorded(scheduler=None, trials=30, **settings):
    study = memory_study(horizon=9, scheduler=scheduler, **settings)
    run(study, objective, trials=trials)
    return study


def outline(study):
    return [(t.state, t.params, t.reports, t.reason) for t in study.trials]


@pytest.mark.parametrize(
    "scheduler",
    [ft.AshaPruner(), ft.MedianPruner(), ft.PromotionAsha(), ft.Auto(), ft.FreezeThaw()],
)
def test_it_gives_what_a_real_run_would_have(scheduler):
    result = ft.simulate(recorded(), scheduler)
    real = recorded(scheduler, sampler=ft.RandomSampler(), score="last")
    assert outline(result.study) == outline(real)
    assert result.steps == result.time == sum(max(trial.reports) for trial in real.trials) < 270
    assert result.recorded_steps == 270
    assert result.best == (real.best.number, real.best.value)
    assert not result.cut_short
    assert result.study.verify() == real.verify()


def test_it_says_where_the_record_ends_too_early():
    study = recorded(ft.AshaPruner())
    result = ft.simulate(study, ft.NopScheduler())
    pruned = {t.number: max(t.reports) for t in study.trials if t.state == "pruned"}
    assert result.cut_short == pruned
    assert f"Too early to tell for {len(pruned)} runs" in str(result)
    assert "Too early" not in str(ft.simulate(study, ft.AshaPruner()))


def test_runs_end_as_they_did():
    def uneven(trial):
        trial.report(1, 1)
        if trial.number == 1:
            raise RuntimeError("Diverged.")
        return 0.5 + trial.number

    run(study := memory_study(horizon=5), uneven, trials=3)
    result = ft.simulate(study, ft.NopScheduler())
    assert states(result.study) == ["complete", "failed", "complete"]
    assert (result.best, result.recorded_best, result.cut_short) == ((0, 0.5), (0, 0.5), {})


def test_forks_are_left_out_and_never_made():
    study = recorded(ft.Pbt(3, sync=True), trials=8)
    result = ft.simulate(study, ft.AshaPruner())
    assert result.forks_left_out == len(study.trials) - 8 > 0
    assert "Left out" in str(result)
    with pytest.raises(ft.InvalidArgumentError, match="Pbt forks"):
        ft.simulate(study, ft.Pbt(3))


def test_instances_come_in_their_recorded_order():
    def paired(trial):
        for instance in reversed(range(12)):
            trial.report(trial.number + instance, instance)

    run(study := memory_study(unit="instance", horizon=12), paired, trials=5)
    result = ft.simulate(study, ft.WilcoxonPruner())
    assert states(result.study) == ["complete"] + ["pruned"] * 4
    assert 11 in result.study.trials[4].reports
    assert result.best == result.recorded_best == (0, 5.5)


@pytest.mark.parametrize(("workers", "time"), [(1, 80), (3, 30), (100, 10)])
def test_workers_share_the_time(workers, time):
    table = ft.CurveTable([{5: 1.0, 10: 0.5}] * 8)
    result = ft.simulate(table, ft.NopScheduler(), workers=workers)
    assert (result.steps, result.time) == (80, time)


def test_resumes_cost_time_and_need_checkpoints():
    study = recorded()
    costly = ft.simulate(study, ft.Auto(), resume_cost=2)
    assert costly.time == costly.steps + 2 * costly.resumes > costly.steps
    assert ft.simulate(study, ft.Auto(), checkpoints=False).resumes == 0


def test_a_budget_is_kept():
    assert ft.simulate(recorded(), ft.Auto(), budget=25).steps == 25


def test_a_sampler_picks_the_nearest_run_that_is_left():
    params = [{"kind": "a", "x": n / 10} for n in range(11)] + [{"kind": "b"}]
    table = ft.CurveTable([[row] for row in range(12)], params)
    grid = ft.GridSampler({"kind": ["a", "b"], "x": [0.31, 0.32, 0.9]})
    result = ft.simulate(table, ft.NopScheduler(), sampler=grid)
    assert result.runs == [3, 4, 9, 11]
    assert result.study.trials[3].params == {"kind": "b"}


def test_a_table_may_maximise_hold_nan_and_have_several_objectives():
    table = ft.CurveTable([[1, 2], [3, math.nan], [2, 4]], direction="maximize")
    assert ft.simulate(table, ft.NopScheduler()).best == (2, 4)
    pairs = ft.CurveTable([[(1, 2), (0, 3)], [(2, 1), (1, 5)]], direction=["minimize"] * 2)
    assert len(ft.simulate(pairs, ft.Auto()).study.pareto_front) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ft.CurveTable([]), "at least one curve"),
        (lambda: ft.CurveTable([[1], [2]], [{}]), "has 2 and 1"),
        (lambda: ft.CurveTable([0.5, 0.4]), "In curve 0, it must be a list"),
        (lambda: ft.CurveTable([[1], [1, "low"]]), "In curve 1"),
        (lambda: ft.simulate(memory_study(), ft.Auto()), "no results yet"),
        (lambda: ft.simulate([[1, 2]], ft.Auto()), "a Study or a CurveTable"),
        (lambda: ft.simulate(ft.CurveTable([[1]]), ft.Auto(), workers=0), "workers"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, message):
    with pytest.raises(ft.InvalidArgumentError, match=message):
        call()


def test_the_command_answers_and_only_reads():
    with ft.Study("s", horizon=9, sampler=ft.RandomSampler()) as study:
        run(study, objective, trials=30)
        expected = ft.simulate(study, ft.AshaPruner(1, 2), workers=2)
    before = snapshot()
    options = ["--scheduler", '{type = "asha", reduction_factor = 2}', "--workers", 2]
    assert command("simulate", "forktune.db", *options).stdout == f"{expected}\n"
    figures = json.loads(command("simulate", "forktune.db", *options, "--json").stdout)
    assert (figures["steps"], figures["best"]) == (expected.steps, expected.best._asdict())
    assert "less" in command("simulate", "forktune.db").stdout
    for wrong, hint in (("ahsa", "asha"), ("{type = asha}", "a table such as")):
        refused = command("simulate", "forktune.db", "--scheduler", wrong)
        assert refused.exit_code == 1
        assert hint in refused.stderr
    assert snapshot() == before


def overfit(trial):
    x = trial.suggest_float("x", 0, 1)
    trial.set_constraint("size", 0.5 - x)
    for step in trial.steps():
        trial.report(x + abs(step - 2) * (1.5 - x), step)


@pytest.mark.parametrize("score", ["last", "best"])
@pytest.mark.parametrize("scheduler", [ft.NopScheduler(), ft.AshaPruner()])
def test_it_keeps_the_studys_score_and_constraints(score, scheduler):
    studies = [
        memory_study(horizon=4, score=score, scheduler=each, sampler=ft.RandomSampler())
        for each in (ft.NopScheduler(), scheduler)
    ]
    for study in studies:
        run(study, overfit, trials=12)
    found = ft.simulate(studies[0], scheduler)
    expected = [(study.best.number, study.best.value) for study in studies]
    assert [found.recorded_best, found.best] == expected


def test_added_trials_keep_their_parameters():
    study = memory_study(horizon=2)
    for x in (0.25, 0.5, 0.75):
        study.add_trial({"x": x}, reports={1: x, 2: x})
    found = ft.simulate(study, ft.NopScheduler())
    assert [trial.params["x"] for trial in found.study.trials] == [0.25, 0.5, 0.75]
