"""The built-in schedulers and samplers work from outside the package, on its public names alone.

Their source is copied to another package, with the helpers that know nothing of the engine. Each
remaining import of forktune must be a public name, and each member of a view a documented one.
"""

import ast
import re
import sys
from importlib import import_module
from pathlib import Path

import pytest
import seeded_studies

import forktune as ft

from support import ROOT

SOURCE = Path(ft.__file__).parent
COPIED = ("schedulers", "samplers", "numerics", "core.checks", "core.wording")


def is_copied(dotted):
    return any(f"{dotted}.".startswith(f"forktune.{part}.") for part in COPIED)


def public_home(module, name):
    thing = getattr(import_module(module), name)
    for home in (ft, ft.schedulers, ft.samplers):
        if name in home.__all__ and getattr(home, name) is thing:
            return home.__name__
    raise AssertionError(f"A built-in imports {module}.{name}, which is not public.")


class MoveOutside(ast.NodeTransformer):
    def visit_Import(self, node):
        assert not any(alias.name.startswith("forktune") for alias in node.names)
        return node

    def visit_ImportFrom(self, node):
        if not node.module.startswith("forktune"):
            return node
        moved = node.module.replace("forktune", "outside", 1)
        return [
            ast.ImportFrom(
                moved
                if is_copied(f"{node.module}.{alias.name}")
                else public_home(node.module, alias.name),
                [alias],
                0,
            )
            for alias in node.names
        ]


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    folder = tmp_path_factory.mktemp("elsewhere")
    for path in SOURCE.rglob("*.py"):
        relative = path.relative_to(SOURCE)
        if is_copied(".".join(("forktune", *relative.with_suffix("").parts))):
            source = path.read_text().replace('stored_name = "', 'stored_name = "outside.')
            (copy := folder / "outside" / relative).parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(ast.unparse(MoveOutside().visit(ast.parse(source))))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield lambda name: import_module(f"outside.{name}")
    for name in [name for name in sys.modules if name.split(".")[0] == "outside"]:
        del sys.modules[name]


def documented(kind):
    page = (ROOT / "docs/api-extending.md").read_text()
    listed = re.search(rf"\.{kind.__name__}\n.*?members: \[(.*?)\]", page, re.DOTALL)[1]
    return set(re.findall(r"\w+", listed))


@pytest.fixture
def undocumented_reads(monkeypatch):
    """The members of views that the copies read, and the reference does not list."""
    reads = set()

    def watch(kind):
        allowed = documented(kind) | {"replicas"}

        def read(self, name):
            if name not in allowed and sys._getframe(1).f_globals["__name__"].startswith("outside"):
                reads.add(f"{kind.__name__}.{name}")
            return object.__getattribute__(self, name)

        monkeypatch.setattr(kind, "__getattribute__", read, raising=False)

    for name in ("StudyView", "TrialView", "Settings", "Limits", "Curve"):
        watch(getattr(ft.schedulers, name))
    return reads


@pytest.mark.slow
@pytest.mark.parametrize("scenario", seeded_studies.schedulers(ft.schedulers))
def test_a_scheduler_decides_the_same_from_outside(outside, undocumented_reads, scenario):
    copy = seeded_studies.schedulers(outside("schedulers"))[scenario]
    original = seeded_studies.schedulers(ft.schedulers)[scenario]
    assert type(copy).__module__.startswith("outside.")
    assert seeded_studies.decisions(copy) == seeded_studies.decisions(original)
    assert undocumented_reads == set()


@pytest.mark.parametrize("scenario", seeded_studies.samplers(ft.samplers))
def test_a_sampler_draws_the_same_from_outside(outside, undocumented_reads, scenario):
    copy = seeded_studies.samplers(outside("samplers"))[scenario]
    original = seeded_studies.samplers(ft.samplers)[scenario]
    assert seeded_studies.draws(copy) == seeded_studies.draws(original)
    assert undocumented_reads == set()


def test_a_private_import_or_member_is_noticed(undocumented_reads):
    with pytest.raises(AssertionError, match=r"forktune\.core\.fold\.apply, which is not public"):
        MoveOutside().visit(ast.parse("from forktune.core.fold import apply"))
    exec("view.open_attempts", {"__name__": "outside.nosy", "view": ft.StudyView()})
    assert undocumented_reads == {"StudyView.open_attempts"}
