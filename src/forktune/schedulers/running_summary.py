"""Summaries of a trial's reports that take in each report once, however long the curve gets."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import islice
from typing import Generic, Protocol, TypeVar

from forktune.core.records import TrialView
from forktune.core.view import StudyView
from forktune.numerics.trial_cache import TrialCache


class Summary(Protocol):
    def add(self, step: int, values: tuple[float, ...]) -> None:
        """Take in the next report."""


SummaryT = TypeVar("SummaryT", bound=Summary)


@dataclass
class _Progress(Generic[SummaryT]):
    summary: SummaryT
    version: Hashable
    taken: int = 0
    last_step: int | None = None


def running_summary(
    study: StudyView,
    trial: TrialView,
    key: Hashable,
    make: Callable[[], SummaryT],
    version: Hashable = None,
) -> SummaryT:
    """Return the summary under `key`, given all of the trial's reports in the order they came.

    It is made anew when `version` changes, or when a resumed trial has changed an earlier report.
    """
    cache: TrialCache[_Progress[SummaryT]] = study.index((TrialCache, key), TrialCache)
    curve, ordered = trial.curve, study.settings.ordered
    progress, version = cache.by_trial.get(trial.number), (version, curve.rewrites)
    if (
        progress is None
        or progress.version != version
        or (ordered and progress.taken and curve.steps[progress.taken - 1] != progress.last_step)
    ):
        progress = cache.by_trial[trial.number] = _Progress(make(), version)
    latest_first = reversed(curve.steps) if ordered else reversed(trial.arrivals)
    for step in reversed(list(islice(latest_first, len(curve) - progress.taken))):
        progress.summary.add(step, curve.at(step) or ())
        progress.taken, progress.last_step = progress.taken + 1, step
    return progress.summary
