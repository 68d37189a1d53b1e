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
    assert succeeded(launch(other)) == "50.0 TRAIN\n"
