"""Building HTML, with every plain string escaped."""

from collections.abc import Iterable
from html import escape
from importlib.resources import files
from typing import TypeAlias

from forktune.core.wording import printable


class Html(str):
    """Markup that `tag` made."""


Content: TypeAlias = "str | Iterable[Content] | None"


def tag(name: str, *children: Content, **attributes: object) -> Html:
    """Return an element. `name` may carry classes, as "p.note"; `_` in an attribute becomes `-`."""
    name, *classes = name.split(".")
    attributes |= {"class": " ".join(classes)} if classes else {}
    listed = (f' {key.replace("_", "-")}="{escape(str(to))}"' for key, to in attributes.items())
    return Html(f"<{name}{''.join(listed)}>{_render(children)}</{name}>")


def asset(name: str) -> str:
    return (files("forktune.report") / "assets" / name).read_text(encoding="utf-8")


def _render(content: Content) -> str:
    if isinstance(content, Html):
        return content
    if isinstance(content, str):
        return escape(printable(content))
    return "".join(map(_render, content or ()))
