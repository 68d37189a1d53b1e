"""A Griffe extension, so that the source reads well in the manual with no markup of its own."""

import re
from contextlib import suppress
from itertools import takewhile

import griffe

EXAMPLE = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)


class PlainDocstrings(griffe.Extension):
    def on_instance(self, *, obj, **_):
        """An example gets a fence, since Markdown takes >>> for a quotation."""
        if obj.docstring:
            obj.docstring.value = EXAMPLE.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)

    def on_attribute_instance(self, *, attr, agent, **_):
        """The comment above a field or a constant describes it."""
        above = map(str.strip, reversed(agent.code.splitlines()[: attr.lineno - 1]))
        comment = [line[2:] for line in takewhile(lambda line: line.startswith("# "), above)]
        if comment and not attr.docstring:
            attr.docstring = griffe.Docstring(" ".join(reversed(comment)), parent=attr)

    def on_function(self, *, func, **_):
        """A default that is a named constant shows its value."""
        for parameter in func.parameters:
            if isinstance(name := parameter.default, griffe.ExprName):
                with suppress(KeyError, AttributeError):
                    parameter.default = func.modules_collection[name.canonical_path].value
