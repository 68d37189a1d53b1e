"""A snapshot of a run's progress, as plain values that outlive the view's lock."""

from dataclasses import dataclass
from typing import Self

from msgspec.structs import replace

from forktune.core import standings
from forktune.core.records import Attempt
from forktune.core.view import StudyView
from forktune.core.wording import printable, show_values
from forktune.results.run_progress import shares_done
from forktune.results.text import counts_text, params_text
from forktune.running.run import Run


@dataclass(frozen=True)
class Status:
    name: str
    begun: bool
    fraction: float
    best: str
    counts: str
    # For each running attempt: its number, origin, step, last value and parameters.
    running: list[tuple[str, ...]]

    @classmethod
    def of(cls, run: Run, view: StudyView) -> Self:
        rows = [_row(view, view.open_attempts[running]) for running in sorted(view.open_attempts)]
        name, begun = printable(view.name), view.steps_spent > 0
        counts = "; ".join(filter(None, [counts_text(view), run.note_on_workers]))
        return cls(name, begun, _fraction(run, view), best_text(view), counts, rows)

    @classmethod
    def glance(cls, run: Run) -> Self | None:
        """Return the status, or None if the view is locked: a display must never wait on it."""
        with run.driver.glancing() as view:
            return None if view is None else cls.of(run, view)


def best_text(view: StudyView) -> str:
    if len(view.directions) > 1:
        return f"{len(view.leaders)} on the Pareto front"
    if (best := standings.best(view)) is None:
        return "no feasible result yet" if view.has_constraints else "no result yet"
    return f"best {show_values(view.score(best) or ())} (trial {best.number})"


def _row(view: StudyView, attempt: Attempt) -> tuple[str, ...]:
    number, replicate, _ = attempt.id
    trial = view.trials[number]
    if view.is_side_run(attempt.id):
        return "rehearsal", f"from {number} at {attempt.start_step}", "", "", ""
    end = view.horizon_of(trial)
    return (
        f"trial {number}" + (f", replicate {replicate}" if trial.is_fan else ""),
        "" if trial.parent is None else f"from {trial.parent} at {trial.start_step}",
        f"{printable(view.unit)} {attempt.position}" + (f"/{end}" if end else ""),
        show_values(view.reported_score(trial.replicas[replicate]) or ()),
        params_text(trial.size | trial.params),
    )


def _fraction(run: Run, view: StudyView) -> float:
    """Return how much of the run is done, by the limit that it is closest to."""
    scheduler = run.driver.plugins.scheduler(view.settings.scheduler)
    limits = replace(run.limits, timeout=run.timeout)
    return max(shares_done(view, limits, run.seconds, scheduler).values(), default=0.0)
