import math
import os
import random
import signal
import time
from pathlib import Path

import pytest
import scipy.stats

import forktune as ft
from forktune.schedulers import FanReportMode, PopulationReportMode

from support import (
    checkpoint_folders,
    children,
    load,
    new_study,
    run,
    states,
    stored_study,
    story,
)

pytestmark = pytest.mark.usefixtures("everywhere")


def noisy_climb(trial):
    """Its state says whose it is, and its values depend on its seed."""
    lr = trial.suggest_float("lr", 0.1, 1.0)
    w, rng, replicate = trial.load_state(
        init=lambda: (0.0, random.Random(trial.seed), trial.replicate)
    )
    assert replicate == trial.replicate
    for step in trial.steps():
        w += lr * rng.random()
        trial.report(w, step, state=(w, rng, replicate), metrics={"replicate": replicate})


def whole_story(study):
    return story(study), [trial.replicate_reports for trial in study.trials]


class Recording(ft.NopScheduler):
    def next_decision_step(self, study, trial, after):
        return after + 1

    def on_report(self, study, trial, step, values):
        with Path("order").open("a") as order:
            order.write(f"judged {trial.number} {step}\n")
        return ft.Continue()


def test_each_replicate_has_its_own_seed_curve_and_state(executor):
    def objective(trial):
        trial.set_attr(f"seed {trial.replicate}", trial.seed)
        noisy_climb(trial)

    study = stored_study(horizon=4, replicates=3)
    assert run(study, objective, trials=2, executor=executor).steps == 2 * 3 * 4
    first, second = load().trials
    assert first.attrs == second.attrs
    assert len(set(first.attrs.values())) == 3
    for step in range(1, 5):
        assert first.reports[step] == sum(own[step] for own in first.replicate_reports) / 3
        assert first.metrics[step] == {"replicate": 1}
    best = study.best
    assert best.value == sum(best.replicate_values) / 3
    assert tuple(study.load_state(replicate=i)[0] for i in range(3)) == best.replicate_values
    kept = sorted(map(Path, first.checkpoints + second.checkpoints))
    assert kept == [path.resolve() for path in checkpoint_folders()]


@pytest.mark.parametrize("size", [2, 3, 4, 9])
@pytest.mark.parametrize(
    ("aggregate", "direction", "expected"),
    [
        ("mean", "minimize", lambda values: sum(values) / len(values)),
        ("median", "maximize", lambda values: scipy.stats.scoreatpercentile(values, 50)),
        ("iqm", "minimize", lambda values: scipy.stats.trim_mean(values, 0.25)),
        ("worst", "minimize", max),
        ("worst", "maximize", min),
    ],
)
def test_a_fans_value_is_the_chosen_aggregate_of_its_replicates(
    size, aggregate, direction, expected
):
    values = [random.Random(index).expovariate(1) for index in range(size)]

    def objective(trial):
        trial.report(values[trial.replicate], 1)
        return 2 * values[trial.replicate]

    study = new_study(replicates=size, aggregate=aggregate, direction=direction)
    best = run(study, objective, trials=1).best
    assert (best.reports[1], best.value) == pytest.approx((expected(values), 2 * expected(values)))


@pytest.mark.parametrize(
    ("aggregate", "expected"), [("median", "2.0"), ("worst", "nan"), ("mean", "nan")]
)
def test_nan_is_the_worst_replicate(aggregate, expected):
    study = new_study(replicates=3, aggregate=aggregate)
    for value in (math.nan, 1, 2):
        study.ask().report(value, 1)
    assert repr(study.trials[0].reports[1]) == expected


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2, 4])
@pytest.mark.parametrize("interval", [None, 3])
def test_no_replicate_trains_past_a_sync_step_before_the_fan_is_judged(workers, interval):
    def objective(trial):
        trial.load_state()
        for step in trial.steps():
            with Path("order").open("a") as order:
                order.write(f"trained {trial.number} {step}\n")
            time.sleep(random.random() / 200)
            trial.report(0, step, state=step)

    study = new_study(horizon=8, replicates=3, fan_sync_steps=interval, scheduler=Recording())
    assert run(study, objective, trials=2, workers=workers).steps == 2 * 3 * 8
    lines = [line.split() for line in Path("order").read_text().splitlines()]
    for number in "01":
        own = [(what, int(step)) for what, trial, step in lines if trial == number]
        sync_steps = [step for what, step in own if what == "judged"]
        assert sync_steps == ([3, 6] if interval else list(range(1, 8)))
        for sync in sync_steps:
            before = own[: own.index(("judged", sync))]
            assert max(step for _, step in before) == sync
            assert before.count(("trained", sync)) == 3


def test_by_default_a_fan_meets_only_where_the_scheduler_may_act():
    def resumed_at(scheduler):
        starts = set()
        study = new_study(horizon=10, replicates=2, scheduler=scheduler)
        run(
            study,
            lambda trial: (starts.add(trial.start_step), noisy_climb(trial))[1],
            trials=1,
            executor="inline",
        )
        return starts - {0}

    assert resumed_at(ft.NopScheduler()) == set()
    assert resumed_at(ft.AshaPruner()) == {1, 3, 9}
    assert resumed_at(ft.Pbt(4)) == {4, 8}
    assert resumed_at(ft.MedianPruner(warmup=8)) == {8, 9}


@pytest.mark.slow
@pytest.mark.parametrize(
    "scheduler",
    [
        ft.AshaPruner(),
        ft.HyperbandPruner(),
        ft.MedianPruner(min_trials=2),
        ft.Patient(ft.AshaPruner(), 1),
        ft.WilcoxonPruner(),
        ft.PromotionAsha(),
        ft.Pasha(1, 2),
        ft.FreezeThaw(),
        ft.Pbt(3, bottom_fraction=0.4),
        ft.Pbt(3, bottom_fraction=0.4, replace=False),
        ft.Pb2(3, sync=True),
    ],
    ids=lambda scheduler: type(scheduler).__name__,
)
def test_a_fan_of_equal_replicates_is_scheduled_as_one_trial(scheduler):
    def objective(trial):
        lr = trial.suggest_float("lr", 0.1, 1.0)
        w = trial.load_state(init=float)
        for step in trial.steps():
            w += lr
            trial.report(w, step, state=w)

    single = new_study(horizon=9, scheduler=scheduler, rehearse=False)
    fanned = new_study(horizon=9, scheduler=scheduler, replicates=2, rehearse=False)
    steps = run(single, objective, trials=12).steps
    assert run(fanned, objective, trials=12).steps == 2 * steps
    assert story(fanned) == story(single)
    assert states(single) != ["complete"] * 12
    assert fanned.verify() > 0


def test_child_replicate_i_holds_donor_replicate_is_state_at_its_own_step():
    """Replicates report at different steps, as RL runs do."""
    loaded = {}

    def objective(trial):
        if trial.number == 5 and trial.checkpoint == trial.parent_checkpoint:
            loaded[trial.replicate] = (trial.start_step, trial.load_state())
        trial.load_state()
        for step in trial.steps(every=(5120, 5050)[trial.replicate]):
            trial.report(
                trial.number % 5 + trial.replicate,
                step,
                state=(trial.number, trial.replicate, step),
            )

    study = new_study(horizon=20_000, replicates=2, scheduler=ft.Pbt(10_000))
    run(study, objective, trials=5, executor="inline")
    assert loaded == {0: (10_240, (0, 0, 10_240)), 1: (10_100, (0, 1, 10_100))}
    assert study.trials[0].reports == {10_100: 0.5, 20_000: 0.5}
    assert [(child.start_step, child.state) for child in children(study)] == [(10_100, "complete")]
    assert list(study.trials[0].replicate_reports[1]) == [5050, 10_100, 15_150, 20_000]


def test_without_checkpoints_replicates_run_on_and_are_judged_afterwards():
    def objective(trial):
        for step in trial.steps():
            trial.report(trial.number, step)

    study = new_study(horizon=9, replicates=3, scheduler=ft.AshaPruner(3))
    with pytest.warns(ft.ForktuneWarning, match="judged afterwards") as caught:
        run(study, objective, trials=2)
    assert (states(study), len(caught)) == (["complete", "pruned"], 1)
    assert [len(own) for own in study.trials[1].replicate_reports] == [9, 9, 3]
    assert study.trials[1].reports == {1: 1, 2: 1, 3: 1}


def test_one_failed_replicate_fails_the_trial_and_stops_the_rest():
    study = new_study(replicates=3)
    first, second = study.ask(), study.ask()
    with pytest.raises(ValueError, match="which replicate"):
        study.tell(0, error="diverged")
    study.tell(0, error="diverged", replicate=1)
    assert first.report(0, 1).stops
    assert (study.trials[0].state, study.trials[0].reason) == ("failed", "Replicate 1: diverged")
    assert (second.replicate, study.ask().number) == (1, 1)


def test_ask_is_not_done_while_a_fan_has_yet_to_meet():
    study = new_study(horizon=3, replicates=2, scheduler=ft.AshaPruner())
    replicates = [study.ask(trials=1) for _ in range(2)]
    with pytest.raises(ft.NotReady):
        study.ask(trials=1)
    assert [each.report(0, 1, state=0).stops for each in replicates] == [True, False]
    assert study.ask(trials=1).replicate == 0
    assert study.ask(trials=1) is None


def test_fans_that_keep_failing_stop_the_run():
    study = new_study(replicates=3)
    with pytest.raises(ft.RunFailedError, match="Replicate 2: ZeroDivisionError"):
        run(study, lambda trial: 1 / (2 - trial.replicate), trials=100)
    assert states(study) == ["failed"] * 5


def test_a_replicate_that_returns_early_does_not_hold_up_the_fan():
    def objective(trial):
        trial.load_state()
        for step in trial.steps(2 if trial.replicate == 1 else None):
            trial.report(10 * trial.replicate + step, step, state=step)

    study = new_study(horizon=6, replicates=2, scheduler=ft.Pbt(3))
    best = run(study, objective, trials=1).best
    assert (best.reports, best.value) == ({1: 6, 2: 7, 3: 7.5, 6: 9}, 9)
    study.verify()


@pytest.mark.parametrize("early", [0, 1])
def test_it_makes_no_difference_which_replicate_returns_early(early):
    def objective(trial):
        trial.load_state()
        for step in trial.steps(2 if trial.replicate == early else None):
            trial.report(step, step, state=step)

    study = new_study(horizon=4, replicates=2, score="best", direction="maximize")
    best = run(study, objective, trials=1).best
    assert (best.reports, best.value) == ({1: 1, 2: 2, 4: 3}, 3)
    assert (study.load_state(0, early), study.load_state(0, 1 - early)) == (2, 4)
    assert study.replay(objective).value == 3
    study.verify()


@pytest.mark.slow
def test_a_fan_stops_at_the_budget_and_carries_on_as_if_it_had_not():
    settings = {"horizon": 9, "replicates": 3, "scheduler": ft.Pbt(3, bottom_fraction=0.4)}
    whole = new_study(**(settings := settings | {"direction": "minimize"}))
    steps = run(whole, noisy_climb, trials=8).steps
    stored_study("sliced", **settings)
    for budget in range(5, steps + 5, 5):
        assert run(load("sliced"), noisy_climb, trials=8, budget=budget).steps == min(budget, steps)
    assert children(whole)
    assert whole_story(load("sliced")) == whole_story(whole)


def test_a_held_replicate_survives_a_change_of_scheduler():
    study = stored_study(horizon=9, replicates=2, scheduler=ft.Pbt(3))
    run(study, noisy_climb, trials=1, budget=4)
    assert run(stored_study(scheduler=ft.NopScheduler()), noisy_climb, trials=1).steps == 18
    assert states(study) == ["complete"]


def test_a_fan_over_instances_is_judged_on_each_that_all_have_reported():
    def objective(trial):
        instances = list(range(8))
        random.Random(trial.seed).shuffle(instances)
        for instance in instances:
            trial.report(trial.number * (1 + instance) + trial.replicate, instance)

    study = new_study(unit="instance", replicates=2, scheduler=ft.WilcoxonPruner())
    run(study, objective, trials=2)
    assert [(t.state, len(t.reports)) for t in study.trials] == [("complete", 8), ("pruned", 6)]
    assert study.best.value == 0.5


class OneSeedOnly(ft.Scheduler):
    def on_report(self, study, trial, step, values):
        return ft.Continue()


class PromisesBatches(OneSeedOnly):
    def population_report_mode(self):
        return PopulationReportMode.SYNCHRONOUS


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"replicates": 2, "scheduler": OneSeedOnly()}, r"Capabilities\(fans=True\)"),
        ({"replicates": 2, "scheduler": ft.Patient(OneSeedOnly(), 1)}, "does not take fans"),
        ({"scheduler": PromisesBatches()}, "on_population_report"),
        ({"replicates": 2, "fan_sync_steps": 4, "scheduler": ft.Pbt(10)}, "10 or a divisor"),
        ({"replicates": 2, "fan_sync_steps": 20, "scheduler": ft.Pb2(10)}, "10 or a divisor"),
        ({"replicates": 2, "fan_sync_steps": 3, "scheduler": ft.AshaPruner()}, "rung at 1"),
        ({"replicates": 2, "fan_sync_steps": 0}, "at least 1"),
    ],
)
def test_what_cannot_work_is_refused_at_once_with_the_fix(settings, fix):
    with pytest.raises(ft.InvalidArgumentError, match=fix):
        stored_study(**settings)
    assert not Path("forktune.db").exists()


def test_a_scheduler_that_cannot_take_fans_is_refused_on_reopening_too():
    class Declared(OneSeedOnly):
        def fan_report_mode(self):
            return FanReportMode.AGGREGATE

    stored_study(replicates=2, scheduler=Declared())
    with pytest.raises(ft.InvalidArgumentError, match="does not take fans"):
        stored_study(scheduler=OneSeedOnly())


@pytest.mark.slow
@pytest.mark.parametrize(
    "scheduler",
    [ft.Pbt(2, sync=True), pytest.param(ft.Pb2(2, sync=True), marks=pytest.mark.long)],
    ids=["pbt", "pb2"],
)
def test_synchronous_fans_give_one_study_on_1_2_and_5_workers(scheduler):
    def delayed(trial):
        time.sleep(random.random() / 100)
        noisy_climb(trial)

    def searched(workers):
        study = new_study(horizon=8, replicates=3, scheduler=scheduler)
        assert run(study, delayed, trials=10, workers=workers).forks == 6
        return whole_story(study)

    assert searched(1) == searched(2) == searched(5)


@pytest.mark.slow
def test_a_synchronous_populations_sampler_sees_the_last_boundary():
    class Peeking(ft.Sampler):
        def sample(self, study, trial, name, space):
            seen = sum(len(other.reports) for other in study.trials)
            return space.from_unit(study.rng(trial.number).random() if name == "lr" else seen / 100)

    def objective(trial):
        trial.suggest_int(f"reports seen by {trial.number}", 0, 99, frozen=True)
        noisy_climb(trial)

    study = new_study(horizon=4, scheduler=ft.Pbt(2, sync=True), sampler=Peeking())
    run(study, objective, trials=5, workers=2)
    assert [t.params[f"reports seen by {t.number}"] for t in study.trials] == [0] * 5 + [10]


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_a_barrier_awaits_a_lost_member_and_lets_a_failed_one_go(workers):
    def objective(trial):
        trial.load_state()
        for step in trial.steps():
            if (trial.number, step) == (1, 5):
                raise RuntimeError("diverged")
            if (trial.number, step) == (2, 15) and not Path("killed").exists():
                Path("killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            trial.report(trial.number, step, state=step)

    study = stored_study(horizon=30, scheduler=ft.Pbt(10, sync=True))
    run(study, objective, trials=5, workers=workers, executor="process")
    assert Path("killed").exists()
    assert states(study) == ["complete", "failed", "complete", "complete", "complete"]
    assert list(study.trials[2].reports) == list(range(1, 31))
