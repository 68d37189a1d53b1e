"""A run records its code, and says once when the objective has changed."""

import subprocess

import pytest

from support import command, succeeded

SCRIPT = """
    import forktune as ft

    SCALE = 2
    BOUNDS = (0, 1)

    def loss(x, *, offset=0):
        return SCALE * x + offset + penalties["square"](x)

    penalties = {"square": lambda x: x**2}

    def objective(trial):
        return loss(trial.suggest_float("x", *BOUNDS))

    study = ft.Study("s")
    study.run(objective, trials=len(study.trials) + 1, progress=False)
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
        ("SCALE * x", "(\n  SCALE * x  # A comment\n)".replace("\n", "\n    "), 0),
    ],
)
def test_an_edit_that_matters_is_told_once(launch, old, new, expected):
    edited = SCRIPT.replace(old, new)
    assert [warnings_of(launch(each)) for each in (SCRIPT, edited, edited)] == [0, expected, 0]


def test_explain_names_the_commit_of_an_earlier_objective(launch):
    git = ["git", "-c", "user.name=n", "-c", "user.email=n@example.invalid"]
    subprocess.run([*git, "init", "--quiet"], check=True)
    subprocess.run([*git, "commit", "--quiet", "--allow-empty", "-m", "m"], check=True)
    succeeded(launch(SCRIPT))
    succeeded(launch(SCRIPT.replace("SCALE = 2", "SCALE = 3")))
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True)
    assert commit[:7] in command("explain", "forktune.db", 0).stdout
