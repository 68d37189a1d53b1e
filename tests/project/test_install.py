"""What a user installs is what runs: each way in, into a clean environment."""

import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from support import ROOT

pytestmark = [pytest.mark.service, pytest.mark.timeout(1800)]


def call(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def source(tmp_path):
    copy = tmp_path / "source"
    shutil.copytree(ROOT / "src", copy / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


def wheel(source):
    call(sys.executable, "-m", "build", "--outdir", "dist", source)
    return next(Path("dist").glob("*.whl")).resolve().as_uri()


def git_url(source):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    call(*git, "init")
    call(*git, "add", ".")
    call(*git, "commit", "--no-gpg-sign", "--message", "Test")
    # Older versions of pip want a host in a named requirement's URL.
    return "git+" + source.as_uri().replace("file://", "file://localhost", 1)


def test_a_clean_install_runs_a_study_and_with_its_extra_the_demo(tmp_path, source):
    venv.create("clean", with_pip=True)
    programs = tmp_path / "clean" / "bin"
    call(programs / "pip", "install", f"forktune @ {git_url(source)}")
    assert list(tmp_path.glob("clean/lib/*/site-packages/forktune/py.typed"))
    call(programs / "forktune", "init")
    assert "(complete)" in call(programs / "forktune", "run", "study.toml")
    refused = subprocess.run([programs / "forktune", "demo"], capture_output=True, text=True)
    assert (refused.returncode, "pip install '.[demo]'" in refused.stderr) == (1, True)

    call(programs / "pip", "uninstall", "--yes", "forktune")
    call(programs / "pip", "install", "--no-compile", f"forktune[demo] @ {wheel(source)}")
    assert list(tmp_path.glob("clean/lib/*/site-packages/forktune/py.typed"))
    shutil.rmtree(source)
    Path("elsewhere").mkdir()
    assert "held-out accuracy" in call(programs / "forktune", "demo", cwd="elsewhere")
    assert "digits-auto" in call(programs / "forktune", "show", "forktune-demo.db", cwd="elsewhere")
