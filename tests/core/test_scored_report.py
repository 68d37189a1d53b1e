"""Which report a result is of, and when its weights are refused."""

from pathlib import Path

import numpy as np
import pytest

import forktune as ft

from support import memory_study, run

LOSSES = {1: 3.0, 2: 1.0, 3: 2.0}


def overfit(returned=None):
    def objective(trial):
        trial.load_state()
        for step in trial.steps():
            trial.report(LOSSES[step], step, state=step)
        return returned

    return objective


@pytest.mark.parametrize(
    ("settings", "returned", "expected"),
    [
        ({}, 2.0, (2.0, 3)),
        ({}, 1.0, (1.0, 2)),
        ({}, 7.0, (7.0, 3)),
        ({"scheduler": ft.Auto()}, None, (1.0, 2)),
        ({"scheduler": ft.Auto()}, 2.0, (1.0, 2)),
        ({"scheduler": ft.Auto()}, 7.0, (7.0, 3)),
        ({"scheduler": ft.Auto(), "score": "last"}, None, (2.0, 3)),
    ],
)
def test_a_returned_value_belongs_to_a_report(settings, returned, expected):
    study = memory_study(horizon=3, **settings)
    run(study, overfit(returned), trials=1)
    assert (study.best.value, study.best.step) == expected
    assert study.load_state() == study.best.step


def test_a_report_that_saved_nothing_is_not_given_other_weights():
    study = memory_study(horizon=3)
    trial = study.ask()
    for step, loss in LOSSES.items():
        trial.report(loss, step, state=None if step == 2 else step)
    assert (study.tell(trial, 1.0).step, study.best.checkpoint) == (2, None)
    with pytest.raises(
        ft.NoResultError, match=r"of step 2.*never saved.*one at step 3.*with every report"
    ):
        study.load_state()


@pytest.mark.parametrize("own_loop", [False, True])
@pytest.mark.parametrize("returns", [False, True])
def test_training_on_after_the_last_report_never_changes_its_weights(returns, own_loop):
    def objective(trial):
        model = []
        for step in range(1, 6) if own_loop else trial.steps():
            model.append(step)
            if step % 2 == 0:
                trial.report(1 / step, step, state=model)
        return 1 / len(model) if returns else None

    study = memory_study(horizon=5)
    if returns:
        with pytest.warns(ft.ForktuneWarning, match="trained-past-report"):
            run(study, objective, trials=1)
        with pytest.raises(ft.NoResultError, match="changed after its last report, at step 4"):
            study.load_state()
    else:
        run(study, objective, trials=1)
        assert study.load_state() == [1, 2, 3, 4]


class Weights:
    def __init__(self):
        self.array = np.zeros(3)

    def state_dict(self):
        return {"array": self.array}

    def load_state_dict(self, state):
        self.array = state["array"]


@pytest.mark.filterwarnings("ignore:.*trained-past-report")
@pytest.mark.parametrize("attaches", [False, True])
@pytest.mark.parametrize("ending", ["tests", "loads its best", "loads and saves its best"])
def test_a_test_score_gets_only_the_weights_that_were_tested(attaches, ending):
    def objective(trial):
        model = Weights()
        if attaches:
            trial.attach(model=model)
        for step in trial.steps():
            model.array[:] = step
            trial.report(LOSSES[step], step, state=None if attaches else {"model": vars(model)})
        if "loads" in ending:
            model.array[:] = 2
        if "saves" in ending:
            with trial.checkpoint_dir() as folder:
                np.save(folder / "tested.npy", model.array)
        return 10 + model.array[0]

    study = memory_study(horizon=3)
    run(study, objective, trials=1)
    if ending == "tests":
        assert study.best.value == 10 + study.load_state()["model"]["array"][0] == 13
        return
    if "saves" in ending:
        assert study.best.value == 10 + np.load(Path(study.fetch_checkpoint(), "tested.npy"))[0]
    with pytest.raises(ft.NoResultError):
        study.load_state()


def test_a_folder_made_after_the_loop_joins_the_last_state():
    def objective(trial):
        overfit()(trial)
        with trial.checkpoint_dir() as folder:
            (folder / "model.onnx").write_text("exported")

    study = memory_study(horizon=3)
    run(study, objective, trials=1)
    assert study.load_state() == 3
    assert Path(study.fetch_checkpoint(), "model.onnx").read_text() == "exported"


@pytest.mark.parametrize("own_loop", [False, True])
@pytest.mark.parametrize("before", [False, True])
def test_a_constraint_belongs_to_its_own_step(own_loop, before):
    def objective(trial):
        for step in range(1, 6) if own_loop else trial.steps():
            for action in ("constrain", "report")[:: 1 if before else -1]:
                if action == "report":
                    trial.report(-step, step, state=step)
                else:
                    trial.set_constraint("size", step - 3)

    study = memory_study(horizon=5, score="best")
    run(study, objective, trials=1)
    assert (study.best.step, study.best.constraints, study.load_state()) == (3, {"size": 0}, 3)


def test_a_trial_stopped_before_it_measured_a_constraint_does_not_win_on_an_older_one():
    def objective(trial):
        for step in trial.steps():
            trial.report(-step * (1 + trial.number * step), step, state=step)
            if (trial.number, step) == (1, 2):
                return
            trial.set_constraint("size", -1)

    study = memory_study(horizon=3, score="best")
    run(study, objective, trials=2)
    assert (study.best.number, study.trials[1].step) == (0, 1)


def test_nor_does_one_that_was_stopped_before_any_trial_had_measured_twice():
    study = memory_study(horizon=3, score="best")
    first, second = study.ask(), study.ask()
    first.report(5.0, 1, state=1)
    first.set_constraint("size", -1)
    first.report(0.0, 2, state=2)
    for step in second.steps():
        second.report(4.0 - step, step, state=step)
        second.set_constraint("size", -1)
    assert (study.best.number, study.trials[0].step, study.load_state(0)) == (1, 1, 1)


def test_an_unknown_constraint_ranks_between_met_and_broken():
    study = memory_study()
    for value, size in (1.0, 1), (2.0, None), (3.0, -1):
        trial = study.ask()
        if size:
            trial.set_constraint("size", size)
        study.tell(trial, value)
    assert [(t.number, t.unknown_constraints) for t in study.top()] == [
        (2, ()),
        (1, ("size",)),
        (0, ()),
    ]


def test_a_trial_that_could_not_measure_a_constraint_never_wins():
    study = memory_study()
    run(study, lambda trial: 0.0, trials=1)
    study.add_trial({}, 0.0)
    run(study, lambda trial: trial.set_constraint("size", 1) or 1.0, trials=2)
    with pytest.raises(ft.NoResultError, match="The nearest is trial 2"):
        study.top()


@pytest.mark.parametrize("score", ["last", "best"])
def test_a_rejected_trial_never_wins(score):
    study = memory_study(horizon=9, score=score)
    (rejected := study.ask()).report(0.0, 5)
    rejected.prune()
    with pytest.raises(ft.NoResultError, match="leave the loop instead"):
        study.top()
    study.ask().report(1.0, 1)
    assert [trial.number for trial in study.top()] == [study.best.number] == [1]


def test_weights_that_longer_training_does_not_match_are_kept():
    study = ft.Study("s", horizon=2)
    run(study, overfit(), trials=1)
    before = study.best.checkpoint
    with pytest.warns(ft.ForktuneWarning, match=f"trial 0's 1 at step 2.*{Path(before).name}"):
        run(study := ft.Study("s", horizon=3), overfit(), trials=1)
    assert (study.load_state(), Path(before).exists()) == (3, True)
    run(study, lambda trial: trial.report(0.5, 3, state=3) and None, trials=2)
    assert not Path(before).exists()


def test_a_default_outside_a_dependent_range_fails_no_trial():
    def objective(trial):
        layers = trial.suggest_int("layers", 1, 12, default=12)
        return trial.suggest_int("tuned", 1, layers, default=6)

    study = memory_study()
    study.enqueue({"layers": 9})
    assert run(study, objective, trials=12).states == {"complete": 12}
    assert [t.params for t in study.trials[:2]] == [{"layers": n, "tuned": 6} for n in (9, 12)]
    assert min(trial.params["layers"] for trial in study.trials) < 6
    assert "defaults" in study.explain(1)
    assert "defaults" not in study.explain(0)
