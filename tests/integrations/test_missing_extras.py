import pytest

from support import PUBLIC_MODULES, succeeded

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
    "extra", [module.rpartition(".")[2] for module in PUBLIC_MODULES if "integrations" in module]
)
def test_a_missing_library_gives_the_install_command(launch, extra):
    library = "torch" if extra in ("sb3", "transformers") else extra
    assert f"pip install '.[{extra}]'" in succeeded(launch(SCRIPT, extra, library))
