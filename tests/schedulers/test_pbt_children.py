"""What a child of `Pbt` starts from, and whole runs. test_pbt.py has whom it chooses."""

import random
import time
from functools import reduce

import pytest

import forktune as ft

from support import (
    children,
    climb,
    load,
    new_study,
    pbt_study,
    report_each,
    run,
    states,
    stored_study,
    story,
)

pytestmark = pytest.mark.usefixtures("everywhere")


def test_a_fork_pins_the_checkpoint_at_the_ranked_step():
    study = pbt_study()
    donor, *others = [study.ask(trials=5) for _ in range(5)]
    for step in (10, 20):
        donor.record_checkpoint(f"D{step}")
        donor.report(0, step)
    for member in others:
        member.report(member.number, 10)
    study.tell(donor)
    study.clean()
    child = study.ask(trials=5)
    assert (child.checkpoint, child.parent_checkpoint, child.start_step) == ("D10", "D10", 10)


def test_a_managed_checkpoint_outlives_its_donor_and_a_clean_up():
    study = pbt_study()
    members = [study.ask(trials=5) for _ in range(5)]
    for member in members:
        member.report(member.number, 10, state=f"{member.number} at 10")
    for step in (20, 30, 40):
        members[0].report(0, step, state=f"0 at {step}")
    study.tell(members[0])
    study.clean()
    assert study.ask(trials=5).load_state() == "0 at 10"


def test_the_child_trains_with_its_own_rate(executor):
    def objective(trial):
        lr = trial.suggest_float("lr", 0.01, 1.0)
        model = trial.load_state(init=lambda: {"w": 0.0})
        model["lr"] = lr
        for step in trial.steps():
            model["w"] += model["lr"]
            trial.report(model["w"], step, state=model)

    study = pbt_study(horizon=11, direction="maximize", perturb=ft.Perturb(1.2, 1.2))
    for lr in (0.1, 0.05, 0.04, 0.03, 0.02):
        study.enqueue({"lr": lr})
    run(study, objective, trials=5, executor=executor)
    [child] = children(study)
    assert child.params == {"lr": pytest.approx(0.12)}
    assert child.reports == {11: pytest.approx(1.12)}


def test_members_are_ranked_at_the_boundary_not_on_their_latest_value():
    study = pbt_study()
    members, decisions = report_each(study, [1, 2, 3, 4], trials=5)
    assert decisions == [ft.Continue()] * 4
    members[3].report(0.01, 30)
    report_each(study, [5], trials=5)
    assert [child.parent for child in children(study)] == [0]


def test_a_child_trains_what_is_left_and_the_final_report_forks_nothing():
    def objective(trial):
        trial.load_state()
        for step in trial.steps(every=10):
            trial.report(trial.number if step in (20, 40) else 0, step, state=step)

    study = pbt_study()
    run(study, objective, trials=5)
    [child] = children(study)
    assert (child.start_step, child.reports, child.state) == (20, {30: 0, 40: 5}, "complete")


def test_a_final_report_is_ranked_against_but_is_no_donor():
    study = pbt_study(top_fraction=0.4)
    report_each(study, [1], step=45, trials=5)
    _, decisions = report_each(study, [2, 3, 4, 5], trials=5)
    assert decisions[-1].parent == 1


def test_without_a_horizon_every_boundary_is_alike():
    _, decisions = report_each(pbt_study(horizon=None), [1, 2, 3, 4, 5], step=40)
    assert decisions[-1].parent == 0


def test_the_schedule_replays_to_the_winner():
    def objective(trial):
        lr = trial.suggest_float("lr", 0.01, 2.0)
        w = trial.load_state(init=float)
        for step in trial.steps():
            w += lr
            # The best rate is 1.0, then 1.2, then 0.96.
            trial.report(abs(lr - (1.0, 1.2, 0.96)[(step - 1) // 10]), step, state=w)

    wanted = [(0, {"lr": 1.0}), (10, {"lr": 1.2}), (20, {"lr": 0.96})]
    for seed in range(20):
        study = pbt_study(30, seed=seed, bottom_fraction=0.5, top_fraction=0.5, sync=True)
        study.enqueue({"lr": 1.0})
        study.enqueue({"lr": 0.1})
        run(study, objective, trials=2)
        if study.best.value == 0:
            break
    assert study.schedule() == wanted
    assert [trial.number for trial in study.lineage()] == [0, 2, 3]
    replayed = sum(10 * params["lr"] for _, params in study.schedule())
    assert study.load_state() == pytest.approx(replayed) == 31.6
    assert study.schedule(0) == wanted[:1]


def test_a_winner_that_was_never_forked_has_one_entry():
    study = pbt_study(direction="maximize")
    run(study, climb, trials=3)
    assert study.schedule() == [(0, study.best.params)]


def test_a_child_that_cannot_load_is_told_about_frozen(executor):
    def objective(trial):
        width = trial.suggest_int("width", 16, 256)
        if trial.load_state(init=lambda: width) != width:
            raise RuntimeError("size mismatch")
        for step in trial.steps(every=10):
            trial.report(trial.number, step, state=width)

    study = pbt_study(horizon=20)
    run(study, objective, trials=5, executor=executor)
    [child] = children(study)
    assert child.state == "failed"
    assert all(part in child.reason for part in ("size mismatch", "'width'", "frozen=True"))


def test_only_numbers_that_are_not_frozen_are_mutated():
    study = pbt_study(frozen=["named", "carried by nobody", "named"])
    for member in [study.ask(trials=5) for _ in range(5)]:
        member.suggest_float("free", 1, 1e6, log=True)
        member.suggest_int("count", 1, 10**6)
        member.suggest_int("named", 1, 1000)
        member.suggest_int("declared", 1, 1000, frozen=True)
        member.suggest_categorical("kind", [1, 2, 3])
        member.suggest_bool("flag")
        member.report(member.number, 10, state=0)
    donor, child = study.trials[0].params, study.trials[5].params
    assert {name for name in donor if donor[name] != child[name]} == {"free", "count"}
    assert child["free"] in (donor["free"] * 0.8, donor["free"] * 1.2)
    assert type(child["count"]) is int
    assert len({trial.params["named"] for trial in study.trials}) == 5  # It is still sampled.


def test_frozen_is_a_sorted_set():
    assert ft.Pbt(1, frozen=["b", "a", "b"]).frozen == ("a", "b")
    assert ft.Pbt(1, frozen="width").frozen == ("width",)


def test_a_frozen_parameter_takes_no_draw():
    def mutation(names, frozen):
        study = pbt_study(frozen=frozen, perturb=ft.Perturb(resample=1))
        for member in [study.ask(trials=5) for _ in range(5)]:
            for name in names:
                member.suggest_float(name, 0, 1)
            decision = member.report(member.number, 10, state=0)
        return decision.mutation["b"]

    assert mutation("ab", ["a"]) == mutation("b", []) != mutation("ab", [])


def test_a_child_is_moved_into_a_range_that_has_changed():
    study = pbt_study()
    report_each(study, [1, 2, 3, 4, 5])
    assert study.ask(trials=5).suggest_float("lr", 20, 30) == 20
    assert study.trials[5].params == {"lr": 20}


def test_replace_prunes_the_reporter_with_the_numbers_behind_it():
    study = pbt_study()
    _, decisions = report_each(study, [1, 2, 3, 4, 5.5])
    assert decisions[-1].stops
    assert states(study) == ["running"] * 4 + ["pruned", "waiting"]
    replaced = study.trials[4]
    assert replaced.value == 5.5
    for part in ("Replaced by trial 5", "5.5 ranked 5th of 5", "trial 0 (1)", "lr ", " -> "):
        assert part in replaced.reason


def test_without_replace_the_reporter_trains_on_beside_the_child():
    study = pbt_study(replace=False)
    _, decisions = report_each(study, [1, 2, 3, 4, 5])
    assert not decisions[-1].stops
    assert states(study) == ["running"] * 5 + ["waiting"]


def test_a_donor_without_a_checkpoint_gives_a_cold_start():
    def objective(trial):
        trial.suggest_float("lr", 0.1, 1)
        assert (trial.checkpoint, trial.start_step) == (None, 0)
        for step in trial.steps(every=10):
            trial.report(trial.number % 5, step)

    study = pbt_study(horizon=20)
    with pytest.warns(ft.ForktuneWarning, match="starts from 0.*state="):
        run(study, objective, trials=5)
    [child] = children(study)
    assert (child.state, child.start_step, list(child.reports)) == ("complete", 0, [10, 20])
    assert study.schedule(child.number) == [(0, child.params)]


@pytest.mark.parametrize("mode", [ft.Fresh(), ft.ShrinkPerturb(0.5, 0.2)])
def test_a_restart_chooses_as_a_fork_does(mode):
    values = [*range(14, 0, -1), 99]
    fork = report_each(pbt_study(), values)[1][-1]
    restart = report_each(pbt_study(restart=mode), values)[1][-1]
    assert isinstance(restart, ft.Restart)
    assert (restart.parent, restart.mutation, restart.mode) == (fork.parent, fork.mutation, mode)


def test_a_fresh_child_starts_from_nothing():
    study = pbt_study(restart=ft.Fresh())
    report_each(study, [1, 2, 3, 4, 5])
    child = study.ask(trials=5)
    assert (child.start_step, child.checkpoint, child.parent_checkpoint) == (0, None, None)
    assert child.restart_mode == ft.Fresh()


def test_shrink_and_perturb_applies_until_the_child_has_its_own_checkpoint():
    study = pbt_study(restart=ft.ShrinkPerturb())
    report_each(study, [1, 2, 3, 4, 5])
    child = study.ask(trials=5, budget=51)
    assert (child.start_step, child.checkpoint) == (10, "0@10")
    assert child.restart_mode == ft.ShrinkPerturb(shrink=0.4, noise=0.1)
    child.record_checkpoint("own")
    assert child.report(0, 11).stops
    resumed = study.ask(trials=5)
    assert (resumed.checkpoint, resumed.parent_checkpoint) == ("own", "0@10")
    assert resumed.restart_mode is None


def test_an_objective_that_ignores_shrink_and_perturb_is_warned(executor):
    study = pbt_study(restart=ft.ShrinkPerturb())
    with pytest.warns(ft.ForktuneWarning, match="never read trial.restart_mode") as caught:
        run(study, climb, trials=12, executor=executor)
    assert len(caught) == 1


def test_one_worker_and_one_seed_give_one_study(executor):
    def searched(seed, **options):
        study = pbt_study(seed=seed, bottom_fraction=0.5)
        run(study, climb, trials=12, **options)
        assert children(study)
        return story(study)

    assert searched(3, executor=executor) == searched(3) != searched(4)


@pytest.mark.slow
def test_a_study_run_in_slices_equals_one_run_at_once():
    settings = {"horizon": 12, "direction": "minimize", "scheduler": ft.Pbt(3)}
    whole = new_study(**settings)
    assert run(whole, climb, trials=10).forks > 0
    stored_study("sliced", **settings)
    for budget in range(7, 130, 7):
        run(load("sliced"), climb, trials=10, budget=budget)
    assert story(load("sliced")) == story(whole)


def test_pbt_finds_a_schedule_that_no_fixed_value_matches():
    def advance(distance, rate):
        # A large rate travels fast, and leaves a large error floor.
        return distance * (1 - rate) + rate**2

    def objective(trial):
        rate = trial.suggest_float("rate", 0.01, 1, log=True)
        distance = trial.load_state(init=lambda: 10.0)
        for step in trial.steps():
            distance = advance(distance, rate)
            trial.report(distance, step, state=distance)

    best_fixed = min(reduce(advance, [rate / 1000] * 40, 10.0) for rate in range(10, 1001))
    study = new_study(horizon=40, scheduler=ft.Pbt(2, sync=True))
    run(study, objective, trials=10)
    assert study.best.value < best_fixed


@pytest.mark.slow
def test_a_synchronous_population_is_the_same_on_any_number_of_workers():
    def jittery(trial):
        time.sleep(random.random() / 100)
        climb(trial)

    def searched(workers):
        study = pbt_study(direction="maximize", sync=True)
        summary = run(study, jittery, trials=10, workers=workers)
        assert summary.states == {"complete": 10, "pruned": 6}
        return story(study)

    assert searched(1) == searched(3)


def test_nobody_passes_a_barrier_until_all_have_reached_it():
    study = pbt_study(sync=True)
    _, decisions = report_each(study, [5, 1, 2, 3], trials=5)
    assert all(isinstance(decision, ft.Pause) for decision in decisions)
    last = study.ask(trials=5)
    with pytest.raises(ft.NotReady):
        study.ask(trials=5)
    last.report(4, 10, state=0)
    handed_out = [study.ask(trials=5) for _ in range(5)]
    assert {(t.number, t.start_step) for t in handed_out} == {(n, 10) for n in range(1, 6)}
    assert (study.trials[0].state, study.trials[5].parent) == ("pruned", 1)
