"""What users may rely on, a line each, against `fixtures/public-surface.txt`.

What a release offered must keep working. After adding to the surface, run this test with
FORKTUNE_TEST_PIN=1, which rewrites that file.
"""

import inspect
import os
import re
from enum import Enum
from importlib import import_module

import click
from msgspec import Struct

from forktune.cli.main import main
from forktune.cli.plugin_tables import SAMPLERS, SCHEDULERS, SPACES
from forktune.cli.schema import study_file_schema

from support import PUBLIC_MODULES, ROOT, public_names

PINNED = ROOT / "tests/fixtures/public-surface.txt"
# Users are handed these, and never make one.
HANDED_OUT = {"Trial", "FrozenTrial", "RunSummary", "Replay", "Validation", "Event", "Simulation"}
# The engine uses more of these than the manual offers.
PARTLY_PUBLIC = {"StudyView", "TrialView", "Settings", "Limits", "Curve"}


def is_ours(thing):
    return thing.__module__.startswith("forktune")


def signature(function):
    whole = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in whole.parameters.values() if p.name != "self"]
    return str(whole.replace(parameters=bare, return_annotation=whole.empty))


def members(kind):
    if kind.__name__ in PARTLY_PUBLIC:
        page = (ROOT / "docs/api-extending.md").read_text()
        listed = re.search(rf"\.{kind.__name__}\n.*?members: \[(.*?)\]", page, re.DOTALL)[1]
        return set(re.findall(r"\w+", listed))
    # What a subclass inherits from a public base is listed once, there.
    if any(base.__name__ in ("Scheduler", "Sampler") for base in kind.__mro__[1:]):
        return set()
    ours = list(filter(is_ours, kind.__mro__))
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    return {name for name in names if not name.startswith("_")}


def describe(path, thing):
    if inspect.isfunction(thing):
        yield path + signature(thing)
    elif not inspect.isclass(thing):
        yield f"{path} = {thing!r}" if type(thing) in (int, float, str) else path
    else:
        takes_arguments = inspect.isfunction(thing.__init__) or issubclass(thing, Struct | tuple)
        is_made = thing.__name__ not in HANDED_OUT | PARTLY_PUBLIC and not issubclass(thing, Enum)
        yield path + signature(thing) if takes_arguments and is_made else path
        for name in sorted(members(thing)):
            member = getattr(thing, name, None)
            yield f"{path}.{name}" + (signature(member) if inspect.isfunction(member) else "")


def in_python():
    first_seen = {}
    for module in map(import_module, PUBLIC_MODULES):
        for name in public_names(module):
            path, thing = f"{module.__name__}.{name}", getattr(module, name)
            if callable(thing) and first_seen.setdefault(id(thing), path) != path:
                yield f"{path} is {first_seen[id(thing)]}"
            else:
                yield from describe(path, thing)


def on_the_command_line():
    for name, command in sorted(main.commands.items()):
        words = (
            "/".join(p.opts + p.secondary_opts) if isinstance(p, click.Option) else p.name.upper()
            for p in command.params
        )
        yield " ".join(["$ forktune", name, *words])


def in_a_study_file():
    yield from (f"study.toml: {key}" for key in study_file_schema()["properties"])
    for table, kinds in (("scheduler", SCHEDULERS), ("sampler", SAMPLERS), ("space", SPACES)):
        yield from (f"study.toml: {table} {name} is {k.__name__}" for name, k in kinds.items())


def surface():
    return [*in_python(), *on_the_command_line(), *in_a_study_file()]


def test_the_surface_is_the_pinned_one():
    if "FORKTUNE_TEST_PIN" in os.environ:
        PINNED.write_text("\n".join(surface()) + "\n")
    assert surface() == PINNED.read_text().splitlines()
