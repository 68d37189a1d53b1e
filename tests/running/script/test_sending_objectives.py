import os
import threading
from pathlib import Path

import pytest

import forktune as ft

from support import memory_study, run, succeeded


def test_a_closure_runs_on_workers():
    offset = 40
    assert run(memory_study(), lambda trial: offset + 2, trials=2, workers=2).best.value == 42


def test_a_script_with_no_main_guard_runs_on_workers_once(launch):
    Path("helper.py").write_text("SCALE = 3")
    output = succeeded(
        launch("""
            import helper
            import forktune as ft

            print("top level")

            class Model:
                weight = 0

            def train(trial):
                model = trial.load_state(init=Model)
                for step in trial.steps():
                    model.weight += helper.SCALE
                    trial.report(model.weight, step, state=model)

            study = ft.Study("s", horizon=2)
            study.run(train, trials=2, workers=2)
            print(study.load_state().weight)
        """)
    )
    assert output.split("\n") == ["top level", "6", ""]


def test_a_function_from_a_notebook_runs_on_workers(launch):
    # IPython's shell is what runs a notebook's cells.
    output = succeeded(
        launch(
            """
            from IPython.core.interactiveshell import InteractiveShell

            shell = InteractiveShell.instance()
            for cell in [
                "import forktune as ft; offset = 40",
                "def train(trial): return offset + 2",
                "print(ft.Study('s').run(train, trials=2, workers=2).best.value)",
            ]:
                shell.run_cell(cell).raise_error()
        """,
            env=os.environ | {"IPYTHONDIR": "ipython"},
        )
    )
    assert output == "42.0\n"


class Unloadable:
    def __reduce__(self):
        return __import__, ("a_module_that_workers_lack",)


class Explosive:
    def __reduce__(self):
        return os._exit, (9,)


@pytest.mark.parametrize(
    ("held", "cause"),
    [
        (threading.Lock, "cannot be sent.*lock"),
        (memory_study, "cannot be sent.*uses the Study"),
        (Unloadable, "cannot be loaded.*a_module_that_workers_lack"),
        (Explosive, "keep dying.*status 9"),
    ],
)
def test_an_objective_that_cannot_be_sent_creates_no_trial(held, cause):
    study, thing = memory_study(), held()
    with pytest.raises(ft.ForktuneError, match=cause):
        run(study, lambda trial: id(thing), trials=3, workers=2)
    assert study.trials == []
