"""The best that a study had after each amount of training, to plot or to set beside another's."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from forktune.core import standings
from forktune.core.errors import InvalidArgumentError
from forktune.core.ranking import as_loss
from forktune.core.records import TrialView
from forktune.core.result import result_of
from forktune.core.settings import Settings
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.results.chronicle import Chronicle, Record
from forktune.results.text import plural


class Progress(NamedTuple):
    settings: Settings
    # The trials that have ended or are paused, in the order that they stopped.
    endings: list[Record]
    # Each new best among the trials' results, and among all reports.
    results: list[Record]
    reports: list[Record]
    # What has been spent by now.
    end: Record
    # Whether a trial is scored by its best report, so that any which has stopped may win.
    by_peak: bool
    trials: int
    best: float | None

    @classmethod
    def of(cls, view: StudyView, chronicle: Chronicle, objective_index: int = 0) -> "Progress":
        endings, bests, least = [], [], math.inf
        for (spent, cost), number in sorted((at, n) for n, at in chronicle.stopped_at.items()):
            values = view.score(trial := view.trials[number])
            going_on = trial.state in (TrialState.RUNNING, TrialState.WAITING)
            if not values or trial.discarded or going_on:
                continue
            endings.append(Record(spent, number, values[objective_index], cost))
            loss = as_loss(endings[-1].value, view.directions[objective_index])
            if least > loss > -math.inf and _could_win(view, trial):
                least = loss
                bests.append(endings[-1])
        # The values of different instances do not compare.
        reports = chronicle.records[objective_index] if view.settings.ordered else []
        end = Record(chronicle.spent, 0, 0, chronicle.cost)
        leader = standings.best(view) if len(view.directions) == 1 else None
        value = (view.score(leader) or ())[0] if leader else None
        return cls(
            view.settings,
            endings,
            bests,
            list(reports),
            end,
            view.scores_by_peak,
            len(view.trials),
            value,
        )

    @property
    def results_name(self) -> str:
        return "best result" if self.by_peak else "best complete trial"

    def best_after(self, steps: int) -> float | None:
        """Return its best result by then. Until it has one, that is its best report."""
        found = [each.value for each in self.results if each.spent <= steps]
        if not found or self.by_peak:
            found += [each.value for each in self.reports if each.spent <= steps]
        return (min if self.settings.directions[0] == "minimize" else max)(found, default=None)


def _could_win(view: StudyView, trial: TrialView) -> bool:
    result = result_of(view, trial)
    has_score = standings.has_result(view, trial) or (view.scores_by_peak and not result.rejected)
    return has_score and result.counts and result.feasible and not result.unknown_constraints


def side_by_side(studies: Sequence[Progress]) -> list[dict[str, Any]]:
    """Compare at a quarter, a half and all of the training of the study that has had least."""
    unit, least = studies[0].settings.unit, min(each.end.spent for each in studies)
    marks = sorted({max(round(least / parts), 1) for parts in (4, 2, 1)})
    idle = (
        each.settings.name for each in studies if each.settings.unit != unit or not each.end.spent
    )
    faults = (f"Study {name!r} has trained no {plural(unit)}." for name in idle)
    if fault := why_incomparable(studies) or next(faults, None):
        raise InvalidArgumentError(f"{fault} Leave it out.")
    return [
        {
            "study": each.settings.name,
            "scheduler": each.settings.scheduler.name,
            "trials": each.trials,
            "steps": each.end.spent,
            "best_after": {mark: each.best_after(mark) for mark in marks},
            "best": each.best,
        }
        for each in studies
    ]


def why_incomparable(studies: Sequence[Progress]) -> str | None:
    first = studies[0].settings
    for other in (each.settings for each in studies):
        if len(other.directions) > 1:
            return f"Study {other.name!r} has several objectives, so no one trial is best."
        if other.directions != first.directions:
            return f"Of {first.name!r} and {other.name!r}, one minimizes and the other maximizes."
    return None
