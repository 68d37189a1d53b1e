"""`forktune run sweep.yaml` does what W&B's agent would."""

import json
import math
import statistics
from pathlib import Path

import pytest

import forktune as ft

from support import command

pytest.importorskip("yaml")

HEAD = "method: random\nmetric: {name: loss}\nrun_cap: 4\n"


def write(text):
    Path("sweep.yaml").write_text(text)


def drawn(parameter, trials=300):
    write(f"{HEAD}parameters:\n  x: {parameter}\nforktune: {{trials: {trials}}}")
    from forktune.cli.study_file import StudyFile

    file = StudyFile.read("sweep.yaml")
    study = ft.Study("s", storage=":memory:", sampler=file.plugins["sampler"])
    asked = (study.ask() for _ in range(trials))
    return [trial._attempt.suggest("x", file.space["x"]) for trial in asked]


@pytest.mark.parametrize(
    ("parameter", "quartiles", "step"),
    [
        ("{min: 0, max: 100}", (25, 50, 75), 1),
        ("{min: 0.0, max: 1}", (0.25, 0.5, 0.75), None),
        ("{distribution: q_uniform, min: 0, max: 100, q: 5}", (25, 50, 75), 5),
        ("{distribution: log_uniform, min: 0, max: 4}", (math.e, math.e**2, math.e**3), None),
        ("{distribution: inv_log_uniform, min: 0, max: 4}", (0.05, 0.135, 0.37), None),
        ("{distribution: log_uniform_values, min: 1e-4, max: 1}", (1e-3, 1e-2, 0.1), None),
        ("{distribution: inv_log_uniform_values, min: 1e-4, max: 1}", (1e-3, 1e-2, 0.1), None),
        ("{distribution: q_log_uniform_values, min: 16, max: 4096, q: 8}", (64, 256, 1024), 8),
        ("{distribution: q_log_uniform, min: 2, max: 6}", (20, 55, 148), 1),
        ("{distribution: normal, mu: 10, sigma: 2}", (8.65, 10, 11.35), None),
        ("{distribution: q_normal, mu: 100, sigma: 30, q: 2}", (80, 100, 120), 2),
        ("{distribution: log_normal}", (0.51, 1, 1.96), None),
        ("{distribution: q_log_normal, mu: 4, q: 0.5}", (27.8, 54.6, 107), 0.5),
        ("{distribution: beta, a: 3, b: 1}", (0.63, 0.794, 0.909), None),
        ("{distribution: q_beta, a: 3, q: 0.0078125}", (0.63, 0.794, 0.909), 2**-7),
    ],
)
def test_each_distribution_is_drawn_as_documented(parameter, quartiles, step):
    values = drawn(parameter)
    shares = [statistics.fmean(value < each for value in values) for each in quartiles]
    assert shares == pytest.approx([0.25, 0.5, 0.75], abs=0.09)
    assert {type(value) for value in values} == {type(step or 1.0)}
    assert not step or all(value % step == 0 for value in values)


def test_probabilities_weigh_the_values():
    values = drawn("{values: [a, b, c], probabilities: [0.8, 0.2, 0]}")
    assert (values.count("a") / 300, values.count("c")) == (pytest.approx(0.8, abs=0.07), 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("controller: {type: local}", "'controller'"),
        ("early_terminate: {type: envelope}", "early_terminate.type must be 'hyperband'"),
        ("early_terminate: {type: hyperband, max_iter: 9}", "either min_iter, or max_iter and s"),
        ("command: [python, '${arg}']", "Did you mean 'args'"),
        ("command: ['${envvar:NOT_SET_HERE}']", "environment variable NOT_SET_HERE"),
        ("program: gone.py", "There is no gone.py"),
        ("run_cap: 5", "'run_cap' is given twice"),
        ("forktune: {scheduler: auto}", "Auto needs forktune.horizon"),
        ("forktune: {horizn: 3}", "Did you mean 'horizon'"),
        ("  y: {min: 1, max: 2, mu: 3}", "parameters.y: Unknown key of int_uniform: 'mu'"),
        ("  y: {distribution: log_uniform, min: 1, max: 1000}", "use log_uniform_values"),
        ("  y: 3", "such as {value: 3}"),
        ("  y: [", "line 6"),
        ("  y: {values: &a [*a]}", "over 100,000 values"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(text, message):
    write(f"{HEAD}parameters:\n  x: {{value: 1}}\n{text}")
    assert message in command("run", "sweep.yaml").output
    assert not Path("forktune.db").exists()


PROGRAM = """
import json, sys
import wandb

wandb.init(config={"lr": 9, "own": 1})
config = wandb.config
with open("calls", "a") as calls:
    print(json.dumps([sys.argv[1:], dict(config), wandb.run.group]), file=calls)
for epoch in range(4):
    wandb.log({"train": epoch})
    wandb.log({"val": {"acc": config.lr + epoch}})
if config.lr == 1e-3:
    wandb.summary["val.acc"] = 3.5
"""
SWEEP = """
program: train.py
name: lab
method: grid
metric: {name: val.acc, goal: maximize, target: 4}
early_terminate: {type: hyperband, min_iter: 2, eta: 2}
command: ["${env}", "${interpreter}", "${program}", "{x}", "${args_no_boolean_flags}"]
parameters:
  lr: {values: [1e-3, 1e-4, 2, 3]}
  env: {value: true}
  net:
    parameters:
      widths: {value: [8, 4]}
"""


@pytest.mark.slow
def test_an_unchanged_program_is_swept_with_the_real_package():
    pytest.importorskip("wandb")
    Path("train.py").write_text(PROGRAM)
    write(SWEEP)
    assert command("run", "sweep.yaml", "--trials", 2).exit_code == 0
    assert "reached metric.target" in command("run", "sweep.yaml", "--json").stdout
    trials = ft.load("lab").trials
    assert [(t.state, t.value) for t in trials] == [
        ("complete", 3.5),
        ("pruned", 1.0001),
        ("complete", 5),
    ]
    assert trials[2].reports == {1: 2, 2: 3, 3: 4, 4: 5}
    arguments, config, group = json.loads(Path("calls").read_text().splitlines()[0])
    assert arguments == ["{x}", "--env", "--lr=0.001", "--net={'widths': [8, 4]}"]
    assert (config, group) == (
        {"lr": 1e-3, "own": 1, "env": True, "net": {"widths": [8, 4]}},
        "lab",
    )
    assert "net.widths" in command("best", "sweep.yaml").stdout
