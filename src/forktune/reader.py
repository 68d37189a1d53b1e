"""The half of `Study` that only reads."""

from typing import Any

from forktune.analysis.explain import explain
from forktune.core import results
from forktune.core.errors import NoResultError
from forktune.core.records import TrialView
from forktune.core.results import FrozenTrial
from forktune.core.settings import Settings
from forktune.core.view import StudyView
from forktune.runtime.driver import Driver


class StudyReader:
    _driver: Driver

    @property
    def name(self) -> str:
        return self._settings.name

    @property
    def directions(self) -> tuple[str, ...]:
        return self._settings.directions

    @property
    def unit(self) -> str:
        return self._settings.unit

    @property
    def horizon(self) -> int | None:
        return self._settings.horizon

    @property
    def trials(self) -> list[FrozenTrial]:
        with self._driver.reading() as view:
            return [self._freeze(view, trial) for trial in view.trials]

    @property
    def best(self) -> FrozenTrial:
        """The best complete trial; with none complete, the best of those furthest on."""
        with self._driver.reading() as view:
            return self._freeze(view, trial_or_best(view, None))

    @property
    def pareto_front(self) -> list[FrozenTrial]:
        """The complete trials that no other beats in every objective."""
        with self._driver.reading() as view:
            return [self._freeze(view, view.trials[number]) for number in view.leaders]

    def lineage(self, n: int | None = None) -> list[FrozenTrial]:
        """Trial `n`, by default the best, and its ancestors, from the root down."""
        with self._driver.reading() as view:
            line = results.lineage(view, trial_or_best(view, n))
            return [self._freeze(view, trial) for trial in line]

    def schedule(self, n: int | None = None) -> list[tuple[int, dict[str, Any]]]:
        """Each (start step, parameters) that trained trial `n`, by default the best."""
        with self._driver.reading() as view:
            return results.schedule(view, trial_or_best(view, n))

    def load_state(self, n: int | None = None, replicate: int = 0) -> Any:
        """The last `state=` of trial `n`, by default the best. It unpickles: trust the files."""
        with self._driver.reading() as view:
            checkpoint = results.last_checkpoint(trial_or_best(view, n), replicate)
        return self._driver.store.read_state(checkpoint)

    def explain(self, n: int | None = None) -> str:
        """The story of trial `n`, by default the best, in a few plain lines."""
        with self._driver.history() as (view, events):
            return explain(view, events, trial_or_best(view, n), self._driver.store.locate)

    @property
    def _settings(self) -> Settings:
        with self._driver.reading() as view:
            return view.settings

    def _freeze(self, view: StudyView, trial: TrialView) -> FrozenTrial:
        return results.freeze(view, trial, self._driver.store.locate)


def trial_or_best(view: StudyView, number: int | None) -> TrialView:
    if number is not None:
        return results.numbered(view, number)
    if len(view.directions) > 1:
        raise NoResultError(
            "With several objectives no one trial is best. Pick one from study.pareto_front."
        )
    if (best := results.best(view)) is None:
        raise NoResultError(f"Study {view.name!r} has no result yet: no trial has a value.")
    return best
