import os
import pty
import re
from contextlib import suppress
from pathlib import Path

import pytest

from support import succeeded

SCRIPT = """
    import os, sys, time
    import forktune as ft

    def objective(trial):
        trial.suggest_categorical("kind", ["[bold]\\x1b[2J"])
        trial.load_state()
        print("hello from", trial.number)
        for step in trial.steps():
            while (trial.number, step) == (5, 2) and os.path.exists("hold"):
                time.sleep(0.01)
            trial.report(trial.number + 0.25, step, state=0)

    study = ft.Study("hill", storage=":memory:", horizon=2, scheduler=ft.Pbt(1), rehearse=False)
    study.run(objective, trials=5, executor=sys.argv[1], progress=sys.argv[2] == "True")
"""


def on_a_terminal(launch, *arguments, hold=False, **streams):
    """With `hold`, trial 5 stays at its first step until the display has shown it there."""
    if hold:
        Path("hold").touch()
    near, far = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    process = launch(
        SCRIPT, *arguments, env=environment, **({"stdout": far, "stderr": far} | streams)
    )
    os.close(far)
    screen = b""
    with suppress(OSError):  # Linux ends a terminal's output with an error.
        while chunk := os.read(near, 65536):
            screen += chunk
            if re.search(rb"trial 5.*step 1/2", screen):
                Path("hold").unlink(missing_ok=True)
    os.close(near)
    return screen.decode(), succeeded(process)


def test_a_terminal_shows_a_bar_the_best_and_running_trials_with_parents(launch, executor):
    raw, _ = on_a_terminal(launch, executor, True, hold=True)
    screen = re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", raw)
    assert re.search(r"hill [━╸╺]+ +\d+% 0:\d\d:\d\d best 0.25 \(trial 0\)", screen)
    assert re.search(r"trial 5 +from 0 at 1 +step 1/2 +kind=\[bold\]\\x1b\[2J", screen)
    assert "\x1b[2J" not in raw
    assert re.findall(r"(?:^|[\r\n])hello from (\d)", screen) == list("012345")


def test_no_color_is_honoured(launch, monkeypatch):
    coloured = r"\x1b\[[0-9;]*(3[0-8]|9[0-7])[0-9;]*m"
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert re.search(coloured, on_a_terminal(launch, "inline", True)[0])
    monkeypatch.setenv("NO_COLOR", "1")
    assert not re.search(coloured, on_a_terminal(launch, "inline", True)[0])


def test_the_display_leaves_a_redirected_stdout_alone(launch, executor):
    screen, output = on_a_terminal(launch, executor, True, stdout=-1)
    assert output.count("hello") == 6
    assert "hello" not in screen


@pytest.mark.parametrize("shown", [True, False])
def test_a_pipe_gets_a_few_plain_lines(launch, shown):
    _, errors = launch(SCRIPT, "inline", shown).communicate()
    told = (line for line in errors.splitlines() if not re.search("%|advice:", line))
    lines = [re.sub(r"[\d.]+ s$", "T", line) for line in told]
    assert lines == shown * [
        "hill: starting",
        "hill: best 0.25 (trial 0); 5 complete, 1 pruned; 1 fork; 10 steps; T",
        "hill: The study has run its 5 trials. Raise trials= to go on.",
    ]
