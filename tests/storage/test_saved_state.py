"""Saved state holds data, and comes back as instances of today's classes."""

from pathlib import Path

import pytest

from support import succeeded

SCRIPT = """
    import enum, sys
    from dataclasses import dataclass
    import forktune as ft

    class Mode(enum.Enum):
        TRAIN = 1

    @dataclass
    class Model:
        w: float = 0.0
        mode: Mode = Mode.TRAIN

        def train(self):
            self.w += RATE * GAIN

    def objective(trial):
        global RATE
        RATE = 10 ** trial.number
        model = trial.load_state(init=Model)
        assert type(model) is Model and model.mode is Mode.TRAIN
        for step in trial.steps():
            model.train()
            trial.report(model.w, step, state=model)

    study = ft.Study("s", horizon=4, direction="maximize")
    study.run(objective, trials=2, budget=int(sys.argv[1]), executor=sys.argv[2], progress=False)
    print([trial.value for trial in study.trials], isinstance(study.load_state(), Model))
"""


@pytest.mark.parametrize("first", ["inline", "process"])
def test_a_resumed_model_runs_the_edited_code_on_todays_globals(launch, first, executor):
    assert succeeded(launch(SCRIPT.replace("GAIN", "1"), 6, first)) == "[4.0, 20.0] True\n"
    assert succeeded(launch(SCRIPT.replace("GAIN", "3"), 8, executor)) == "[4.0, 80.0] True\n"


def test_another_script_loads_the_model_without_running_the_first(launch):
    succeeded(launch(SCRIPT.replace("GAIN", "1"), 8, "inline"))
    Path("script_0.py").unlink()
    other = "import forktune as ft; m = ft.load().load_state(); m.train(); print(m.w, m.mode.name)"
    assert succeeded(launch(f"RATE = 2; {other}")) == "42.0 TRAIN\n"
    assert "Define RATE here" in launch(other).communicate()[1]


HELPER = """
KEY, SCALE = "private-key-in-a-module", 3
def scaler():
    return lambda x: x * SCALE if KEY else None
"""
WITH_SECRETS = """
    import os, sys
    from dataclasses import dataclass
    from math import sqrt
    import forktune as ft
    import helper

    TOKEN = "private-token"
    CONFIG = {"hub": {"password": "private-password"}}
    PIN, ROWS, UNREAD = 4242424242, b"private " * 100_000, "private-a1b2c3d4e5f6"

    def signed(key):
        return lambda self: key

    def headers():
        return TOKEN, PIN

    @dataclass
    class Model:
        w: float = 16.0
        activation: str = "leaky_relu"
        header = f"Bearer {os.environ['TOY_KEY']}"
        rows = ROWS
        sign = signed(TOKEN)

        def fetch(self, password=CONFIG["hub"]["password"], *, token=TOKEN, key=UNREAD):
            return headers(), CONFIG

        def predict(self, times=2):
            return times * sqrt(self.w)

    def objective(trial):
        class Local:
            def token(self):
                return TOKEN

        first = lambda: (Model(), Local(), lambda: len(TOKEN), helper.scaler())
        state = model, local, measure, scale = trial.load_state(init=first)
        assert (local.token(), measure(), scale(1), model.sign()) == (TOKEN, 13, 3, TOKEN)
        for step in trial.steps():
            trial.report(1 / step, step, state=state)

    study = ft.Study("s", horizon=2)
    for budget in (1, 2):
        study.run(objective, trials=1, budget=budget, executor=sys.argv[1], progress=False)
    assert study.best.step == 2
    study.save("winner")
"""


def test_a_saved_model_holds_no_global_and_still_resumes(launch, executor, monkeypatch):
    monkeypatch.setenv("TOY_KEY", "private-key-in-the-environment")
    Path("helper.py").write_text(HELPER)
    succeeded(launch(WITH_SECRETS, executor))
    files = list(Path().rglob("state.pkl"))
    assert len(files) > 1
    for file in files:
        assert b"private" not in file.read_bytes()
        assert (4242424242).to_bytes(5, "little") not in file.read_bytes()
    other = """
        import pickle
        model = pickle.load(open("winner/checkpoint/state.pkl", "rb"))[0]
        print(model.predict(), type(model)())
    """
    assert succeeded(launch(other)) == "8.0 Model(w=16.0, activation='leaky_relu')\n"
