"""A built-in algorithm's decisions and draws change only with its revision.

`verify` replays a stored study's decisions only under the revision that made them. After raising a
revision or adding a scenario, run this file with FORKTUNE_TEST_PIN=1 to pin the new fingerprints.
That never changes what is pinned for an unchanged revision.
"""

import json
import os
import re
import sys

import pytest
import seeded_studies

import forktune as ft

from support import ROOT

PINNED = ROOT / "tests/fixtures/fingerprints.json"
PACKAGES = ("forktune.schedulers", "forktune.samplers", "forktune.numerics")
SCENARIOS = {
    f"{role}: {name}": (plugin, fingerprint)
    for role, plugins, fingerprint in [
        ("scheduler", seeded_studies.schedulers(ft.schedulers), seeded_studies.decisions),
        ("sampler", seeded_studies.samplers(ft.samplers), seeded_studies.draws),
    ]
    for name, plugin in plugins.items()
}


def documented(kind):
    page = (ROOT / "docs/api-extending.md").read_text()
    listed = re.search(rf"\.{kind.__name__}\n.*?members: \[(.*?)\]", page, re.DOTALL)[1]
    return set(re.findall(r"\w+", listed))


@pytest.fixture
def undocumented_reads(monkeypatch):
    """The members of views that the algorithms read, and the reference does not list."""
    reads = set()

    def watch(kind):
        allowed = documented(kind) | {"replicas"}

        def read(self, name):
            if name not in allowed and sys._getframe(1).f_globals["__name__"].startswith(PACKAGES):
                reads.add(f"{kind.__name__}.{name}")
            return object.__getattribute__(self, name)

        monkeypatch.setattr(kind, "__getattribute__", read, raising=False)

    for name in ("StudyView", "TrialView", "Settings", "Limits", "Curve"):
        watch(getattr(ft.schedulers, name))
    return reads


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_an_algorithm_changes_only_with_its_revision(scenario, undocumented_reads):
    plugin, fingerprint = SCENARIOS[scenario]
    recipe, pins = plugin.recipe(), json.loads(PINNED.read_text())
    found = {"name": recipe.name, "revision": recipe.revision, "fingerprint": fingerprint(plugin)}
    assert undocumented_reads == set()
    is_new = recipe.revision > pins.get(scenario, {"revision": 0})["revision"]
    if is_new and "FORKTUNE_TEST_PIN" in os.environ:
        PINNED.write_text(json.dumps(pins | {scenario: found}, indent=2, sort_keys=True) + "\n")
        return
    assert not is_new, "Pin the new revision: run this file with FORKTUNE_TEST_PIN=1."
    assert found == pins[scenario], f"{recipe.name} has changed. Raise its `revision`."


def test_every_built_in_has_a_scenario_and_a_stored_name():
    exported = {
        getattr(package, name)
        for package in (ft.schedulers, ft.samplers)
        for name in package.__all__
        if isinstance(getattr(package, name), type)
    }
    built_in = {kind for kind in exported if issubclass(kind, ft.Scheduler | ft.Sampler)}
    built_in -= {ft.Scheduler, ft.Sampler}
    assert {type(plugin) for plugin, _ in SCENARIOS.values()} == built_in
    assert all(kind.stored_name == kind.__name__ for kind in built_in)
