"""Sorts the tests into tiers, by what they use. CONTRIBUTING.md says which command runs which."""

import os
import re
from types import CodeType

import pytest

from services import NO_SERVICES
from support import ROOT

TIERS = ("quick", "standard", "extended")
MARKERS = {
    "slow": "standard tier, as it takes over a second, starts Python or imports a framework",
    "service": "extended tier, as it needs a server, a browser, a system package or a download",
    "long": "extended tier, as it takes over ten seconds, or repeats what a quicker case shows",
}

# A test gets a marker if it has one of these as a fixture or a parameter, or names it in its body.
FRAMEWORKS = {
    *("flax", "keras", "lightgbm", "lightning", "mlflow", "sklearn", "stable_baselines3"),
    *("tensorboard", "torch", "transformers", "wandb", "xgboost"),
}
SIGNS = {
    "slow": {"cli", "dashboard", "executable", "launch", "process", *FRAMEWORKS},
    "service": {
        *("postgres", "postgres_server", "Postgres", "bucket", "s3"),
        *("dask", "dask_cluster", "ray", "EXECUTORS", "hosts", "slurm"),
        *("browser", "loopback_only", "pretrained"),
    },
}
# And if its id, from the root of the repository, begins with one of these.
PLACES = {
    "slow": ("src/forktune/integrations/", "tests/integrations/"),
    "long": ("tests/campaigns/",),
}


def pytest_addoption(parser):
    parser.addoption("--tier", action="append", choices=TIERS, help="a tier to run (default: all)")


def pytest_configure(config):
    for name, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")


def pytest_ignore_collect(collection_path, config):
    """The quick tier does not even import a slow file, since a framework takes seconds to load."""
    return (config.getoption("tier") == ["quick"] and _is_slow_file(collection_path)) or None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    slow_files = set(filter(_is_slow_file, {item.path for item in items}))
    for item in items:
        used = _used_by(item)
        for marker in MARKERS:
            if used & SIGNS.get(marker, set()) or item.nodeid.startswith(PLACES.get(marker, ())):
                item.add_marker(marker)
        if item.path in slow_files:
            item.add_marker("slow")
    wanted = config.getoption("tier") or TIERS
    config.hook.pytest_deselected(items=[item for item in items if _tier_of(item) not in wanted])
    items[:] = [item for item in items if _tier_of(item) in wanted]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Hide the system packages from the lower tiers, so that they pass on a machine with none."""
    os.environ[NO_SERVICES] = "" if _tier_of(item) == "extended" else "1"


def imports_a_framework(source):
    """At its top level. The helper `training` imports them all."""
    imported = re.findall(r"^(?:from|import) (\w+)", source, re.MULTILINE)
    return not {*FRAMEWORKS, "training"}.isdisjoint(imported)


def _tier_of(item):
    markers = {marker.name for marker in item.iter_markers()}
    if markers & {"service", "long"}:
        return "extended"
    return "standard" if "slow" in markers else "quick"


def _is_slow_file(path):
    if path.suffix != ".py" or not path.is_relative_to(ROOT):
        return False
    name = path.relative_to(ROOT).as_posix()
    return name.startswith(PLACES["slow"]) or imports_a_framework(path.read_text(encoding="utf-8"))


def _used_by(item):
    if not isinstance(item, pytest.Function):
        return set()
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else []
    return _words_in((*item.fixturenames, *parameters, item.function.__code__))


def _words_in(thing):
    """The names, keywords and strings in a function's code, or in a tuple."""
    if isinstance(thing, CodeType):
        thing = (*thing.co_names, *thing.co_consts)
    if isinstance(thing, tuple):
        return {word for part in thing for word in _words_in(part)}
    return {thing} if isinstance(thing, str) else set()
