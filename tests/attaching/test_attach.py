"""`trial.attach` and the global generators, with no framework."""

import pickle
import random

import numpy as np
import pytest

import forktune as ft

from support import memory_study, run, states


class Walker:
    """Its state dict mixes settings and progress, as most do."""

    def __init__(self, drift=1.0, noise=1.0, size=2):
        self.drift, self.noise, self.place, self.steps = drift, noise, np.zeros(size), 0

    def step(self, draw=0.0):
        self.place = self.place + self.drift + self.noise * draw
        self.noise, self.steps = self.noise / 2, self.steps + 1
        return self.place[0]

    def state_dict(self):
        return dict(vars(self))

    def load_state_dict(self, state):
        vars(self).update(state)


def curve(objective, budgets):
    study = memory_study(horizon=4)
    for budget in budgets:
        run(study, objective, trials=1, budget=budget)
    return study.best.reports


def forked(objective, params, changes):
    (study := memory_study(horizon=4)).enqueue(params)
    run(study, objective, trials=1, budget=2)
    study.fork(0, changes)
    study.stop(0)
    run(study, objective, trials=1)
    return study


@pytest.mark.parametrize("make", [random.Random, np.random.default_rng, np.random.RandomState])
def test_an_attached_generator_goes_on(make):
    def objective(trial):
        trial.attach(walker=(walker := Walker()), rng=(rng := make(0)))
        for step in trial.steps():
            trial.report(walker.step(rng.random()), step)

    assert curve(objective, [1, 2, 3, 4]) == curve(objective, [4])


@pytest.mark.parametrize("uses_steps", [True, False])
def test_the_global_generators_go_on_with_state_too(uses_steps):
    def objective(trial):
        random.seed(0), np.random.seed(0)
        total = trial.load_state(init=random.random)
        for step in trial.steps() if uses_steps else range(trial.start_step + 1, 5):
            trial.report(total := total + random.random() + np.random.rand(), step, state=total)

    assert curve(objective, [1, 2, 3, 4]) == curve(objective, [4])


def test_what_is_drawn_between_attaching_and_the_loop_is_drawn_again():
    def objective(trial):
        random.seed(0)
        trial.attach(walker=(walker := Walker()))
        splits.add(random.random())
        for step in trial.steps():
            trial.report(walker.step(random.random()), step)

    splits = set()
    assert curve(objective, [1, 2, 3, 4]) == curve(objective, [4])
    assert len(splits) == 1


def test_a_resume_leaves_the_generators_of_its_process_as_they_were():
    def objective(trial):
        trial.load_state()
        for step in trial.steps():
            trial.report(random.random(), step, state=step)

    run(study := memory_study(horizon=2), objective, trials=1, budget=1)
    random.seed(5)
    run(study, objective, trials=1)
    assert random.random() == random.Random(5).random()


def test_a_child_has_its_own_settings_and_its_donors_progress():
    def objective(trial):
        walker = Walker(trial.suggest_float("drift", 0, 9), trial.suggest_float("noise", 0, 9))
        trial.attach(walker=walker)
        for step in trial.steps():
            trial.report(walker.step(), step)

    study = forked(objective, {"drift": 1, "noise": 1}, {"drift": 5, "noise": 8})
    saved = study.load_state(1)["walker"]
    assert study.trials[1].reports == {3: 7, 4: 12}
    assert (saved["steps"], saved["noise"]) == (4, 8 / 2**4)


def test_state_goes_beside_what_is_attached_and_both_are_saved(tmp_path):
    def objective(trial):
        trial.attach(walker=(walker := Walker()))
        seen = trial.load_state(init=list)
        for step in trial.steps():
            trial.report(walker.step(), step, state=(seen := [*seen, step]))

    study = memory_study(horizon=3)
    for budget in (1, 3):
        run(study, objective, trials=1, budget=budget)
    assert study.load_state()["state"] == [1, 2, 3]
    folder = study.save(tmp_path / "winner") / "checkpoint"
    saved = {path.name: pickle.loads(path.read_bytes()) for path in folder.iterdir()}
    assert (saved.keys(), saved["walker.pkl"]["steps"]) == ({"state.pkl", "walker.pkl"}, 3)


def test_a_resumed_trial_that_builds_another_object_is_refused():
    def objective(trial):
        trial.attach(**{"other" if trial.start_step else "walker": Walker()})
        for step in trial.steps():
            trial.report(0, step)

    run(study := memory_study(horizon=2), objective, trials=1, budget=1)
    with pytest.raises(ft.RunFailedError, match="in other, no such object was saved"):
        run(study, objective, trials=1)
    assert states(study) == ["failed"]


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ({"weights": np.zeros(2)}, "weights=, which is a ndarray.*state="),
        ({"walker": Walker}, "walker=, which is a type"),
        ({"rng": random.SystemRandom()}, "rng=, which is a SystemRandom"),
        ({"state": Walker()}, "keyword 'state'"),
        ({"../walker": Walker()}, "is a Python name"),
        ({}, "needs objects"),
    ],
)
def test_what_cannot_be_restored_is_refused_by_name(objects, message):
    with pytest.raises(ft.InvalidArgumentError, match=message):
        memory_study().ask().attach(**objects)


def test_attaching_after_a_report_is_refused():
    (trial := memory_study().ask()).report(1, 1)
    with pytest.raises(ft.InvalidArgumentError, match="before the first report"):
        trial.attach(walker=Walker())
