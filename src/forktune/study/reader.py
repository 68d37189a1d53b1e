"""The half of `Study` that only reads."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from forktune.core import checks, lookup, standings
from forktune.core.lookup import objective_in, trial_or_best
from forktune.core.records import TrialView
from forktune.core.result import FrozenTrial, freeze
from forktune.core.view import StudyView
from forktune.diagnostics.warning import warn
from forktune.driver.driver import Driver
from forktune.driver.expired_leases import interrupted_trials
from forktune.results.explain import story
from forktune.study import retrieval

if TYPE_CHECKING:
    import pandas

    from forktune.diagnostics.advice import Finding
    from forktune.sizes.forecast import Forecast


class StudyReader:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    @property
    def name(self) -> str:
        return self._driver.settings.name

    @property
    def directions(self) -> tuple[str, ...]:
        return self._driver.settings.directions

    @property
    def unit(self) -> str:
        return self._driver.settings.unit

    @property
    def horizon(self) -> int | None:
        return self._driver.settings.horizon

    @property
    def sizes(self) -> list[dict[str, Any]]:
        return [dict(size) for size in self._driver.settings.sizes]

    @property
    def target(self) -> dict[str, Any] | None:
        target = self._driver.settings.target
        return target and dict(target)

    @property
    def trials(self) -> list[FrozenTrial]:
        with self._driver.reading() as view:
            return [self._freeze(view, trial) for trial in view.trials]

    @property
    def best(self) -> FrozenTrial:
        """The best complete trial; with none complete, the best of those furthest on.

        Under `score="best"` it is the trial with the best report, whatever its state. Failed,
        discarded, rejected and infeasible trials are never the best.
        """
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
            line = lookup.lineage(view, trial_or_best(view, n))
            return [self._freeze(view, trial) for trial in line]

    def schedule(self, n: int | None = None) -> list[tuple[int, dict[str, Any]]]:
        """Each (start step, parameters) that trained trial `n`, by default the best."""
        with self._driver.reading() as view:
            return lookup.schedule(view, trial_or_best(view, n))

    def load_state(self, n: int | None = None, replicate: int = 0) -> Any:
        """Return the `state=` that goes with the score of trial `n`, by default the best.

        Of a trial that used `attach`, it is a dict with a plain state dict for each keyword.

        It unpickles, so the files must be ones that you trust.
        """
        return retrieval.load_state(self._driver, n, replicate)

    def top(self, k: int | None = None) -> list[FrozenTrial]:
        """Return the best `k` trials, the best first. By default `k` is `keep_best`."""
        with self._driver.reading() as view:
            size = view.settings.keep_best if k is None else checks.whole("k", k, minimum=1)
            trial_or_best(view, None)  # Which raises if no trial can be called the best.
            ranked = [trial for trial in standings.ordered(view) if not trial.rejected]
            return [self._freeze(view, trial) for trial in ranked[:size]]

    def save(self, folder: str | os.PathLike[str], n: int | None = None) -> Path:
        """Write trial `n`, by default the best, to a folder, and return the folder's path.

        It gets `checkpoint/`, `params.json`, `schedule.json`, `score.json`, and the recipe as
        `recipe.md` and `recipe.csv`. Only an earlier save of the same study is ever overwritten.
        """
        from forktune.study.saving import save

        return save(self._driver, folder, n)

    def extrapolate(
        self, size: Mapping[str, float] | None = None, confidence: float = 0.9
    ) -> "Forecast":
        """Forecast the best values at `size`, by default the target, from the sizes trained.

        Raises `NoResultError` while there is too little to go by.
        """
        from forktune.sizes.extrapolation import extrapolate

        with self._driver.reading() as view:
            extrapolation = extrapolate(view, size, confidence)
        return extrapolation.forecast()

    def advise(self) -> "list[Finding]":
        """Return what the study shows about its own set-up, each with its evidence and a remedy.

        The list is empty when nothing is wrong, or the evidence is thin.
        """
        from forktune.diagnostics.advice import advise

        with self._driver.reading() as view:
            return advise(view)

    def explain(self, n: int | None = None) -> str:
        """The story of trial `n`, by default the best, in a few plain lines."""
        with self._driver.reading() as view:
            number = trial_or_best(view, n).number
        with self._driver.history(about=number) as (view, own):
            driver, best = self._driver, standings.best(view)
            died = number in driver.use_log(lambda: interrupted_trials(view, driver.log))
            trial = view.trials[number]
            return story(view, own, trial, driver.store.locate, best, interrupted=died)

    def to_dataframe(self, rows: Literal["trials", "reports"] = "trials") -> "pandas.DataFrame":
        """A row for each trial, or for each report of each replicate. Needs the extra `plots`."""
        checks.one_of("rows", rows, ["trials", "reports"])
        from forktune.results import export, table

        with self._driver.reading() as view:
            if rows == "reports":
                return export.as_frame(table.report_columns(view))
            return export.as_frame(table.file_columns(view, self._driver.store.locate))

    def importance(self, objective_index: int = 0) -> dict[str, float]:
        """Each parameter's share in how the trials ranked, largest first. The shares sum to 1.

        Raises `NoResultError` with too few trials, and warns if the parameters predict little.
        """
        from forktune.results.importance import importance

        with self._driver.reading() as view:
            found = importance(view, objective_in(view, objective_index))
        if found.doubt:
            warn("importance-doubtful", found.doubt)
        return found.shares

    def _repr_html_(self) -> str:
        from forktune.report.context import ReportContext
        from forktune.report.summary import notebook_html

        with self._driver.reading() as view:
            return notebook_html(ReportContext(self._driver, view))

    def _freeze(self, view: StudyView, trial: TrialView) -> FrozenTrial:
        return freeze(view, trial, self._driver.store.locate)


def driver_of(study: StudyReader) -> Driver:
    """Return the driver behind a study. This is the package's one way past `Study`'s surface."""
    return study._driver  # noqa: SLF001
