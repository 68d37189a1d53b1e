import random
from functools import partial

import pytest

import forktune as ft

import support


def train(trial, applied=(), digits=None, noisy=False):
    """Its model keeps the values that it was built with, unless they are `applied` later."""
    given = {"lr": trial.suggest_float("lr", 0.01, 0.3), "pull": trial.suggest_float("pull", 0, 1)}
    model = trial.load_state(init=lambda: given | {"loss": 2.0})
    model |= {name: given[name] for name in applied}
    order = random.Random(trial.seed)
    for step in trial.steps():
        model["loss"] += model["lr"] * (model["pull"] - model["loss"])
        model["loss"] += order.gauss(0, 0.01) * noisy
        trial.report(round(model["loss"], digits or 20), step, state=model)


def frozen(study):
    return {finding.parameter for finding in study.advise() if finding.kind == "frozen"}


@pytest.mark.parametrize(
    ("scheduler", "options"),
    [
        (ft.Auto(fork=True), {}),
        (ft.Auto(fork=True), {"digits": 2}),
        (ft.Auto(fork=True), {"noisy": True}),
        (ft.Pbt(4, bottom_fraction=0.5), {}),
        (ft.Pbt(4, sync=True), {"digits": 2}),
        (ft.Pb2(4, sync=True), {}),
    ],
)
def test_no_result_names_a_value_that_never_took_effect(scheduler, options):
    study = support.new_study(horizon=16, scheduler=scheduler)
    with pytest.warns(ft.ForktuneWarning, match="ignores .* after loading"):
        support.run(study, partial(train, **options), trials=8, budget=160)
    assert frozen(study) == {"lr", "pull"}
    for child in support.children(study):
        assert child.params == study.lineage(child.number)[0].params
    model = study.load_state()
    assert study.best.params == {"lr": model["lr"], "pull": model["pull"]}
    assert "It has its donor's" in study.explain(support.children(study)[0].number)
    assert study.verify()


def test_only_the_ignored_parameter_is_frozen_and_an_edit_thaws_it():
    study = support.stored_study(horizon=16, scheduler=ft.Auto(fork=True))
    with pytest.warns(ft.ForktuneWarning, match="ignores 'lr' after") as said:
        support.run(study, partial(train, applied=["pull"]), budget=160)
    assert (len(said), frozen(support.load())) == (1, {"lr"})
    pairs = [(child.params, study.trials[child.parent].params) for child in support.children(study)]
    assert all(own["lr"] == donors["lr"] for own, donors in pairs)
    assert any(own["pull"] != donors["pull"] for own, donors in pairs)
    support.run(study, lambda trial: train(trial, applied=["lr", "pull"]), budget=170)
    assert not frozen(study)


def test_scores_that_only_tie_freeze_nothing():
    study = support.new_study(horizon=16, scheduler=ft.Auto(fork=True))
    objective = partial(train, applied=["lr", "pull"], digits=-1)
    assert support.run(study, objective, trials=8, budget=160).forks
    assert not frozen(study)


def test_a_fork_by_hand_may_change_what_only_acts_later():
    def decays(trial):
        start, weight = trial.suggest_float("start", 5, 20), trial.load_state(init=lambda: 1.0)
        for step in trial.steps():
            weight *= 0.7071067 if step < start else 0.31831
            trial.report(weight, step, state=weight)

    study = support.new_study(horizon=12, scheduler=ft.Pbt(2))
    study.enqueue({"start": 18.0})
    support.run(study, decays, trials=1)
    later, never = (study.fork(0, {"start": start}, step=6) for start in (10.0, 15.0))
    support.run(study, decays, trials=1)
    assert [study.trials[n].params["start"] for n in (later, never)] == [10, 15]
