"""The half of `Study` that only reads."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from forktune.analysis.explain import story
from forktune.core import checks, results, standings
from forktune.core.records import TrialView
from forktune.core.results import FrozenTrial, objective_in, trial_or_best
from forktune.core.view import StudyView
from forktune.driver.driver import Driver
from forktune.operations import retrieval
from forktune.warning import warn

if TYPE_CHECKING:
    import pandas

    from forktune.analysis.advice import Finding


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
    def trials(self) -> list[FrozenTrial]:
        with self._driver.reading() as view:
            return [self._freeze(view, trial) for trial in view.trials]

    @property
    def best(self) -> FrozenTrial:
        """The best complete trial; with none complete, the best of those furthest on.

        Under `score="best"` it is the trial with the best report, whatever its state. Failed,
        discarded and infeasible trials are never the best.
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
            line = results.lineage(view, trial_or_best(view, n))
            return [self._freeze(view, trial) for trial in line]

    def schedule(self, n: int | None = None) -> list[tuple[int, dict[str, Any]]]:
        """Each (start step, parameters) that trained trial `n`, by default the best."""
        with self._driver.reading() as view:
            return results.schedule(view, trial_or_best(view, n))

    def load_state(self, n: int | None = None, replicate: int = 0) -> Any:
        """Return the `state=` that goes with the score of trial `n`, by default the best.

        It unpickles, so the files must be ones that you trust.
        """
        return retrieval.load_state(self._driver, n, replicate)

    def top(self, k: int | None = None) -> list[FrozenTrial]:
        """Return the best `k` trials, the best first. By default `k` is `keep_best`."""
        with self._driver.reading() as view:
            size = view.settings.keep_best if k is None else checks.whole("k", k, minimum=1)
            trial_or_best(view, None)  # Which raises if no trial can be called the best.
            return [self._freeze(view, trial) for trial in standings.ordered(view)[:size]]

    def save(self, folder: str | os.PathLike[str], n: int | None = None) -> Path:
        """Write trial `n`, by default the best, to a folder, and return the folder's path.

        It gets `checkpoint/`, `params.json`, `schedule.json` and `score.json`. Only an earlier save
        of the same study is ever overwritten.
        """
        from forktune.operations.saving import save

        return save(self._driver, folder, n)

    def advise(self) -> "list[Finding]":
        """Return what the study shows about its own set-up, each with its evidence and a remedy.

        The list is empty when nothing is wrong, or the evidence is thin.
        """
        from forktune.analysis.advice import advise

        with self._driver.reading() as view:
            return advise(view)

    def explain(self, n: int | None = None) -> str:
        """The story of trial `n`, by default the best, in a few plain lines."""
        with self._driver.reading() as view:
            number = trial_or_best(view, n).number
        with self._driver.history(about=number) as (view, own):
            locate = self._driver.store.locate
            return story(view, own, view.trials[number], locate, standings.best(view))

    def to_dataframe(self, rows: Literal["trials", "reports"] = "trials") -> "pandas.DataFrame":
        """A row for each trial, or for each report of each replicate. Needs the extra `plots`."""
        checks.one_of("rows", rows, ["trials", "reports"])
        from forktune.ui import frames

        with self._driver.reading() as view:
            if rows == "reports":
                return frames.report_frame(view)
            return frames.trial_frame(self.trials, len(view.directions))

    def importance(self, objective_index: int = 0) -> dict[str, float]:
        """Each parameter's share in how the trials ranked, largest first. The shares sum to 1.

        Raises `NoResultError` with too few trials, and warns if the parameters predict little.
        """
        from forktune.analysis.importance import importance

        with self._driver.reading() as view:
            found = importance(view, objective_in(view, objective_index))
        if found.doubt:
            warn(found.doubt)
        return found.shares

    def _repr_html_(self) -> str:
        from forktune.report.context import ReportContext
        from forktune.report.summary import notebook_html

        with self._driver.reading() as view:
            return notebook_html(ReportContext(self._driver, view))

    def _freeze(self, view: StudyView, trial: TrialView) -> FrozenTrial:
        return results.freeze(view, trial, self._driver.store.locate)


def driver_of(study: StudyReader) -> Driver:
    """Return the driver behind a study. This is the package's one way past `Study`'s surface."""
    return study._driver  # noqa: SLF001
