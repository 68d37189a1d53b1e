"""Conditional parameters and grids in a study file."""

import json
from pathlib import Path

import pytest

import forktune as ft

from support import command

FILE = """
sampler = "grid"
command = ["sh", "-c", 'echo "$@" >> calls; echo 1', "sh", "{opt.name}", "--momentum", "{momentum}",
    "--fast={nesterov}", "{layers}"]
metric = '(?P<value>.+)'

[space]
nesterov = { type = "bool", when = { momentum = [0.5] } }
opt.name = { type = "categorical", choices = ["sgd", "adam"] }
momentum = { type = "float", low = 0, high = 0.5, step = 0.5, when = { opt.name = "sgd" } }
layers = { type = "categorical", choices = [[8, 4]] }
"""


def test_a_grid_runs_each_point_of_a_conditional_space_once():
    Path("study.toml").write_text(FILE)
    assert command("run", "study.toml").exit_code == 0
    assert sorted(Path("calls").read_text().splitlines()) == [
        "adam [8,4]",
        "sgd --momentum 0.0 [8,4]",
        "sgd --momentum 0.5 --fast=false [8,4]",
        "sgd --momentum 0.5 --fast=true [8,4]",
    ]
    assert {"opt.name": "adam", "layers": [8, 4]} in [t.params for t in ft.load().trials]


def test_a_job_script_is_given_only_the_parameters_that_apply():
    Path("study.toml").write_text(FILE)
    params = json.loads(command("ask", "study.toml").stdout)["params"]
    assert params == {"opt.name": "sgd", "momentum": 0.0, "layers": [8, 4]}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('name = "sgd"', 'nam = "sgd"', "Did you mean 'opt.name'"),
        ('name = "sgd"', 'name = "SGD"', "space.momentum.when: 'SGD' is not among"),
        ('opt.name = "sgd"', "nesterov = true", "goes in a circle"),
        ("step = 0.5, ", "", "space.momentum has too many values for a grid"),
        ('{ opt.name = "sgd" }', '"sgd"', "must be a table"),
    ],
)
def test_a_mistake_is_named(old, new, message):
    Path("study.toml").write_text(FILE.replace(old, new))
    assert message in command("run", "study.toml").output
    assert not Path("forktune.db").exists()
