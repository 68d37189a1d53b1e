import subprocess
import sys
import textwrap

import psutil
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["inline", "process"])
def executor(request):
    return request.param


@pytest.fixture(params=[":memory:", "study.db"])
def storage(request):
    return request.param


@pytest.fixture
def launch(tmp_path):
    """Start a Python script as a user would. Whatever is still alive afterwards is killed."""
    started = []

    def start(source, *arguments, **options):
        script = tmp_path / f"script_{len(started)}.py"
        script.write_text(textwrap.dedent(source))
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        started.append(psutil.Popen([sys.executable, script, *map(str, arguments)], **options))
        return started[-1]

    yield start
    for process in started:
        with process:
            if process.poll() is None:
                process.kill()
