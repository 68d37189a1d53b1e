"""A lineage as the stretches that a replay trains: each with one set of values and one horizon."""

from collections.abc import Sequence
from itertools import dropwhile, groupby
from operator import itemgetter
from typing import NamedTuple

from forktune.core.checks import Scalar
from forktune.core.decisions import RestartMode
from forktune.core.records import Replica, TrialView


class Segment(NamedTuple):
    """In the replay, trial i trains segment i."""

    start_step: int
    params: dict[str, Scalar]
    restart: RestartMode | None
    horizon: int | None


def segments_of(line: Sequence[TrialView], scored_steps: Sequence[int]) -> list[Segment]:
    """Return what the line trained, up to the step at which each replicate was scored."""
    fork_steps = ([replica.start_step for replica in heir.replicas] for heir in line[1:])
    segments = []
    for trial, ends in zip(line, [*fork_steps, scored_steps], strict=True):
        last = (trial.earlier_covering(min(ends)) or trial).horizon
        one, *others = (_horizons(*each, last) for each in zip(trial.replicas, ends, strict=True))
        # Replicates fork together, so they cannot change their horizon at different steps.
        is_shared = one and all(other == one for other in others)
        (_, first), *later = one if is_shared else [(0, last)]
        restart = trial.origin.restart if trial.origin else None
        segments.append(Segment(trial.start_step, dict(trial.params), restart, first))
        segments += [Segment(step, dict(trial.params), None, horizon) for step, horizon in later]
    return segments


def _horizons(replica: Replica, end: int, last: int | None) -> list[tuple[int, int | None]]:
    """Return each horizon that its weights at `end` were trained under, with its first step.

    A rate's schedule, and the steps that are reported, may follow from the horizon.
    """
    found = []
    # Attempts after the last under that horizon gave no result.
    for attempt in dropwhile(lambda each: each.horizon != last, reversed(replica.attempts)):
        if attempt.instances is None and attempt.start_step < end <= attempt.position:
            found.append((end := attempt.start_step, attempt.horizon))
    return [next(same) for _, same in groupby(reversed(found), key=itemgetter(1))]
