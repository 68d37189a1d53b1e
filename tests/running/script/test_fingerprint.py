"""A run records its code, and says once when the objective has changed."""

import subprocess

import pytest

from support import command, succeeded

SCRIPT = """
    import dataclasses, sys

    import numpy as np

    import forktune as ft

    @dataclasses.dataclass
    class Config:
        depth: int = 4

    config, floor, data, seen = {"width": [8]}, 0.5, np.arange(6), []
    SCALE = 2
    BOUNDS = (0, 1)

    def loss(x, *, offset=0):
        return SCALE * x + offset + penalties["square"](x)

    penalties = {"square": lambda x: x**2}

    def objective(trial):
        seen.append(trial.number)
        size = config["width"][0] * Config().depth * data.sum()
        return loss(trial.suggest_float("x", *BOUNDS)) / size + floor

    study = ft.Study("s")
    for _ in range(2):
        study.run(objective, trials=int(sys.argv[-1]), progress=False)
    print([trial.outdated for trial in study.trials])
"""


def warnings_of(process):
    errors = process.communicate()[1]
    assert process.returncode == 0, errors
    return errors.count("The objective has changed")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("SCALE = 2", "SCALE = 3", 1),
        ("SCALE * x", "SCALE / x", 1),
        ("(0, 1)", "(0, 2)", 1),
        ("offset=0", "offset=1", 1),
        ("x**2", "x**3", 1),
        ("[8]", "[9]", 1),
        ("int = 4", "int = 5", 1),
        ("0.5", "0.6", 1),
        ("arange(6)", "arange(1, 7)", 1),
        ("SCALE * x", "(\n  SCALE * x  # A comment\n)".replace("\n", "\n    "), 0),
    ],
)
def test_an_edit_that_matters_is_told_once(launch, old, new, expected):
    edited = SCRIPT.replace(old, new)
    runs = ((SCRIPT, 2), (edited, 4), (edited, 6))
    assert [warnings_of(launch(*each)) for each in runs] == [0, expected, 0]


def test_the_scripts_arguments_count_unless_they_only_say_how_much_to_run(launch):
    succeeded(launch(SCRIPT, "--data", "small", "--trials", 2))
    assert warnings_of(launch(SCRIPT, "--data", "small", "--trials", 4)) == 0
    printed = succeeded(launch(SCRIPT, "--data", "large", "--trials", 6))
    assert str([True] * 4 + [False] * 2) in printed


def test_explain_names_the_commit_of_an_earlier_objective(launch):
    git = ["git", "-c", "user.name=n", "-c", "user.email=n@example.invalid"]
    subprocess.run([*git, "init", "--quiet"], check=True)
    subprocess.run([*git, "commit", "--quiet", "--allow-empty", "-m", "m"], check=True)
    succeeded(launch(SCRIPT, 2))
    succeeded(launch(SCRIPT.replace("SCALE = 2", "SCALE = 3"), 4))
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True)
    assert commit[:7] in command("explain", "forktune.db", 0).stdout
