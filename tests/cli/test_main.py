from pathlib import Path

import pytest

import forktune as ft

from support import cli, snapshot


@pytest.mark.parametrize(
    ("source", "cause"),
    [("none.db", "no database"), ("notes.txt", "not a SQLite"), (".", "folder")],
)
def test_a_mistake_gives_a_message_and_no_traceback(source, cause):
    Path("notes.txt").write_text("notes")
    before = snapshot()
    result = cli("show", source)
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert snapshot() == before


def test_the_version_is_printed():
    assert ft.__version__ in cli("--version").stdout
