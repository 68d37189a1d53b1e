"""Fitting a trial's schedule to another horizon or size, for `replay` and `validate`."""

from collections.abc import Sequence
from typing import NamedTuple

from forktune.core import checks, standings
from forktune.core.errors import InvalidArgumentError
from forktune.core.records import TrialView
from forktune.core.sizes import HORIZON, Size, checked_size
from forktune.core.view import StudyView
from forktune.study.segments import Segment


class Stretch(NamedTuple):
    """What a replay trains at. If that differs from the trial, `scale` multiplies its steps."""

    horizon: int | None
    size: Size | None
    scale: float | None = None

    def of(self, segments: Sequence[Segment]) -> list[Segment]:
        """Return the segments at their new steps. One that is left with no steps is dropped."""
        if self.scale is None:
            return list(segments)
        moved = {round(each.start_step * self.scale): each for each in segments}
        return [
            each._replace(start_step=step, horizon=self.horizon)
            for step, each in moved.items()
            if self.horizon is None or step < self.horizon
        ]


def stretch_for(view: StudyView, trial: TrialView, horizon: object, size: object) -> Stretch:
    """`horizon` and `size` are the user's. Keys that `size` leaves out stay as the trial's."""
    own = (trial.earlier_covering(view.scored(trial).step) or trial).horizon
    given = {} if size is None else checked_size("size", size)
    for key in given.keys() - trial.size.keys() if trial.size else ():
        raise InvalidArgumentError(checks.unknown("key of the size", key, trial.size))
    wanted = checks.optional_whole("horizon", horizon, minimum=1) or given.get(HORIZON) or own
    if given.get(HORIZON, wanted) != wanted:
        raise InvalidArgumentError(
            f"horizon={wanted} differs from the size's, {given[HORIZON]}. Give only one."
        )
    new_size = trial.size | given
    if HORIZON in new_size and wanted:
        new_size[HORIZON] = wanted
    if (wanted, new_size) == (own, trial.size):
        return Stretch(own, new_size or None)
    length = own or standings.reached(view, trial)
    return Stretch(
        wanted and int(wanted), new_size or None, wanted / length if wanted and length else 1
    )
