import runpy
import subprocess
import sys

import pytest
import torch

import forktune as ft

from support import ROOT, children, memory_study, run


def objective_of(example):
    return runpy.run_path(str(ROOT / "examples" / example))["train"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("example", "printed"),
    [("pytorch_pbt.py", "Validation accuracy"), ("cartpole_fan.py", "5 fresh seeds")],
)
def test_it_runs_forks_and_learns(example, printed):
    command = [sys.executable, "-W", "error::UserWarning:forktune", ROOT / "examples" / example]
    assert printed in subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    study = ft.load()
    assert children(study)
    assert study.best.value > 100 if "cartpole" in example else study.best.value < 0.5


def population(objective, **options):
    direction = options.pop("direction", "minimize")
    scheduler = ft.Pbt(2, sync=True, bottom_fraction=0.5, top_fraction=0.5, **options)
    study = memory_study(horizon=4, direction=direction, scheduler=scheduler)
    run(study, objective, trials=2)
    [child] = children(study)
    assert child.params["lr"] != study.trials[child.parent].params["lr"]
    return study, child


@pytest.mark.parametrize(("restart", "updates"), [(None, 4 * 12), (ft.ShrinkPerturb(), 2 * 12)])
def test_the_pytorch_child_steps_with_its_own_values(monkeypatch, restart, updates):
    used, step = [], torch.optim.AdamW.step

    def recording(optimizer):
        step(optimizer)
        [group] = optimizer.param_groups
        taken = int(optimizer.state[group["params"][0]]["step"])
        used.append(({name: group[name] for name in ("lr", "weight_decay")}, taken))

    monkeypatch.setattr(torch.optim.AdamW, "step", recording)
    train = objective_of("pytorch_pbt.py")
    study, child = population(train, restart=restart)
    # Two epochs of 12 updates. Its optimizer counts on from the donor's, unless it restarts.
    taken = [count for values, count in used if values == child.params]
    assert taken == list(range(updates - 23, updates + 1))
    assert study.replay(train, child.number).value == child.value


def test_the_pytorch_child_shrinks_the_donors_weights(monkeypatch):
    monkeypatch.setattr(torch.optim.AdamW, "step", lambda optimizer: None)
    train = objective_of("pytorch_pbt.py")
    study, child = population(train, restart=ft.ShrinkPerturb(0.5, 0), tie_break="oldest")
    donor, shrunk = (
        study.replay(train, n).load_state()["model"] for n in (child.parent, child.number)
    )
    assert all(torch.equal(shrunk[name], donor[name] / 2) for name in donor)


def test_the_cartpole_child_updates_the_donors_agent_with_its_own_values():
    train = objective_of("cartpole_fan.py")
    study, child = population(train, direction="maximize", tie_break="oldest")
    replayed = study.replay(train, child.number)
    by_hand = type(replayed.load_state())(replayed.seeds[0])
    for _, params in study.schedule(child.number):
        for _ in range(2):
            by_hand.update(params["lr"], 1 - 1 / params["lookahead"])
    assert by_hand.weights.tolist() == replayed.load_state().weights.tolist()
    assert by_hand.score() == child.value
