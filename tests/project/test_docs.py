"""Each page's Python examples, run in order as one script."""

import inspect
import re

import pytest
from tiers import imports_a_framework

import forktune as ft

from support import ROOT, pretrained, succeeded

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Any warning fails an example, but for those that its page describes and Lightning's own advice.
PREAMBLE = """import warnings
warnings.simplefilter("error", UserWarning)
warnings.filterwarnings("ignore", "A resumed trial differs")
warnings.filterwarnings("ignore", module="lightning")
"""
CHECKS = {"README.md": "assert study.best.value < 0.05 and len(study.schedule()) > 1"}


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def case(page):
    """The page's script, the models that it downloads, and how to launch it."""
    source = "\n".join([PREAMBLE, *examples(page), CHECKS.get(page.name, "")])
    models = re.findall(r'^NAME = "(.+)"', source, re.MULTILINE)
    options = {"loopback_only": True} if page.name == "trackers.md" else {}
    marks = [pytest.mark.service] if models or options else []
    marks += [pytest.mark.long] if imports_a_framework(source) else []
    return pytest.param(source, models, options, id=page.name, marks=marks)


def download(models):
    for model in models:
        pretrained(model)


@pytest.mark.parametrize(
    ("source", "models", "options"), [case(page) for page in PAGES if examples(page)]
)
def test_the_examples_run(launch, source, models, options):
    download(models)
    succeeded(launch(source, **options))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[^)]*\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("documented", [ft.Study, ft.Study.run], ids=["Study", "run"])
def test_each_argument_has_an_entry(documented):
    entries = re.findall(r"^    (\w+): ", inspect.getdoc(documented), re.MULTILINE)
    assert entries == [name for name in inspect.signature(documented).parameters if name != "self"]
