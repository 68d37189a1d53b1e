import runpy
import subprocess
import sys

import pytest

import forktune as ft

from support import ROOT, children, memory_study, run


@pytest.mark.long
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


@pytest.mark.slow
def test_the_cartpole_child_updates_the_donors_agent_with_its_own_values():
    example = runpy.run_path(str(ROOT / "examples/cartpole_fan.py"))
    scheduler = ft.Pbt(2, sync=True, bottom_fraction=0.5, top_fraction=0.5, tie_break="oldest")
    study = memory_study(horizon=4, direction="maximize", scheduler=scheduler)
    run(study, example["train"], trials=2)
    [child] = children(study)
    replayed = study.replay(example["train"], child.number)
    by_hand = example["Agent"](replayed.seeds[0])
    for _, params in study.schedule(child.number):
        for _ in range(2):
            by_hand.update(params["lr"], 1 - 1 / params["lookahead"])
    assert by_hand.weights.tolist() == replayed.load_state()["agent"]["weights"].tolist()
    assert by_hand.score() == child.value
