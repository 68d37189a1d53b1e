"""With the data in another order on every run, one report cannot show these faults."""

import copy
import secrets

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler, swa_utils

import forktune as ft

import support

INPUTS = torch.randn(64, 4, generator=torch.Generator().manual_seed(0))


def objective(forgets=None, own_loop=False):
    def train(trial):
        torch.manual_seed(0)
        order, model = torch.Generator().manual_seed(secrets.randbits(32)), nn.Linear(4, 1)
        optimizer = torch.optim.Adam(model.parameters(), trial.suggest_float("lr", 0.01, 0.03))
        schedule = lr_scheduler.StepLR(optimizer, 7)
        average, spare = swa_utils.AveragedModel(model), copy.deepcopy(model)
        parts = {"model": model, "optimizer": optimizer, "schedule": schedule, "average": average}
        left_out = {forgets, "schedule"} if forgets == "optimizer" else {forgets}
        trial.attach(**{name: part for name, part in parts.items() if name not in left_out})
        for step in range(trial.start_step + 1, 9) if own_loop else trial.steps():
            batch = INPUTS[torch.randint(64, [16], generator=order)]
            optimizer.zero_grad()
            (model(batch) - 1).square().mean().backward()
            optimizer.step()
            schedule.step()
            average.update_parameters(model)
            spare.load_state_dict(model.state_dict())
            trial.report((spare(INPUTS) - 1).square().mean().item(), step)

    return train


@pytest.mark.parametrize(
    ("forgets", "own_loop"),
    [
        *((part, False) for part in ("model", "optimizer", "schedule", "average")),
        ("schedule", True),
    ],
)
def test_it_names_what_was_not_attached(forgets, own_loop):
    study = support.memory_study(horizon=8, scheduler=ft.Auto())
    with pytest.warns(ft.ForktuneWarning, match=f"`{forgets}`.* did not come back as saved"):
        support.run(study, objective(forgets, own_loop), trials=6)


@pytest.mark.parametrize("own_loop", [False, True])
def test_a_spare_copy_of_the_model_is_no_fault(own_loop):
    study = support.memory_study(horizon=8, scheduler=ft.Auto())
    support.run(study, objective(own_loop=own_loop), trials=6)
    assert any("own noise" in study.explain(trial.number) for trial in study.trials)


def test_a_width_that_does_not_fit_is_frozen_and_fails_no_trial():
    def train(trial):
        torch.manual_seed(0)
        model = nn.Linear(4, trial.suggest_int("width", 8, 64))
        optimizer = torch.optim.SGD(model.parameters(), trial.suggest_float("lr", 0.1, 1))
        trial.attach(model=model, optimizer=optimizer)
        for step in trial.steps():
            optimizer.zero_grad()
            (loss := model(INPUTS).square().mean()).backward()
            optimizer.step()
            trial.report(loss.item(), step)

    study = support.memory_study(horizon=8, scheduler=ft.Pbt(2, sync=True))
    with pytest.warns(ft.ForktuneWarning, match="forks no longer change 'width'") as said:
        support.run(study, train, trials=6)
    assert len(said) == 1
    assert "failed" not in support.states(study)
    pairs = [(child.params, study.trials[child.parent].params) for child in support.children(study)]
    assert all(own["width"] == donors["width"] for own, donors in pairs)
    assert any(own["lr"] != donors["lr"] for own, donors in pairs)
    assert len(study.load_state()["model"]["bias"]) == study.best.params["width"]
    assert study.verify()
