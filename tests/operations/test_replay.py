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
    study = ft.Study("s", horizon=9, scheduler=ft.Pbt(3, sync=True))
    run(study, climb, trials=5)
    ft.Study("s", horizon=20)
    number = deepest(study)
    replay = ft.load("s").replay(climb, number)
    assert list(replay.reports) == list(range(1, 10))
    assert replay.value == study.trials[number].value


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
