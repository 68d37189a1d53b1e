import pytest

from support import succeeded

SCRIPT = """
    import importlib, sys
    import forktune as ft

    sys.modules[sys.argv[2]] = None
    try:
        importlib.import_module(f"forktune.integrations.{sys.argv[1]}")
    except ft.MissingExtraError as error:
        print(error)
"""


@pytest.mark.parametrize(
    "extra", ["lightgbm", "lightning", "optuna", "sb3", "tensorboard", "xgboost"]
)
def test_a_missing_library_gives_the_install_command(launch, extra):
    library = "torch" if extra == "sb3" else extra
    assert f"pip install '.[{extra}]'" in succeeded(launch(SCRIPT, extra, library))
