"""`AshaPruner`, `HyperbandPruner`, and the rungs and brackets that they use."""

import random
from collections import Counter

import msgspec
import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st

import forktune as ft
from forktune import schedulers as sch

from pruning import INF, NAN, complete, stops
from support import cli, memory_study, run


def test_rungs_fire_at_the_first_report_past_them():
    assert list(sch.RungLadder(10, 4, 200)) == [10, 40, 160]
    study = memory_study(scheduler=ft.AshaPruner(10, 4))
    complete(study, {10: 1.0})
    assert stops(study, {7: 9.0, 14: 9.0}) == [False, True]
    assert "on rung 10" in study.trials[1].reason


def test_a_ladder_keeps_its_last_rung():
    assert list(sch.RungLadder(1, 3, 243))[-1] == 243
    assert list(sch.RungLadder(1, 10, 10**18))[-1] == 10**18


def test_the_top_share_of_a_rung_is_promotable_and_nan_never_is():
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


def test_trials_fall_into_brackets_in_hyperbands_proportions():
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
