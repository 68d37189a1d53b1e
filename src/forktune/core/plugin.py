"""What schedulers and samplers share: their name, revision and arguments in the log."""

import dataclasses
from collections.abc import Iterable
from typing import Any, ClassVar, Self

from forktune.core import arguments, checks
from forktune.core.records import TrialView
from forktune.core.settings import Recipe, Settings
from forktune.core.view import StudyView


class Plugin:
    """The base of `Scheduler` and `Sampler`."""

    stored_name: ClassVar[str]
    """Its name in the log, with a dot in it, as in "mylab.Threshold". By default it is the class's
    module and name, so set it to keep stored studies when the class moves. It is not inherited."""

    revision: ClassVar[int] = 1
    """Raise it when the same arguments would give other decisions or draws."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Names without a dot are kept for built-in classes, which the log makes again by name.
        if "stored_name" in vars(cls) and not cls.__module__.startswith("forktune."):
            name = f"{cls.__name__}.stored_name"
            if "." not in checks.label(name, cls.stored_name):
                raise checks.refuse(name, "a name with a dot, like 'mylab.Rule'", cls.stored_name)

    def __new__(cls, *positional: Any, **named: Any) -> Self:
        # `object.__init__` stops refusing arguments once a class has a `__new__`.
        if cls.__init__ is object.__init__ and (positional or named):
            raise TypeError(f"{cls.__name__}() takes no arguments")
        plugin = super().__new__(cls)
        # Before `__init__`, which may change or use up what it is given.
        given = arguments.bound(cls.__init__, positional, named)
        fields = {field.name for field in _fields(cls)}
        extra = {name: value for name, value in given.items() if name not in fields}
        vars(plugin)["_constructor_record"] = _record(extra, abridge=True)
        return plugin

    def check(self, settings: Settings) -> None:
        """Raise `InvalidArgumentError` if it cannot serve such a study. Called when one opens."""

    def cautions(self, settings: Settings) -> Iterable[str]:
        """Return warnings about a study that it can serve, but in which it would do nothing."""
        return ()

    def cautions_after(self, study: StudyView, trial: TrialView) -> Iterable[str]:
        """Return warnings for the user, now that a trial has ended. Each text is shown once."""
        return ()

    def recipe(self) -> Recipe:
        """Return its name, arguments and revision, as the log stores them.

        The arguments are those of its constructor, and for a dataclass its fields as they are when
        first asked for. They do not change with the object. The revision rises with that of any
        scheduler or sampler among them. A field with `metadata={"omit_default": True}` is left out
        while it has its default, so that adding one changes no stored study.
        """
        memory = vars(self)
        if "_field_record" not in memory:
            memory["_field_record"] = _record(_field_values(self), abridge=False)
        stored: dict[str, Any] = {}
        revision = 0
        for key in ("_field_record", "_constructor_record"):
            described, inner_revisions = memory.get(key, ({}, 0))
            stored |= checks.plain("An argument", described)
            revision += inner_revisions
        # An argument that happens to be called "revision" is only an argument.
        own = 1 if "revision" in stored else checks.whole("revision", self.revision, minimum=1)
        return Recipe(stored_name(type(self)), stored, own + revision)


def stored_name(kind: type[Plugin]) -> str:
    """Return the name under which the log stores a class."""
    return str(vars(kind).get("stored_name") or f"{kind.__module__}.{kind.__qualname__}")


def format_1_recipe(plugin: Plugin) -> Recipe:
    """Return the recipe that format 1 stored, which has only a dataclass's fields."""
    if type(plugin).recipe is not Plugin.recipe:
        return plugin.recipe()
    described = {}
    for name, value in _field_values(plugin).items():
        if isinstance(value, Plugin):
            value = _nested(format_1_recipe(value))
        described[name] = arguments.describe_as_format_1(value)
    return Recipe(stored_name(type(plugin)), described)


def _fields(kind: type) -> list[dataclasses.Field[Any]]:
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return [field for field in fields if field.init]


def _field_values(plugin: Plugin) -> dict[str, Any]:
    return {
        field.name: getattr(plugin, field.name)
        for field in _fields(type(plugin))
        if not (field.metadata.get("omit_default") and getattr(plugin, field.name) == field.default)
    }


def _record(given: dict[str, Any], *, abridge: bool) -> tuple[dict[str, Any], int]:
    """Return the arguments as JSON, and how often the plugins among them have been revised."""
    revisions = 0

    def replace_plugin(value: object) -> object:
        nonlocal revisions
        if not isinstance(value, Plugin):
            return value
        recipe = value.recipe()
        revisions += recipe.revision - 1
        return _nested(recipe)

    described = {name: arguments.describe(value, replace_plugin) for name, value in given.items()}
    if abridge:
        described = {name: arguments.abridged(value) for name, value in described.items()}
    return described, revisions


def _nested(recipe: Recipe) -> dict[str, Any]:
    # Without its revision, so that the outer arguments stay the same from release to release.
    return {"name": recipe.name, "arguments": recipe.arguments}
