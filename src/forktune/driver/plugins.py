"""Finding the scheduler and sampler that a log names, without ever importing a user's code."""

from contextlib import suppress
from importlib import import_module
from typing import Generic, TypeVar

import msgspec

from forktune.core.errors import InvalidArgumentError, SchedulerError
from forktune.core.plugin import Plugin
from forktune.core.sampler import Sampler
from forktune.core.scheduler import FanReportMode, PopulationReportMode, Scheduler
from forktune.core.settings import Recipe, Settings

P = TypeVar("P", bound=Plugin)


class _Finder(Generic[P]):
    """Gives the object that the user passed, or makes a built-in one again."""

    def __init__(self, role: str, passed: P | None) -> None:
        self._role = role
        # Keyed by text, which takes NaN for itself.
        self._known = {} if passed is None else {repr(passed.recipe()): passed}
        self._last: tuple[Recipe, P] | None = None

    def add(self, plugin: P) -> None:
        self._known[repr(plugin.recipe())] = plugin

    def __call__(self, recipe: Recipe) -> P:
        if self._last is None or self._last[0] is not recipe:
            if repr(recipe) not in self._known:
                self._known[repr(recipe)] = self._make(recipe)
            self._last = (recipe, self._known[repr(recipe)])
        return self._last[1]

    def _make(self, recipe: Recipe) -> P:
        # Not at the top, since reading a study needs none of them.
        built_ins = import_module(f"forktune.{self._role}s")
        if recipe.name not in built_ins.__all__:
            raise SchedulerError(
                f"This study's {self._role} is {recipe.name}, which is not built in. To run or "
                f"verify it, pass it again: forktune.Study(..., {self._role}=...)."
            )
        try:
            made: P = msgspec.convert(
                recipe.arguments,
                getattr(built_ins, recipe.name),
                dec_hook=lambda _, inner: self(msgspec.convert(inner, Recipe)),
            )
        except msgspec.ValidationError as error:
            raise SchedulerError(
                f"This study's {self._role}, {recipe}, cannot be made again: {error} Upgrade "
                f"forktune, or pass {self._role}= to forktune.Study."
            ) from error
        return made


def _check_modes(scheduler: Scheduler, settings: Settings) -> None:
    name = type(scheduler).__name__
    if settings.replicates > 1 and scheduler.fan_report_mode() is not FanReportMode.AGGREGATE:
        raise InvalidArgumentError(
            f"{name} does not take fans. Leave out replicates=, or if it can judge the aggregate "
            "of several seeds, have its fan_report_mode() return FanReportMode.AGGREGATE."
        )
    declared = scheduler.population_report_mode() is PopulationReportMode.SYNCHRONOUS
    if declared and type(scheduler).on_population_report is Scheduler.on_population_report:
        raise InvalidArgumentError(
            f"{name} declares PopulationReportMode.SYNCHRONOUS, but cannot decide for a batch. "
            "Give it an on_population_report method."
        )


class PluginFinder:
    def __init__(self, scheduler: Scheduler | None = None, sampler: Sampler | None = None) -> None:
        self._scheduler = _Finder("scheduler", scheduler)
        self._sampler = _Finder("sampler", sampler)

    def scheduler(self, recipe: Recipe) -> Scheduler:
        return self._scheduler(recipe)

    def scheduler_if_known(self, recipe: Recipe) -> Scheduler | None:
        with suppress(SchedulerError):
            return self.scheduler(recipe)
        return None

    def add_scheduler(self, scheduler: Scheduler) -> None:
        self._scheduler.add(scheduler)

    def sampler(self, recipe: Recipe) -> Sampler:
        return self._sampler(recipe)

    def check(self, settings: Settings) -> None:
        # A study opens for reading without the user's own classes.
        if scheduler := self.scheduler_if_known(settings.scheduler):
            scheduler.check(settings)
            _check_modes(scheduler, settings)
        with suppress(SchedulerError):
            self.sampler(settings.sampler).check(settings)
