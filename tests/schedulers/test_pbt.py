import math
import random

import pytest

import forktune as ft
from forktune import schedulers

from support import (
    children,
    new_study,
    pbt_study,
    report_each,
    states,
    stored_study,
)

pytestmark = pytest.mark.usefixtures("everywhere")

NAN = math.nan


def forkers(values, **options):
    """The members whose report was answered with a fork."""
    _, decisions = report_each(pbt_study(**options), values)
    return [number for number, decision in enumerate(decisions) if isinstance(decision, ft.Fork)]


def test_the_defaults_are_the_documented_ones():
    pbt = ft.Pbt(10)
    assert (pbt.interval, pbt.bottom_fraction, pbt.top_fraction) == (10, 0.2, 0.2)
    assert (pbt.perturb, pbt.frozen, pbt.tie_break) == (ft.Perturb(0.8, 1.2), (), "strict")
    assert (pbt.restart, pbt.replace, pbt.objective_index, pbt.state()) == (None, True, 0, None)
    assert pbt == ft.Pbt(10) != ft.Pbt(11)
    assert pbt.fan_report_mode() is schedulers.FanReportMode.AGGREGATE
    assert pbt.scripted_capability() is schedulers.ScriptedSchedulerCapability.STATELESS


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: ft.Pbt(0), "interval"),
        (lambda: ft.Pbt(2.5), "interval"),
        (lambda: ft.Pbt(1, bottom_fraction=NAN), "bottom_fraction"),
        (lambda: ft.Pbt(1, top_fraction=math.inf), "top_fraction"),
        (lambda: ft.Pbt(1, tie_break="newest"), "tie_break"),
        (lambda: ft.Pbt(1, restart="fresh"), "restart"),
        (lambda: ft.Pbt(1, perturb=0.8), "perturb"),
        (lambda: ft.Pbt(1, frozen=[3]), "frozen"),
        (lambda: ft.Pbt(1, objective_index=-1), "objective_index"),
        (lambda: ft.Perturb(0, 1.2), "down"),
        (lambda: ft.Perturb(0.8, NAN), "up"),
        (lambda: ft.Perturb(resample=2), "resample"),
        (lambda: ft.ShrinkPerturb(shrink=1.5), "shrink"),
        (lambda: ft.ShrinkPerturb(noise=-1), "noise"),
        (lambda: new_study(scheduler=ft.Pbt(1, objective_index=1)), "objective_index=1"),
        (lambda: new_study(scheduler=ft.Pbt(1), unit="instance"), "instance"),
    ],
)
def test_a_bad_argument_is_refused_where_it_is_given(make, name):
    with pytest.raises(ft.InvalidArgumentError, match=name):
        make()


def test_finite_fractions_are_clamped():
    pbt = ft.Pbt(1, bottom_fraction=7, top_fraction=-1)
    assert (pbt.bottom_fraction, pbt.top_fraction) == (1, 0)


def test_the_first_exploit_needs_five_trials_at_the_boundary():
    assert forkers([1, 2, 3, 4]) == []
    assert forkers([1, 2, 3, 4, 5]) == [4]
    assert forkers([1, 2, 3, 5, 4]) == []


def test_quantiles_count_whole_trials_rounded_down():
    assert forkers([1, 2, 3, 4, 0, 0.1, 0.2, 0.3, 3.5]) == []  # Second worst of 9.
    assert forkers([1, 2, 3, 4, 0, 0.1, 0.2, 0.3, 0.4, 3.5]) == [9]  # Second worst of 10.
    assert forkers([1, 2], bottom_fraction=0.5, top_fraction=0.5) == [1]
    assert forkers([1, 2, 3], bottom_fraction=0.5, top_fraction=0.25) == []
    assert forkers([*range(99, 0, -1), 71.5], bottom_fraction=0.29) == [99]  # 29th worst of 100.


@pytest.mark.parametrize("zero", ["bottom_fraction", "top_fraction"])
def test_a_zero_fraction_names_nobody(zero):
    assert forkers(range(20), **{zero: 0}) == []


def test_a_donor_is_always_ahead_of_the_reporter():
    assert forkers([2, 1], bottom_fraction=1, top_fraction=1) == []


def test_the_donor_is_a_random_member_of_the_top():
    donors = set()
    for seed in range(40):
        _, decisions = report_each(pbt_study(seed=seed), [*range(14, 0, -1), 99])
        donors.add(decisions[-1].parent)
    assert donors == {11, 12, 13}


def test_ties_continue_and_nan_is_replaced():
    assert forkers([3] * 5) == []
    assert forkers([1, 2, 3, 4, NAN]) == [4]
    assert forkers([1, 2, 3, 4, NAN], direction="maximize") == [4]
    assert forkers([1, 2, 3, math.inf, NAN]) == [4]
    assert forkers([1, 2, 3, NAN, math.inf]) == []


def test_nan_is_never_a_donor():
    assert forkers([NAN] * 5, tie_break="oldest") == []


def test_oldest_orders_equal_values_by_trial_number():
    _, decisions = report_each(pbt_study(tie_break="oldest"), [3] * 5)
    assert [decision.stops for decision in decisions] == [False] * 4 + [True]
    assert decisions[-1].parent == 0


def test_maximising_v_decides_as_minimising_minus_v():
    rng = random.Random(0)
    values = [rng.choice([NAN, math.inf, 0.5, rng.random(), rng.random()]) for _ in range(40)]
    up, down = pbt_study(direction="maximize"), pbt_study()
    report_each(up, values)
    report_each(down, [-value for value in values])
    assert children(up)
    assert [(t.parent, t.params) for t in up.trials] == [(t.parent, t.params) for t in down.trials]


def test_it_ranks_by_the_chosen_objective():
    values = [(number, number) for number in range(4, -1, -1)]
    assert forkers(values, direction=["minimize", "maximize"]) == []
    assert forkers(values, direction=["minimize", "maximize"], objective_index=1) == [4]


def test_reports_between_boundaries_are_not_judged():
    _, decisions = report_each(pbt_study(), [1, 2, 3, 4, 5], step=9)
    assert decisions == [ft.Continue()] * 5


def test_a_boundary_fires_once_at_the_first_report_past_it():
    study = pbt_study(replace=False)
    members = [study.ask(trials=5) for _ in range(5)]
    for member, step in zip(members, [12, 10, 11, 14, 13], strict=True):
        member.record_checkpoint(f"{member.number}@{step}")
        member.report(member.number, step)
    assert members[4].report(9, 19) == ft.Continue()
    [child] = children(study)
    assert (child.parent, child.start_step) == (0, 12)


@pytest.mark.parametrize(
    ("end", "forks"),
    [
        (lambda study, member: None, 1),
        (lambda study, member: study.tell(member), 1),
        (lambda study, member: study.tell(member, error="broken"), 0),
    ],
    ids=["running", "complete", "failed"],
)
def test_how_a_member_ended_decides_whether_it_is_still_in_the_population(end, forks):
    study = pbt_study()
    members, _ = report_each(study, [1, 2, 3, 4], trials=5)
    end(study, members[0])
    report_each(study, [5], trials=5)
    assert [child.parent for child in children(study)] == [0] * forks


def test_a_pruned_trial_still_donates():
    study = pbt_study()
    members, _ = report_each(study, [1, 2, 3, 4, 0.5], trials=6)
    late = study.ask(trials=6)
    for member in members:
        member.record_checkpoint(f"{member.number}@20")
        member.report(member.number, 20)
    assert study.trials[4].state == "pruned"
    assert late.report(9, 10).parent == 4


def test_a_paused_trial_still_donates():
    class PauseAll(ft.Scheduler):
        def on_report(self, study, trial, step, values):
            return ft.Pause("It rests.")

    report_each(stored_study(horizon=40, scheduler=PauseAll()), [1, 2, 3, 4], trials=5)
    study = stored_study(scheduler=ft.Pbt(10))
    assert states(study) == ["paused"] * 4
    assert report_each(study, [5], trials=5)[1][0].parent == 0


def test_a_trial_that_waits_to_resume_still_donates():
    study = pbt_study()
    first = study.ask(trials=5, budget=10)
    others = [study.ask(trials=5) for _ in range(4)]
    first.record_checkpoint("0@10")
    first.report(1, 10)
    assert study.trials[0].state == "waiting"
    assert [member.report(member.number + 1, 10) for member in others][-1].parent == 0
