"""Finding the scheduler and sampler that a log names, without ever importing a user's code."""

from contextlib import suppress
from importlib import import_module
from inspect import signature
from typing import Generic, TypeVar

import msgspec

from forktune import __version__
from forktune.core import checks
from forktune.core.capabilities import Capabilities
from forktune.core.errors import InvalidArgumentError, SchedulerError
from forktune.core.plugin import Plugin, format_1_recipe
from forktune.core.sampler import Sampler
from forktune.core.scheduler import Scheduler, capabilities_of
from forktune.core.settings import Recipe, Settings

P = TypeVar("P", bound=Plugin)


class _Finder(Generic[P]):
    """Gives the object that the user passed, or makes a built-in one again."""

    def __init__(self, role: str, passed: P | None) -> None:
        self._role = role
        self._known: dict[str, P] = {}
        self._last: tuple[Recipe, P] | None = None
        if passed is not None:
            self.add(passed)

    def add(self, plugin: P) -> None:
        recipe = plugin.recipe()
        # As text, which takes NaN for itself. It also stands in for its earlier revisions.
        self._known.setdefault(str(format_1_recipe(plugin)), plugin)
        self._known[str(recipe)] = self._known[repr(recipe)] = plugin
        self._last = None

    def __call__(self, recipe: Recipe) -> P:
        last = self._last
        if last is None or last[0] is not recipe:
            last = self._last = (recipe, self._find(recipe))
        return last[1]

    def _find(self, recipe: Recipe) -> P:
        plugin = self._known.get(repr(recipe), self._known.get(str(recipe)))
        if plugin is None:
            plugin = self._known[str(recipe)] = self._make(recipe)
        if (revision := plugin.recipe().revision) < recipe.revision:
            if recipe.name in self._built_ins():
                raise self._too_new(f"is at revision {recipe.revision}, not {revision}", recipe)
            raise SchedulerError(
                f"This study ran under revision {recipe.revision} of {recipe.name}, but the "
                f"{self._role} that was passed is at {revision}. Pass the later one."
            )
        return plugin

    def _built_ins(self) -> dict[str, type[P]]:
        # Not at the top, since reading a study needs none of them.
        package = import_module(f"forktune.{self._role}s")
        exported = [getattr(package, name) for name in package.__all__]
        exported.append(import_module(f"forktune.sizes.{self._role}").BUILT_IN)
        return {kind.stored_name: kind for kind in exported if hasattr(kind, "stored_name")}

    def _make(self, recipe: Recipe) -> P:
        if (kind := self._built_ins().get(recipe.name)) is None:
            if "." not in recipe.name:
                raise self._too_new("is unknown", recipe)
            raise SchedulerError(
                f"This study's {self._role} is {recipe.name}, which is not built in. To run or "
                f"verify it, pass it again: forktune.Study(..., {self._role}=...)."
            )
        if unknown := sorted(recipe.arguments.keys() - signature(kind.__init__).parameters.keys()):
            raise self._too_new(f"has the unknown argument {unknown[0]!r}", recipe)
        try:
            return msgspec.convert(
                recipe.arguments,
                kind,
                dec_hook=lambda _, inner: self(msgspec.convert(inner, Recipe)),
            )
        except msgspec.ValidationError as error:
            raise self._too_new(f"cannot be made again ({error})", recipe) from error

    def _too_new(self, fault: str, recipe: Recipe) -> SchedulerError:
        return SchedulerError(
            f"This study's {self._role}, {recipe}, {fault}. It needs a forktune newer than "
            f"{__version__}: upgrade, or pass {self._role}= to forktune.Study."
        )


def _check_modes(scheduler: Scheduler, settings: Settings) -> None:
    name = type(scheduler).__name__
    if not isinstance(scheduler.capabilities, Capabilities):
        wanted = "a forktune.schedulers.Capabilities"
        raise checks.refuse("capabilities", wanted, scheduler.capabilities)
    capabilities = capabilities_of(scheduler)
    if settings.replicates > 1 and not capabilities.fans:
        raise InvalidArgumentError(
            f"{name} does not take fans. Leave out replicates=, or if it can judge the aggregate "
            "of several seeds, declare Capabilities(fans=True)."
        )
    declared = capabilities.synchronous
    if declared and type(scheduler).on_population_report is Scheduler.on_population_report:
        raise InvalidArgumentError(
            f"{name} is declared synchronous, but cannot decide for a batch. "
            "Give it an on_population_report method."
        )


class PluginFinder:
    def __init__(self, scheduler: Scheduler | None = None, sampler: Sampler | None = None) -> None:
        self.scheduler = _Finder("scheduler", scheduler)
        self.sampler = _Finder("sampler", sampler)
        self._current: Settings | None = None

    def scheduler_if_known(self, recipe: Recipe) -> Scheduler | None:
        with suppress(SchedulerError):
            return self.scheduler(recipe)
        return None

    def add_scheduler(self, scheduler: Scheduler) -> None:
        self.scheduler.add(scheduler)
        self._current = None

    def up_to_date(self, settings: Settings) -> Settings:
        if settings is self._current:
            return settings
        recipes = {role: plugin.recipe() for role, plugin in self._at_hand(settings).items()}
        if any(_differs(recipe, getattr(settings, role)) for role, recipe in recipes.items()):
            return msgspec.structs.replace(settings, **recipes)
        self._current = settings
        return settings

    def check(self, settings: Settings) -> None:
        for plugin in self._at_hand(settings).values():
            plugin.check(settings)
            if isinstance(plugin, Scheduler):
                _check_modes(plugin, settings)

    def cautions(self, settings: Settings) -> list[str]:
        plugins = self._at_hand(settings).values()
        return [caution for plugin in plugins for caution in plugin.cautions(settings)]

    def _at_hand(self, settings: Settings) -> dict[str, Plugin]:
        """Return those that can be found, by role. A study opens without the user's own classes."""
        found: dict[str, Plugin] = {}
        with suppress(SchedulerError):
            found["scheduler"] = self.scheduler(settings.scheduler)
        with suppress(SchedulerError):
            found["sampler"] = self.sampler(settings.sampler)
        return found


def _differs(one: Recipe, other: Recipe) -> bool:
    return repr(one) != repr(other)  # As text, which takes NaN for itself.
