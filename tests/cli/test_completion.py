import pytest

from support import command


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_each_shell_gets_a_completion_script(shell):
    assert "_FORKTUNE_COMPLETE" in command("completion", shell).stdout
