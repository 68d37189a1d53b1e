import json
import tomllib
from pathlib import Path

import jsonschema
import pytest

import forktune as ft

from support import cli, command, snapshot, story

FILE = """\
name = "tuné"
trials = 3
progress = false
command = ["echo", 'forktune: {"value": {opt.lr}}']

[space]
opt.lr = { type = "float", low = 1e-4, high = 1e-1, log = true }
act = { type = "categorical", choices = ["relu", 1, true] }

[scheduler]
type = "patient"
patience = 2
inner = { type = "asha", reduction_factor = 4 }
"""


def write(text, path="study.toml"):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def test_init_writes_a_file_that_runs_and_fits_its_schema():
    assert command("init", "first.toml").exit_code == 0
    schema = json.loads(Path("forktune.schema.json").read_text())
    assert schema == json.loads(command("schema").stdout)
    jsonschema.validate(tomllib.loads(Path("first.toml").read_text()), schema)
    result = command("run", "first.toml", "--trials", 3, "--json")
    assert json.loads(result.stdout)["states"] == {"complete": 3}
    assert ft.load("first").best.value == ft.load("first").best.params["lr"]
    assert "exists already" in command("init", "first.toml").stderr


def test_the_schema_takes_what_is_valid_and_flags_what_is_not():
    validator = jsonschema.Draft7Validator(json.loads(command("schema").stdout))
    assert validator.is_valid(tomllib.loads(FILE))
    for old, new in [("trials", "trails"), ("= 4", '= "4"'), ("low", "lo"), ('"asha"', '"ash"')]:
        assert not validator.is_valid(tomllib.loads(FILE.replace(old, new)))


def test_a_file_from_a_windows_editor_gives_the_same_study():
    command("run", write(FILE, "unix/study.toml"))
    command(
        "run", write(b"\xef\xbb\xbf" + FILE.replace("\n", "\r\n").encode(), "windows/study.toml")
    )
    unix, windows = (ft.load("tuné", f"{folder}/forktune.db") for folder in ("unix", "windows"))
    assert story(unix) == story(windows)
    assert [set(trial.params) for trial in unix.trials] == [{"opt.lr", "act"}] * 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("trials", "trails", "'trails'. Did you mean 'trials'?"),
        (
            "reduction_factor",
            "reduction",
            "scheduler.inner: 'reduction'. Did you mean 'reduction_factor'?",
        ),
        ("high", "hihg", "space.opt.lr: 'hihg'. Did you mean 'high'?"),
        ('"patient"', '"patinet"', "Did you mean 'patient'?"),
        ("patience = 2\n", "", "needs the key 'patience'"),
        ("patience = 2", "patience = 2\nworkers = 2", "'workers' is inside [scheduler]"),
        ("trials = 3", "trials = three", "line 2"),
        ("trials = 3", "trials =\xa03", r"'trials =\xa03'"),
        ("= 4 }\n", "= 4 }\nlast = [1,\n", "line 14, the end"),
        ("trials = 3", "trials = 3\ntrials = 4", "line 3"),
        ("trials = 3", 'metric = "\\d+"', "single quotes"),
        ("trials = 3", 'trials = "3"', "trials must be a whole number, not '3'"),
        ("trials = 3", "", "needs a limit"),
        ("trials = 3", "trials = 3\nworkers = 0", "workers must be at least 1"),
        ("trials = 3", "storage = 2020-01-01", "storage must be a string"),
        ("trials = 3", 'objective = "a.py:f"', "both objective and command"),
        ("low = 1e-4", "low = 0", "space.opt.lr: a log range needs low above 0"),
        ('type = "float", ', "", "space.opt.lr needs a type"),
        ("{opt.lr}", "{opt.rl}", "Did you mean 'opt.lr'?"),
        ("command", "# command", "nothing to run"),
        pytest.param("name", "#" * 2**20, "over 1 MiB", id="size"),
        pytest.param("[space]", "[space]\n" + "a." * 3000 + "b = 1", "200 parts", id="depth"),
        ("trials = 3", "trials = 3\nreplicates = 1000000000", "at most 1,000"),
        ("trials = 3", "trials = 3\nworkers = 1000000000", "at most 10,000"),
    ],
)
def test_a_mistake_is_named_and_creates_nothing(old, new, message):
    write(FILE.replace(old, new))
    before = snapshot()
    result = command("run", "study.toml")
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr
    assert snapshot() == before


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named(encoding):
    assert "Save the file as UTF-8" in command("run", write(FILE.encode(encoding))).stderr


@pytest.mark.slow
def test_a_python_objective_is_found_beside_the_file_and_only_run_imports_it():
    write(
        "from pathlib import Path\nPath('imported').touch()\ndef f(t): return t.number",
        "sub/tuned_here.py",
    )
    text = 'trials = 2\nworkers = 2\nobjective = "tuned_here.py:f"'
    assert "trial  0 (complete)" in cli("run", write(text, "sub/study.toml"), check=True).stdout
    Path("sub/imported").unlink()
    for name in ("show", "best", "explain", "lineage", "verify", "clean", "studies"):
        for form in ([], ["--json"]):
            result = command(name, "sub/study.toml", *form)
            assert (result.exit_code, result.stderr) == (0, "")
        assert json.loads(result.stdout)
    assert not Path("sub/imported").exists()
    assert (
        "Did you mean 'f'" in cli("run", write(text.replace(":f", ":ff"), "sub/study.toml")).stderr
    )
    write("\n1 / 0", "sub/tuned_here.py")
    assert "line 2 failed. ZeroDivisionError" in cli("run", "sub/study.toml").stderr


@pytest.mark.parametrize("source", ["old", "old.toml", "forktune.db"])
def test_a_study_runs_on_after_the_one_that_it_learnt_from_is_gone(source):
    Path("old.toml").write_text(FILE.replace("tuné", "old"))
    storage = "forktune.db" if source == "old" else "new.db"
    Path("new.toml").write_text(f'storage = "{storage}"\nlearn_from = ["{source}"]\n{FILE}')
    assert cli("run", "new.toml").returncode != 0  # It has nothing to learn from yet.
    command("run", "old.toml")
    command("run", "new.toml")
    learnt = ft.load("tuné", storage)
    assert any("earlier study 'old'" in learnt.explain(number) for number in range(3))
    ft.delete("old")
    rerun = cli("run", "new.toml", "--trials", 4)
    assert (rerun.returncode, len(learnt.trials)) == (0, 4)
    assert "goes on with what it has learnt already" in rerun.stderr
