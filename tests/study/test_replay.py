import gc
import warnings
from pathlib import Path

import pytest

import forktune as ft

from curves import deepest, wander
from support import climb, memory_study, run


@pytest.mark.slow
@pytest.mark.parametrize("replicates", [1, 2])
@pytest.mark.parametrize("restart", [None, ft.ShrinkPerturb(), ft.Fresh()], ids=repr)
def test_a_replay_gives_each_trials_value_exactly(replicates, restart):
    scheduler = ft.Pbt(3, bottom_fraction=0.4, top_fraction=0.4, sync=True, restart=restart)
    study = memory_study(horizon=15, replicates=replicates, scheduler=scheduler, seed=3)
    run(study, wander, trials=6, max_forks=12)
    assert len(study.lineage(deepest(study))) >= 3
    for trial in study.trials:
        replay = study.replay(wander, trial.number)
        assert (replay.value, replay.replicate_values) == (trial.value, trial.replicate_values)
        for own, again in zip(trial.replicate_reports, replay.replicate_reports, strict=True):
            assert own.items() <= again.items()
    replay = study.replay(wander, workers=2)
    assert replay.value == study.best.value
    assert replay.load_state()[0] == study.load_state()[0]


def test_a_replay_trains_from_step_0_to_the_horizon_of_the_time():
    study = ft.Study("s", horizon=9, direction="minimize", scheduler=ft.Pbt(3, sync=True))
    run(study, climb, trials=5)
    ft.Study("s", horizon=20)
    number = deepest(study)
    replay = ft.load("s").replay(climb, number)
    assert list(replay.reports) == list(range(1, 10))
    assert replay.value == study.trials[number].value


def anneal(trial):
    loss = trial.load_state(init=lambda: trial.suggest_float("loss", 1, 2))
    for step in trial.steps(every=2):
        loss *= 0.5 + 0.5 * step / (trial.horizon + 1)
        trial.report(loss, step, state=loss)


@pytest.mark.parametrize("replicates", [1, 2])
@pytest.mark.parametrize("steps_before_raising", [2, 5])
def test_a_replay_trains_each_step_under_the_horizon_of_its_time(steps_before_raising, replicates):
    study = ft.Study("s", horizon=5, replicates=replicates, scheduler=ft.MedianPruner())
    run(study, anneal, trials=1, budget=steps_before_raising * replicates)
    study = ft.Study("s", horizon=9)
    run(study, anneal, trials=1)
    assert study.best.step == 9
    replay = study.replay(anneal)
    assert replay.reports == study.best.reports
    assert replay.load_state() == study.load_state()
    assert list(study.replay(anneal, horizon=6).reports) == [2, 4, 6]


def test_a_replay_reaches_a_best_report_between_a_raised_horizon_and_a_failure():
    def fail_late(trial):
        loss = trial.load_state(init=lambda: 1.0)
        for step in trial.steps():
            loss /= trial.horizon * (7 - step)
            trial.report(loss, step, state=loss)

    run(ft.Study("s", horizon=4, score="best", direction="minimize"), fail_late, trials=1)
    study = ft.Study("s", horizon=9)
    with pytest.warns(ft.ForktuneWarning, match="keeps its result at step 6"):
        run(study, fail_late, trials=1)
    assert study.best.step == 6
    assert study.replay(fail_late).value == study.best.value


def test_a_replay_gives_weights_that_are_saved_after_an_early_stop():
    def train(trial):
        for step in range(1, 4):
            trial.report(1 / step, step)
        with trial.checkpoint_dir() as folder:
            (folder / "model").write_text("third")

    study = memory_study(horizon=6, score="best", direction="minimize")
    with warnings.catch_warnings(action="ignore", category=ft.ForktuneWarning):
        run(study, train, trials=1)
        assert Path(study.replay(train).checkpoint, "model").read_text() == "third"


def test_a_study_with_no_reports_replays_its_parameters():
    def objective(trial):
        return trial.suggest_float("x", 0, 1) + trial.seed

    study = memory_study()
    run(study, objective, trials=3)
    assert study.replay(objective).value == study.best.value
    validation = study.validate(objective, seeds=[1, 2])
    assert validation.mean == pytest.approx(study.best.params["x"] + 1.5)


def test_an_enqueued_value_that_is_only_read_is_replayed():
    study = memory_study()
    study.enqueue({"x": 3})
    run(study, lambda trial: trial.params["x"], trials=1)
    assert study.replay(lambda trial: trial.params["x"]).value == 3


def test_a_replay_does_not_overwrite_files_named_after_trials():
    def objective(trial):
        for step in trial.steps():
            with Path(name := f"{trial.number}-{trial.replicate}-{step}").open("x"):
                trial.record_checkpoint(name)
            trial.report(trial.number, step)

    study = memory_study(horizon=2, scheduler=ft.Pbt(1))
    run(study, objective, trials=5)
    assert list(study.replay(objective, 5).reports) == [1, 2]


def test_a_replay_that_cannot_be_faithful_raises():
    study = memory_study(horizon=6, scheduler=ft.Pbt(3, sync=True))
    run(study, climb, trials=5)
    with pytest.raises(ft.ForktuneError, match=r"'momentum'.*no such parameter"):
        study.replay(lambda trial: trial.suggest_float("momentum", 0, 1))
    with pytest.raises(ft.RunFailedError, match=r"after step 3.*ZeroDivisionError"):
        study.replay(lambda trial: 1 / 0 if trial.start_step else climb(trial), 5)


def test_a_replays_files_outlast_it():
    def objective(trial):
        for step in trial.steps():
            with trial.checkpoint_dir() as folder:
                (folder / "weights").write_text(f"{trial.replicate} {step}")
            trial.report(1 / step, step)

    study = memory_study(horizon=3, replicates=2)
    run(study, objective, trials=1)
    first, both = study.replay(objective).checkpoint, study.replay(objective).checkpoints
    gc.collect()
    assert [Path(each, "weights").read_text() for each in (first, *both)] == ["0 3", "0 3", "1 3"]
