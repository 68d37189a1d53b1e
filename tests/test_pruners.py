import math
import random
import statistics
from collections import Counter

import msgspec
import numpy as np
import optuna
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import forktune as ft
from forktune import schedulers as sch

from support import cli, memory_study, run

NAN, INF = math.nan, math.inf


def complete(study, reports):
    trial = study.ask()
    for step, value in reports.items():
        assert not trial.report(value, step).stops
    study.tell(trial)


def stops(study, reports):
    trial = study.ask()
    return [trial.report(value, step).stops for step, value in reports.items()]


def with_peers(values, step=4, **options):
    """A study whose completed trials were never judged, whatever they reported."""
    study = ft.Study(f"peers {random.random()}", direction=options.pop("direction", None))
    for value in values:
        complete(study, {step: value})
    return ft.Study(study.name, scheduler=ft.MedianPruner(**({"min_trials": 1} | options)))


class Always(ft.Scheduler):
    def on_report(self, study, trial, step, values):
        return ft.Prune("Rule 1 always prunes.")


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: ft.MedianPruner(101), "percentile"),
        (lambda: ft.MedianPruner(NAN), "percentile"),
        (lambda: ft.MedianPruner(min_trials=0), "min_trials"),
        (lambda: ft.MedianPruner(warmup=-1), "warmup"),
        (lambda: ft.MedianPruner(dispersion="variance"), "dispersion"),
        (lambda: ft.AshaPruner(0), "min_resource"),
        (lambda: ft.AshaPruner(1, 1), "reduction_factor must be at least 2"),
        (lambda: ft.HyperbandPruner(1, 2.5), "reduction_factor"),
        (lambda: ft.PromotionAsha(reduction_factor=0), "reduction_factor"),
        (lambda: ft.Pasha(pareto="yes"), "pareto"),
        (lambda: ft.Patient("median", 2), "inner"),
        (lambda: ft.Patient(Always(), -1), "patience"),
        (lambda: ft.Patient(Always(), 1, min_delta=-0.1), "min_delta"),
        (lambda: ft.WilcoxonPruner(0), "alpha"),
        (lambda: ft.WilcoxonPruner(1), "alpha"),
        (lambda: ft.WilcoxonPruner(min_pairs=0), "min_pairs"),
        (lambda: ft.FreezeThaw(freeze_factor=1), "freeze_factor"),
        (lambda: ft.FreezeThaw(kappa=INF), "kappa"),
        (lambda: ft.FreezeThaw(min_points=2), "min_points"),
        (lambda: sch.RungLadder(5, 3, 4), "max_resource"),
        (lambda: sch.fit_pow3([(0, 1), (1, 1), (2, 1)]), "t must be at least 1"),
        (lambda: sch.wilcoxon_worse([1], [1, 2]), "paired"),
    ],
)
def test_a_bad_argument_is_refused(make, name):
    with pytest.raises(ft.InvalidArgumentError, match=name):
        make()


@pytest.mark.parametrize(
    ("scheduler", "cause"),
    [
        (ft.HyperbandPruner(), "needs a horizon"),
        (ft.Patient(ft.MedianPruner(objective_index=1), 1, objective_index=0), "objective_index=1"),
    ],
)
def test_a_scheduler_that_does_not_fit_the_study_leaves_it_as_it_was(scheduler, cause):
    ft.Study("s", scheduler=ft.AshaPruner())
    with pytest.raises(ft.InvalidArgumentError, match=cause):
        ft.Study("s", scheduler=scheduler)
    assert "AshaPruner" in cli("show", "forktune.db").stdout


def test_case_10_the_median_of_completed_trials():
    study = memory_study(scheduler=ft.MedianPruner(min_trials=2))
    complete(study, {4: 2.0})
    assert stops(study, {4: 2.2}) == [False]
    complete(study, {4: 2.1})
    assert stops(study, {4: 2.2}) == [True]
    assert stops(study, {4: 2.05}) == [False]
    assert stops(study, {3: 99, 5: 99}) == [False, False]


def test_warmup_spares_the_early_steps():
    assert stops(with_peers([1], warmup=5), {4: 9}) == [False]
    assert stops(with_peers([1], warmup=4), {4: 9}) == [True]


@pytest.mark.parametrize("size", [2, 5, 6, 11])
@pytest.mark.parametrize("percentile", [0, 25, 50, 90])
@pytest.mark.parametrize(
    ("dispersion", "spread"),
    [
        (None, lambda values: 0),
        ("std", statistics.stdev),
        (ft.Dispersion.MAD, scipy.stats.median_abs_deviation),
        (ft.Dispersion.IQR, scipy.stats.iqr),
    ],
)
def test_the_bar_is_the_percentile_eased_by_the_spread(size, percentile, dispersion, spread):
    values = np.random.default_rng(size).exponential(size=size).tolist()
    bar = np.percentile(values, percentile) + 1.5 * spread(values)
    study = with_peers(values, percentile=percentile, dispersion=dispersion, margin=1.5)
    assert stops(study, {4: bar - 1e-9}) + stops(study, {4: bar + 1e-9}) == [False, True]


def test_non_finite_peers_are_worst_and_do_not_widen_the_spread():
    assert stops(with_peers([1, 2]), {4: NAN}) == [True]
    assert stops(with_peers([1, INF, INF]), {4: 1e300}) == [False]
    assert stops(with_peers([1, 2, 3, INF], dispersion="std"), {4: 3.6}) == [True]
    assert stops(with_peers([-1e308, 1e308], dispersion="std"), {4: 1e308}) == [False]


def test_case_13_the_median_rule_on_the_second_objective():
    study = with_peers([(1, 0.6), (2, 0.8)], direction=["minimize", "maximize"], objective_index=1)
    assert stops(study, {4: (0.1, 0.5)}) + stops(study, {4: (9, 0.9)}) == [True, False]
    with pytest.raises(ValueError, match=r"1 value.*2 objective"):
        stops(study, {4: 0.5})


def test_case_11_patience():
    def patient(values, **options):
        study = memory_study(scheduler=ft.Patient(Always(), 2, **options))
        return stops(study, {5 * (index + 1): value for index, value in enumerate(values)})

    assert patient([1.0, 1.0, 1.0]) == [False, False, True]
    assert patient([0.50, 0.49, 0.48], min_delta=0.05) == [False, False, True]
    assert patient([0.5, 0.4, 0.3, 0.2, 0.1], min_delta=0.05) == [False] * 5
    assert patient([0.5, 0.6, 0.4, 0.6, 0.6]) == [False] * 4 + [True]
    assert patient([0.5, NAN, NAN]) == [False, False, True]
    assert patient([NAN, NAN, 9]) == [False] * 3


def test_case_11_a_delayed_rung_verdict_applies_later_also_after_reopening():
    study = ft.Study("s", scheduler=ft.Patient(ft.AshaPruner(3), 2))
    complete(study, {3: 0.1})
    trial = study.ask(budget=7)
    trial.report(0.9, 3, state=0)
    assert isinstance(trial.report(0.8, 4, state=0), ft.Pause)
    reopened = ft.load("s")
    resumed = reopened.ask()
    resumed.load_state()
    assert [resumed.report(0.8, step).stops for step in (5, 6)] == [False, True]
    assert "not improved on 0.8 for 2 reports" in reopened.trials[1].reason
    assert "At step 3, 0.9 ranked 2nd of 2" in reopened.trials[1].reason
    reopened.verify()


def test_a_delayed_verdict_lapses_when_the_next_rung_is_passed():
    study = memory_study(scheduler=ft.Patient(ft.AshaPruner(1), 2))
    complete(study, {1: 0.1, 3: 0.1})
    assert not any(stops(study, {1: 0.9, 2: 0.5, 3: 0.05, 4: 0.05, 5: 0.05, 6: 0.05}))


def test_patient_follows_the_inner_objective_and_the_order_of_instances():
    inner = ft.MedianPruner(objective_index=1)
    assert ft.Patient(inner, 1).objective_index == 1
    study = memory_study(unit="instance", scheduler=ft.Patient(Always(), 1))
    assert stops(study, {9: 3.0, 5: 2.0, 1: 1.0, 0: 1.0}) == [False, False, False, True]


def test_patient_forwards_every_hook():
    own = {"on_report", "recipe"}
    hooks = {name for name in dir(ft.Scheduler) if name[0] != "_"} - own
    assert {name for name in hooks if callable(getattr(ft.Scheduler, name))} <= set(
        vars(ft.Patient)
    )


def test_case_12_rungs_fire_at_the_first_report_past_them():
    assert list(sch.RungLadder(10, 4, 200)) == [10, 40, 160]
    study = memory_study(scheduler=ft.AshaPruner(10, 4))
    complete(study, {10: 1.0})
    assert stops(study, {7: 9.0, 14: 9.0}) == [False, True]
    assert "on rung 10" in study.trials[1].reason


def test_a_ladder_keeps_its_last_rung():
    assert list(sch.RungLadder(1, 3, 243))[-1] == 243
    assert list(sch.RungLadder(1, 10, 10**18))[-1] == 10**18


def test_the_promotion_rule():
    assert sch.is_promotable(5, [5])
    assert not sch.is_promotable(NAN, [NAN])
    assert [sch.is_promotable(v, range(9), 3, "maximize") for v in (6, 5)] == [True, False]


def random_curves(seed, trials=60, horizon=30):
    rng = random.Random(seed)
    levels = [rng.random() for _ in range(trials)]
    # Rounded, so that there are ties.
    return [[round(level + rng.random() / 2, 1) for _ in range(horizon)] for level in levels]


def optuna_reaches(curves, pruner, direction):
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(study_name="test", direction=direction, pruner=pruner)

    def objective(trial):
        for step, value in enumerate(curves[trial.number], 1):
            trial.report(value, step)
            if step < len(curves[0]) and trial.should_prune():
                raise optuna.TrialPruned
        return value

    study.optimize(objective, n_trials=len(curves))
    return [trial.last_step for trial in study.trials]


def reaches(curves, scheduler, direction):
    def objective(trial):
        for step in trial.steps():
            trial.report(curves[trial.number][step - 1], step)

    study = memory_study(direction=direction, horizon=len(curves[0]), scheduler=scheduler)
    run(study, objective, trials=len(curves))
    return [max(trial.reports) for trial in study.trials]


@pytest.mark.parametrize("direction", ["minimize", "maximize"])
@pytest.mark.parametrize(("first", "factor"), [(1, 3), (2, 2), (3, 4)])
@pytest.mark.parametrize("seed", range(3))
def test_asha_decides_as_optuna(seed, first, factor, direction):
    curves = random_curves(seed)
    ours = reaches(curves, ft.AshaPruner(first, factor), direction)
    assert ours == optuna_reaches(
        curves, optuna.pruners.SuccessiveHalvingPruner(first, factor), direction
    )
    assert len(set(ours)) >= 3


def test_failed_trials_leave_a_rung_and_nan_stays_on_it():
    study = memory_study(scheduler=ft.AshaPruner(1, 2))
    leader = study.ask()
    leader.report(0.0, 1)
    study.tell(leader, error="crashed")
    assert [stops(study, {1: value})[0] for value in (1.0, NAN, NAN, 2.0)] == [
        False,
        True,
        True,
        False,
    ]


def test_brackets():
    assert sch.crc32_ieee(b"123456789") == 0xCBF43926
    shares = Counter(sch.bracket_of("study", number, 5) for number in range(14_300))
    assert [shares[bracket] / 100 for bracket in range(5)] == pytest.approx(
        [81, 34, 15, 8, 5], abs=1.5
    )


def test_hyperband_is_asha_within_each_bracket():
    curves = random_curves(0, trials=150, horizon=27)
    reached = reaches(curves, ft.HyperbandPruner(), "minimize")
    for bracket in range(4):
        members = [n for n in range(150) if sch.bracket_of("test", n, 4) == bracket]
        alone = reaches([curves[n] for n in members], ft.AshaPruner(3**bracket), "minimize")
        assert [reached[n] for n in members] == alone != []


def test_the_rung_table_is_a_serialisable_copy_that_show_prints():
    tables = []

    class Watching(ft.AshaPruner):
        def on_report(self, study, trial, step, values):
            tables.append(self.rung_table(study))
            return super().on_report(study, trial, step, values)

    for name, scheduler in (("watched", Watching()), ("shown", ft.AshaPruner())):
        study = ft.Study(name, direction="maximize", scheduler=scheduler)
        complete(study, {1: 0.5, 3: 0.75})
        stops(study, {1: 0.25})
    rungs = (sch.RungOccupancy(1, (0.5, 0.25)), sch.RungOccupancy(3, (0.75,)))
    assert tables[-1] == sch.RungTable(rungs) != tables[0]
    assert msgspec.json.decode(msgspec.json.encode(tables[-1]), type=sch.RungTable) == tables[-1]
    lines = cli("show", "forktune.db", "--study", "shown").stdout.splitlines()
    assert [line.split() for line in lines[-2:]] == [
        ["1", "2", "0.5", "0.25"],
        ["3", "1", "0.75", "0.75"],
    ]


def pareto_places(points):
    """How many points are ahead of each, straight from the definition."""
    places, left, ahead = {}, set(range(len(points))), 0
    while left:
        front = [
            i
            for i in left
            if not any(
                points[j] != points[i]
                and all(a <= b for a, b in zip(points[j], points[i], strict=True))
                for j in left
            )
        ]
        room = dict.fromkeys(front, 0.0)
        for axis in range(len(points[0])):
            values = sorted({points[i][axis] for i in front})
            for i in front if len(values) > 1 else ():
                at = values.index(points[i][axis])
                inside = 0 < at < len(values) - 1
                room[i] += (
                    (values[at + 1] - values[at - 1]) / (values[-1] - values[0]) if inside else INF
                )
        places |= {i: ahead + sum(room[j] > room[i] for j in front) for i in front}
        left, ahead = left - set(front), ahead + len(front)
    return places


@given(
    st.integers(2, 3).flatmap(
        lambda n: st.lists(st.tuples(*[st.integers(0, 8)] * n), min_size=1, max_size=25)
    )
)
def test_rungs_can_rank_by_pareto_front_then_crowding(points):
    directions = ["maximize", "minimize", "minimize"][: len(points[0])]
    study = memory_study(direction=directions, scheduler=ft.AshaPruner(1, 2, pareto=True))
    for size, (first, *rest) in enumerate(points, 1):
        expected = pareto_places(points[:size])[size - 1] >= max(1, size // 2)
        assert stops(study, {1: (-first, *rest)}) == [expected]


def test_case_14_wilcoxon():
    def against(incumbent, candidate):
        study = memory_study(unit="instance", scheduler=ft.WilcoxonPruner())
        trial = study.ask()
        for instance, value in enumerate(incumbent):
            trial.report(value, instance)
        study.tell(trial, 10)
        return study, stops(study, dict(reversed(list(enumerate(candidate)))))

    study, stopped = against([10] * 6, range(11, 17))
    assert stopped == [False] * 5 + [True]
    assert "p = 0.01562" in study.trials[1].reason
    assert against([], range(11, 17))[1] == [False] * 6
    assert against([10] * 6, [10] * 6)[1] == [False] * 6
    assert against([10] * 7, [10, 10, 11, 12, 13, 14, 15])[1] == [False] * 7
    assert against([10] * 6, range(4, 10))[1] == [False] * 6
    assert against([10] * 6, [NAN, INF, 11, 12, 13, 14])[1][-1]


@pytest.mark.parametrize("size", [2, 6, 9, 14, 30, 50, 51, 200])
@pytest.mark.parametrize("kind", ["distinct", "ties", "zeros"])
def test_p_values_equal_scipys(size, kind):
    rng = np.random.default_rng(size)
    for _ in range(4):
        differences = rng.normal(0.4, 1, size)
        if kind != "distinct":
            differences = np.round(differences * 2) + (0.5 if kind == "ties" else 0)
        if differences.any():
            theirs = scipy.stats.wilcoxon(differences, alternative="greater")
            ours = sch.wilcoxon_signed_rank(differences)
            assert (ours.w_plus, ours.p_value) == pytest.approx(tuple(theirs), rel=1e-9)
    assert sch.wilcoxon_signed_rank([0.0] * size).p_value == 1
