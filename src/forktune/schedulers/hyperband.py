"""Asynchronous Hyperband."""

import zlib
from bisect import bisect_right
from dataclasses import dataclass
from functools import cache
from itertools import accumulate

from forktune.core import checks
from forktune.core.errors import InvalidArgumentError
from forktune.core.settings import Settings
from forktune.core.view import StudyView
from forktune.schedulers.asha import AshaPruner
from forktune.schedulers.ladder import DEFAULT_REDUCTION_FACTOR, RungLadder, checked_factor


@dataclass(frozen=True)
class HyperbandPruner(AshaPruner):
    """ASHA in several brackets, which hedges against pruning too early. It needs a horizon.

    There is one bracket for each rung up to the horizon, and bracket b begins at rung b. A trial
    is compared only within its bracket, which `bracket_of` picks from its number. Ties, NaN and
    small rungs are as in `AshaPruner`.

    Li et al., "Hyperband: A Novel Bandit-Based Approach to Hyperparameter Optimization", 2018.

    >>> import forktune as ft
    >>> study = ft.Study("hb", storage=":memory:", horizon=9, scheduler=ft.HyperbandPruner())
    >>> stopped = [study.ask().report(loss, 1).stops for loss in range(12)]
    >>> {bracket_of("hb", number, 3) for number, stops in enumerate(stopped) if stops}
    {0}
    """

    def check(self, settings: Settings) -> None:
        super().check(settings)
        if settings.horizon is None or settings.horizon < self.min_resource:
            raise InvalidArgumentError(
                f"HyperbandPruner needs a horizon of at least min_resource={self.min_resource}, "
                f"to count its brackets, but the study's is {settings.horizon}. Pass horizon=."
            )

    def _ladder_of(self, study: StudyView, trial: int) -> RungLadder:
        ladders = _ladders(self.min_resource, self.reduction_factor, study.horizon)
        return ladders[bracket_of(study.name, trial, len(ladders), self.reduction_factor)]

    def _where(self, study: StudyView, trial: int, step: int, level: int) -> str:
        first = self._ladder_of(study, trial).min_resource
        return f"in the bracket that begins at {first}, {super()._where(study, trial, step, level)}"


def crc32_ieee(data: bytes) -> int:
    """The CRC-32 of IEEE 802.3, with the reflected polynomial 0xEDB88320."""
    return zlib.crc32(data)


def bracket_of(
    study_name: str,
    trial_number: int,
    brackets: int,
    reduction_factor: int = DEFAULT_REDUCTION_FACTOR,
) -> int:
    """A trial's bracket, from 0, which prunes earliest. It is the same in every process.

    Of N brackets, the one with s halvings has the weight ceil(N·η^s/(s+1)).
    """
    bounds = _weight_bounds(brackets, reduction_factor)
    return bisect_right(bounds, crc32_ieee(f"{study_name}_{trial_number}".encode()) % bounds[-1])


@cache
def _weight_bounds(brackets: int, factor: int) -> list[int]:
    brackets = checks.whole("brackets", brackets, minimum=1)
    factor = checked_factor("reduction_factor", factor)
    halvings = reversed(range(brackets))
    return list(accumulate(-(-brackets * factor**count // (count + 1)) for count in halvings))


@cache
def _ladders(first: int, factor: int, horizon: int) -> list[RungLadder]:
    return [RungLadder(level, factor) for level in RungLadder(first, factor, horizon)]
