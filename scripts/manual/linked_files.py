"""A MkDocs hook: a file outside docs/ that a page links to, such as an example, gets a page."""

import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).resolve().parents[2]
LINK = re.compile(r"\]\(\.\./([^)#]+)")


def on_files(files, config):
    pages = files.documentation_pages()
    for name in {name for page in pages for name in LINK.findall(page.content_string)}:
        content, unlisted = _as_markdown(name), InclusionLevel.NOT_IN_NAV
        files.append(File.generated(config, _page_of(name), content=content, inclusion=unlisted))


def on_page_markdown(markdown, **_):
    return LINK.sub(lambda link: f"]({_page_of(link[1])}", markdown)


def _page_of(name):
    return f"file-{name.removesuffix('.md').replace('/', '-')}.md"


def _as_markdown(name):
    path = ROOT / name
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".md":
        return text.replace("](docs/", "](")
    return f"# `{name}`\n\n````{path.suffix[1:]}\n{text}````\n"
