"""Stopping, resuming, forking, discarding and adding trials by hand."""

import random

import pytest

import forktune as ft

from support import climb, memory_study, random_study, run, states, story, succeeded, wait_until


def climbing(name="s", rates=(0.2, 0.9, 0.5), **settings):
    """A finished study in which each step adds lr to the score."""
    study = random_study(name, **({"horizon": 4, "direction": "maximize"} | settings))
    for lr in rates:
        study.enqueue({"lr": lr})
    run(study, climb, trials=len(rates))
    return study


def report(study, value, step=1):
    trial = study.ask()
    trial.record_checkpoint(f"{trial.number}@{step}")
    return trial, trial.report(value, step)


def test_a_running_trial_that_is_stopped_learns_of_it_at_its_next_report():
    study = memory_study(horizon=9)
    trial, decision = report(study, 1.0)
    assert not decision.stops
    study.stop(0)
    assert trial.report(0.5, 2).stops
    assert states(study) == ["pruned"]
    assert "The user stopped it" in study.explain(0)


def test_a_complete_trial_cannot_be_stopped_or_resumed():
    study = climbing()
    with pytest.raises(ft.InvalidArgumentError, match="discard it"):
        study.stop(0)
    with pytest.raises(ft.InvalidArgumentError, match="raise the horizon"):
        study.resume(0)


SLOW_RUN = """
    import sys, time
    import forktune as ft

    def train(trial):
        w = trial.load_state(init=int)
        for step in trial.steps():
            time.sleep(0.01)
            w += 1
            trial.report(w, step, state=w)

    study = ft.Study("s", storage=sys.argv[1], horizon=10**6, checkpoints="saved")
    print(study.run(train, trials=2, workers=2, progress=False).stopped_by)
"""


def test_stop_ends_a_live_run_with_its_trials_saved(launch, database):
    study = ft.Study("s", storage=database, horizon=10**6, checkpoints="saved")
    for _ in range(2):  # A later run is not ended by the earlier request.
        before = sum(len(trial.reports) for trial in study.trials)
        process = launch(SLOW_RUN, database)
        wait_until(lambda: states(study) == ["running"] * 2)
        wait_until(lambda b=before: sum(len(t.reports) for t in study.trials) > b + 10)
        for refused in (lambda: ft.delete("s", database), lambda: ft.rename("s", "t", database)):
            with pytest.raises(ft.StorageError, match="has a live run"):
                refused()
        study.stop()
        assert succeeded(process) == "stopped\n"
        assert [study.load_state(t.number) for t in study.trials] == [t.step for t in study.trials]
    assert states(study) == ["waiting"] * 2


@pytest.mark.parametrize("scheduler", [ft.AshaPruner(1, 2), ft.PromotionAsha(1, 2)])
def test_a_resumed_trial_trains_to_the_horizon_whatever_the_scheduler_thinks(scheduler):
    study = climbing(rates=(0.9, 0.8, 0.7, 0.1), scheduler=scheduler)
    assert study.trials[3].state in ("pruned", "paused")
    study.resume(3)
    run(study, climb, trials=4)
    assert (study.trials[3].state, study.trials[3].value) == ("complete", pytest.approx(0.4))
    assert "The user resumed it" in study.explain(3)
    study.verify()


def test_a_fork_trains_on_from_its_parents_weights_with_the_new_values():
    study = climbing()
    with pytest.raises(ft.InvalidArgumentError, match="Raise the horizon"):
        study.fork(1, {"lr": 0.1})
    study = ft.Study("s", horizon=6)
    child = study.fork(1, {"lr": 0.1})
    run(study, climb, trials=3)
    assert study.trials[child].value == pytest.approx(4 * 0.9 + 2 * 0.1)
    assert study.schedule(child) == [(0, {"lr": 0.9}), (4, {"lr": 0.1})]
    study.verify()


@pytest.mark.parametrize(
    ("params", "step", "message"),
    [
        ({"lr": 0.3}, 2, "no checkpoint at step 2. It can be forked at step 4"),
        ({"rl": 0.3}, None, "'rl'"),
        ({"lr": 7}, None, "stays within its parent's space"),
    ],
)
def test_a_fork_that_cannot_be_made_says_why(params, step, message):
    climbing()
    study = ft.Study("s", horizon=6)
    with pytest.raises(ft.InvalidArgumentError, match=message):
        study.fork(1, params, step=step)
    assert len(study.trials) == 3


def test_a_script_that_is_run_again_repeats_no_call():
    def script():
        study = ft.Study("s", horizon=6)
        return [
            study.enqueue({"lr": 0.3}),
            study.enqueue({"lr": 0.3}),
            study.fork(1, {"lr": 0.1}),
            study.add_trial({"lr": 0.4}, 1.0),
        ]

    climbing()
    assert script() == script() == [3, 4, 5, 6]
    assert ft.load("s").enqueue({"lr": 0.3}, again=True) == 7
    ft.load("s").discard(6)
    assert script() == [3, 4, 5, 8]


def test_a_discarded_winner_and_its_descendants_count_again_once_restored():
    climbing()
    study = ft.Study("s", horizon=6)
    child = study.fork(1, {"lr": 1.0})
    run(study, climb, trials=3)
    assert study.best.number == child
    assert study.discard(1, "a leak") == [1, child]
    assert study.best.number != child
    assert [trial.discarded for trial in study.trials] == [False, True, False, True]
    assert "a leak" in study.explain(child)
    run(study, climb, trials=6)
    with pytest.raises(ft.InvalidArgumentError, match="Restore that instead"):
        study.restore(child)
    assert study.restore(1) == [1, child]
    assert study.load_state(child) == pytest.approx(4 * 0.9 + 2)
    study.verify()


def test_clean_frees_the_checkpoints_of_discarded_trials():
    study = climbing()
    study.discard(1)
    assert study.clean(dry_run=True) == study.clean() == 1
    assert study.clean() == 0


SEARCHES = {
    "auto": {"scheduler": ft.Auto()},
    "forks": {"scheduler": ft.Auto(fork=True)},
    "asha and tpe": {"scheduler": ft.AshaPruner(), "sampler": ft.TpeSampler()},
    "median and gp": {"scheduler": ft.MedianPruner(), "sampler": ft.GpSampler()},
    "promotion": {"scheduler": ft.PromotionAsha()},
    "pasha": {"scheduler": ft.Pasha()},
    "dehb": {"scheduler": ft.Dehb()},
    "freeze-thaw": {"scheduler": ft.FreezeThaw()},
    "wilcoxon": {"scheduler": ft.WilcoxonPruner()},
    "pbt": {"scheduler": ft.Pbt(3, bottom_fraction=0.5)},
    "pb2": {"scheduler": ft.Pb2(3, bottom_fraction=0.5)},
}


@pytest.mark.slow
@pytest.mark.parametrize("search", SEARCHES)
def test_nothing_after_a_discard_depends_on_what_the_trial_reported(search):
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        for step in trial.steps():
            trial.record_checkpoint(f"{trial.number}@{step}")
            trial.report((x - 0.3) ** 2 + random.Random(x).random() / step, step)

    def searched(spoilt, *, discard=True):
        study = memory_study(horizon=9, **SEARCHES[search])
        first = study.ask(trials=16, budget=120)
        first.suggest_float("x", 0, 1)
        for step in first.steps():
            first.record_checkpoint(f"0@{step}")
            if first.report(spoilt + 1 / step, step).stops:
                break
        study.tell(first)
        study.discard([0] * discard)
        run(study, objective, trials=16, budget=120)
        return story(study)[1:]

    assert searched(-5.0) == searched(5.0)
    assert searched(-5.0, discard=False) != searched(-5.0)


@pytest.mark.parametrize("steer", [ft.Study.stop, ft.Study.discard])
def test_a_synchronous_population_goes_on_without_a_member(steer):
    study = memory_study(horizon=4, scheduler=ft.Pbt(2, sync=True))
    members = [study.ask(trials=3) for _ in range(3)]
    for member in members[:2]:
        member.record_checkpoint(f"{member.number}@2")
        member.report(member.suggest_float("lr", 0.1, 1), 2)
    with pytest.raises(ft.NotReady):
        study.ask(trials=3)
    steer(study, 2)
    assert study.ask(trials=3).start_step == 2
    study.verify()


def test_an_added_trial_ranks_and_spends_no_budget():
    study = climbing()
    number = study.add_trial({"lr": 3.0}, 12.0)
    assert (study.best.number, study.best.value) == (number, 12.0)
    assert run(study, climb, budget=12).steps == 12
    assert study.load_state(1) == pytest.approx(3.6), "the best weights that there are were lost"
    short = study.add_trial({"lr": 9.0}, reports={1: 9.0, 2: 18.0})
    assert (study.trials[short].state, study.best.number) == ("pruned", number)


def test_raising_the_horizon_trains_the_kept_trials_on_best_first():
    climbing(keep_best=2)
    study = ft.Study("s", horizon=6)
    assert (study.best.number, study.load_state()) == (1, pytest.approx(3.6))
    started = []
    run(study, lambda trial: started.append(trial.number) or climb(trial), trials=3)
    assert started == [1, 2]
    assert [trial.step for trial in study.trials] == [4, 6, 6]
    assert study.load_state() == pytest.approx(5.4)
    study.verify()


def test_a_trial_that_fails_past_the_old_horizon_keeps_its_result():
    climbing()
    study = ft.Study("s", horizon=6)
    with pytest.warns(ft.ForktuneWarning, match="keeps its result at step 4"):
        study.tell(study.ask(), error="out of memory")
    assert (study.best.number, study.best.step) == (1, 4)
    assert study.load_state() == pytest.approx(3.6)


def overfit(trial):
    turn = trial.suggest_int("turn", 1, 9)
    for step in trial.steps():
        trial.report(abs(step - turn) + 1 / turn, step, state=(turn, step))


@pytest.mark.parametrize("replicates", [1, 2])
def test_score_best_keeps_the_weights_of_each_kept_trials_best_step(executor, replicates):
    study = random_study(horizon=10, score="best", keep_best=3, replicates=replicates)
    for turn in (2, 7, 3, 5, 4):
        study.enqueue({"turn": turn})
    run(study, overfit, trials=5, executor=executor)
    assert [(t.value, t.step) for t in study.top()] == [(1 / 7, 7), (1 / 5, 5), (1 / 4, 4)]
    assert [study.load_state(t.number) for t in study.top()] == [(7, 7), (5, 5), (4, 4)]
    with pytest.raises(ft.ForktuneError, match="keep_best"):
        study.load_state(0)


def test_under_score_best_a_pruned_trial_can_win():
    study = random_study(horizon=9, score="best")
    first, _ = report(study, 0.1)
    first.report(5.0, 2)
    study.stop(0)
    second, _ = report(study, 1.0, step=9)
    study.tell(second)
    assert (study.best.number, study.best.value, study.best.checkpoint) == (0, 0.1, "0@1")


@pytest.mark.slow
def test_auto_keeps_a_bounded_number_of_paused_checkpoints_and_clean_frees_them():
    study = random_study(horizon=16, direction="maximize", scheduler=ft.Auto())
    run(study, climb, budget=500)
    paused = states(study).count("paused")
    assert len(study.trials) > 50
    assert 0 < paused <= 4 * 6
    assert study.clean(paused=True) == paused
    assert study.load_state() == study.best.value
    run(study, climb, budget=600)
    assert all(t.value == pytest.approx(t.params["lr"] * t.step) for t in study.trials if t.step)
