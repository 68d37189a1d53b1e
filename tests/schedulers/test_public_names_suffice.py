"""The built-in schedulers and samplers reach the engine through public names alone.

`test_revisions.py` checks, as it runs them, that they read only documented members of the views.
"""

import ast
from importlib import import_module
from pathlib import Path

import forktune as ft

SOURCE = Path(ft.__file__).parent
PACKAGES = ("schedulers", "samplers", "numerics")
# These know nothing of a study.
HELPERS = ("core.checks", "core.wording", "core.ranking.beats", "core.scheduler.capabilities_of")


def is_allowed(module, name):
    if f"{module}.{name}.".startswith(tuple(f"forktune.{part}." for part in PACKAGES + HELPERS)):
        return True
    thing = getattr(import_module(module), name)
    homes = (ft, ft.schedulers, ft.samplers)
    return any(name in home.__all__ and getattr(home, name) is thing for home in homes)


def test_the_algorithms_import_only_public_names_and_their_own_helpers():
    paths = [path for package in PACKAGES for path in (SOURCE / package).rglob("*.py")]
    imported = {
        (getattr(node, "module", alias.name), alias.name)
        for path in paths
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }
    ours = {(module, name) for module, name in imported if module.startswith("forktune")}
    assert ("forktune.core.view", "StudyView") in ours
    assert {each for each in ours if not is_allowed(*each)} == set()
