"""Finding a trial by its number or as the best, and where it came from."""

import math
from dataclasses import replace
from typing import Any

from forktune.core import checks, standings
from forktune.core.compound import as_given
from forktune.core.cooldown import BRANCH
from forktune.core.errors import InvalidArgumentError, NoResultError
from forktune.core.records import Replica, TrialView, violation_of
from forktune.core.view import StudyView
from forktune.core.wording import show_constraints


def lineage(view: StudyView, trial: TrialView) -> list[TrialView]:
    line = [trial]
    while (parent := line[-1].parent) is not None:
        line.append(view.trials[parent])
    return line[::-1]


def training_line(view: StudyView, trial: TrialView) -> list[TrialView]:
    """The part of the lineage that trained this trial's weights. A start at 0 begins it anew.

    Each donor is given with the start that it had when it was forked.
    """
    line = [trial]
    while (heir := line[-1]).start_step and heir.parent is not None:
        line.append(_as_begun(view.trials[heir.parent], heir.donor_starts))
    return line[::-1]


def _as_begun(donor: TrialView, starts: tuple[int, ...]) -> TrialView:
    if donor.start_step or not (donor.origin and any(starts)):
        return donor
    own = zip(donor.replicas, starts, strict=True)
    replicas = [replace(replica, start_step=start) for replica, start in own]
    return replace(donor, start_step=donor.origin.parent_step, replicas=replicas)


def schedule(view: StudyView, trial: TrialView) -> list[tuple[int, dict[str, Any]]]:
    """Return each step at which the parameters changed on the way to its score, with them all."""
    changes: dict[int, dict[str, Any]] = {}
    line = training_line(view, trial)
    for each, heir in zip(line, [*line[1:], None], strict=True):
        # A child's origin is where it took over; what its parent met later is not in its weights.
        end = heir.start_step if heir else math.inf
        late = each.late_params
        # A branch from a cooldown's trunk changes nothing.
        is_branch = changes and each.origin and each.origin.call == BRANCH
        starts = () if is_branch else (each.start_step,)
        for step in sorted({*starts, *(step for step in late.values() if step < end)}):
            changes[step] = {
                k: as_given(v) for k, v in each.params.items() if late.get(k, 0) <= step
            }
    scored = view.scored_step(trial)
    return [each for each in changes.items() if scored is None or each[0] < max(scored, 1)]


def numbered(view: StudyView, number: object) -> TrialView:
    index = checks.whole("A trial's number", number, minimum=0)
    if index >= len(view.trials):
        raise InvalidArgumentError(
            f"There is no trial {index}: the study has {len(view.trials)}, counted from 0."
        )
    return view.trials[index]


def replica_of(trial: TrialView, replicate: object) -> Replica:
    index = checks.whole("replicate", replicate, minimum=0)
    if index >= len(trial.replicas):
        raise checks.refuse("replicate", f"below {len(trial.replicas)}", replicate)
    return trial.replicas[index]


def trial_or_best(view: StudyView, number: int | None) -> TrialView:
    if number is not None:
        return numbered(view, number)
    if len(view.directions) > 1:
        raise NoResultError(
            "With several objectives no one trial is best. Pick one from study.pareto_front, "
            "which `forktune best` prints."
        )
    if (found := standings.best(view)) is None:
        known = (
            (trial, standings.result_constraints(view, trial)) for trial in standings.top(view)
        )
        if broken := next((each for each in known if violation_of(each[1])), None):
            raise NoResultError(
                f"No trial of study {view.name!r} is feasible. The nearest is trial "
                f"{broken[0].number}, with {show_constraints(broken[1])}; a constraint "
                "must be at or below 0."
            )
        if any(trial.rejected and trial.counts for trial in view.trials):
            raise NoResultError(
                f"Study {view.name!r} has no result yet: a trial that its objective pruned is "
                "rejected. To stop early and keep the score, leave the loop instead."
            )
        raise NoResultError(f"Study {view.name!r} has no result yet: no trial has a value.")
    return found


def objective_in(view: StudyView, objective_index: object) -> int:
    index = checks.whole("objective_index", objective_index, minimum=0)
    if index >= len(view.directions):
        raise checks.refuse("objective_index", f"below {len(view.directions)}", index)
    return index
