"""Each page's Python examples, run in order as one script."""

import re

import pytest

from support import ROOT, pretrained, succeeded

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Any warning fails an example, but for those that its page describes and Lightning's own advice.
PREAMBLE = """import warnings
warnings.simplefilter("error", UserWarning)
warnings.filterwarnings("ignore", "A resumed trial differs")
warnings.filterwarnings("ignore", module="lightning")
"""
CHECKS = {"README.md": "assert ft.load('forks').best.value < 0.8 * ft.load('random').best.value"}


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(launch, page):
    source = "\n".join([PREAMBLE, *examples(page), CHECKS.get(page.name, "")])
    for model in re.findall(r'^NAME = "(.+)"', source, re.MULTILINE):
        pretrained(model)
    succeeded(launch(source, loopback_only=page.name == "trackers.md"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[^)]*\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
