"""These run only where PyTorch has a GPU. Each trial has a worker, so pytest never starts CUDA."""

import os
import time
from pathlib import Path

import pytest
import torch
from torch import nn

from support import memory_study, run, states

pytestmark = pytest.mark.skipif(not torch.cuda.device_count(), reason="there is no GPU")
DEVICE, PINNED = "cuda", {"gpus_per_trial": 1}


def train(trial):
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
    torch.manual_seed(trial.seed)
    model = nn.Sequential(nn.Dropout(0.2), nn.LSTM(8, 64, 2, bidirectional=True)).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), trial.suggest_float("lr", 1e-3, 0.1))
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    scaler = torch.amp.GradScaler(DEVICE, growth_interval=2)
    trial.attach(model=model, optimizer=optimizer, schedule=schedule, scaler=scaler)
    for step in trial.steps():
        rate = optimizer.param_groups[0]["lr"]
        loss = model(torch.randn(5, 4, 8, device=DEVICE))[0].square().mean()
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer), scaler.update(), schedule.step()
        trial.report(loss.item(), step, metrics={"rate": rate})


def trained(budgets):
    (study := memory_study(horizon=4)).enqueue({"lr": 0.01})
    for budget in budgets:
        run(study, train, trials=1, budget=budget, **PINNED)
    return study


def test_a_resumed_trial_equals_an_unbroken_one_and_its_weights_load_on_the_cpu():
    resumed = trained([1, 2, 4])
    assert resumed.best.reports == trained([4]).best.reports
    weights = resumed.load_state()["model"].values()
    assert {each.device.type for each in weights} == {"cpu"}
    # cuDNN's weights are views of one buffer, which must not be stored with each.
    on_disk = sum(path.stat().st_size for path in Path(resumed.fetch_checkpoint()).iterdir())
    assert on_disk < 4 * sum(each.nbytes for each in weights)


def test_a_child_trains_at_its_own_rate_and_is_replayed_exactly():
    study = trained([2])
    child = study.fork(0, {"lr": 0.08})
    study.stop(0)
    run(study, train, trials=1, **PINNED)
    assert study.trials[child].metrics[3]["rate"] == pytest.approx(0.02)
    assert study.replay(train, child, **PINNED).value == study.trials[child].value


def test_two_trials_share_one_gpu(monkeypatch):
    def objective(trial):
        held = torch.ones(2**20, device=DEVICE)
        Path(f"{trial.number}.started").touch()
        while len(list(Path().glob("*.started"))) < 2:
            time.sleep(0.01)
        trial.set_attr("gpus", [torch.cuda.device_count(), os.environ["CUDA_VISIBLE_DEVICES"]])
        return held.sum().item()

    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", first)
    run(study := memory_study(), objective, trials=2, workers=2, gpus_per_trial=0.5)
    assert [trial.attrs["gpus"] for trial in study.trials] == [[1, first]] * 2


def test_a_worker_gives_a_trials_memory_back_before_the_next():
    def objective(trial):
        reserved = torch.cuda.memory_reserved()
        model = nn.Linear(8192, 8192, device=DEVICE)
        trial.attach(model=model, optimizer=torch.optim.Adam(model.parameters()))
        trial.set_attr("process", os.getpid())
        return reserved

    run(study := memory_study(), objective, trials=3, **PINNED)
    assert states(study) == ["complete"] * 3
    assert len({trial.attrs["process"] for trial in study.trials}) == 1
    assert max(trial.value for trial in study.trials) < 2**25  # The model takes 2**28 bytes.
