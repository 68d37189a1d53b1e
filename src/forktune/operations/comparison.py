"""Setting studies side by side: the best that each had found after the same training."""

from collections.abc import Sequence
from typing import NamedTuple

from forktune.core import standings
from forktune.core.errors import InvalidArgumentError
from forktune.core.events import Event, Reported, Started
from forktune.core.fold import apply
from forktune.core.view import StudyView
from forktune.driver.driver import Driver

_SHARES = (0.25, 0.5, 1.0)


class Row(NamedTuple):
    study: str
    scheduler: str
    trials: int
    steps: int
    # By the steps spent. None where it had no result yet.
    best_after: dict[int, float | None]
    best: float | None


def compare(drivers: Sequence[Driver]) -> list[Row]:
    """Compare at a quarter, a half and all of the training of the study that has had least."""
    first, spent = drivers[0].settings, []
    for driver in drivers:
        with driver.reading() as view:
            _require_comparable(view, first.name, first.directions, first.unit)
            spent.append(view.steps_spent)
    marks = sorted({max(round(min(spent) * share), 1) for share in _SHARES})
    return [_row(driver, marks) for driver in drivers]


def _require_comparable(
    view: StudyView, other: str, directions: tuple[str, ...], unit: str
) -> None:
    if len(view.directions) > 1:
        raise InvalidArgumentError(
            f"Study {view.name!r} has several objectives, so no one trial is best. Leave it out."
        )
    if (view.directions, view.unit) != (directions, unit):
        raise InvalidArgumentError(
            f"Study {other!r} has direction={directions[0]!r} and unit={unit!r}, but {view.name!r} "
            f"has {view.directions[0]!r} and {view.unit!r}, so they do not compare."
        )
    if not view.steps_spent:
        raise InvalidArgumentError(f"Study {view.name!r} has not trained yet. Leave it out.")


def _row(driver: Driver, marks: list[int]) -> Row:
    with driver.reading() as view:
        past, found = StudyView(), dict[int, float | None]()

        def best_in(then: StudyView) -> float | None:
            # What was later discarded or failed never was a result.
            now = (view.trials[trial.number] for trial in standings.ordered(then))
            best = next((trial for trial in now if trial.counts and trial.feasible), None)
            return (then.score(then.trials[best.number]) or ())[0] if best else None

        for event in driver.events(0, view.position):
            for mark in marks:
                if mark not in found and past.steps_spent + _charge(past, event) > mark:
                    found[mark] = best_in(past)
            if len(found) == len(marks):
                break
            apply(past, event)
        after = {mark: found.get(mark, best_in(view)) for mark in marks}
        scheduler = view.settings.scheduler.name
        return Row(view.name, scheduler, len(view.trials), view.steps_spent, after, best_in(view))


def _charge(view: StudyView, event: Event) -> int:
    if isinstance(event, Reported):
        attempts = view.trials[event.trial].replicas[event.replicate].attempts
        return attempts[-1].charge_for(event.step)
    return isinstance(event, Started)
