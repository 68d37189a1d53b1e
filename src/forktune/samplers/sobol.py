"""Quasi-random search."""

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from forktune.core.checks import Scalar
from forktune.core.records import TrialView
from forktune.core.sampler import Sampler
from forktune.core.space import Space
from forktune.core.view import StudyView
from forktune.samplers.random_search import RandomSampler
from forktune.samplers.tried_points import caution_if_used_up, untried

if TYPE_CHECKING:
    from forktune.numerics.arrays import Array

_BITS = 30
_POINTS_PER_BLOCK = 128


class _Tickets:
    """An index of the trials that hold a point of the sequence."""

    def __init__(self) -> None:
        self.holders: set[int] = set()

    def update(self, study: StudyView, trial: TrialView) -> None:
        if trial.ticket is not None:
            self.holders.add(trial.number)


@dataclass(frozen=True)
class SobolSampler(Sampler):
    """Covers the space more evenly than random draws do, most of all with 2^k trials.

    A trial's first parameter takes the sequence's first dimension, and so on, so each branch of a
    conditional space is covered evenly too. The seed shifts the sequence's binary digits.

    Joe and Kuo, "Constructing Sobol Sequences with Better Two-Dimensional Projections", 2008.

    >>> import forktune as ft
    >>> study = ft.Study("even", storage=":memory:", sampler=ft.SobolSampler())
    >>> sorted(study.ask().suggest_int("n", 1, 8) for _ in range(8))
    [1, 2, 3, 4, 5, 6, 7, 8]
    """

    stored_name = "SobolSampler"
    uses_learn_from = False
    revision = 2

    def reserve(self, study: StudyView) -> int:
        # Not the trial's number, as forks and enqueued trials would leave holes in the sequence.
        return len(study.index(_Tickets, _Tickets).holders)

    def cautions_after(self, study: StudyView, trial: TrialView) -> list[str]:
        return caution_if_used_up(study, trial)

    def sample(self, study: StudyView, trial: TrialView, name: str, space: Space) -> Scalar:
        if trial.ticket is None or trial.ticket >> _BITS:
            return RandomSampler().sample(study, trial, name, space)
        dimension = len(trial.params)
        block, row = divmod(trial.ticket, _POINTS_PER_BLOCK)
        digits = int(_block(2 ** dimension.bit_length(), block)[row, dimension] * 2**_BITS)
        shift = study.rng(0, "sobol", dimension).getrandbits(_BITS)
        value = space.from_unit(((digits ^ shift) + 0.5) / 2**_BITS)
        return untried(study, trial, name, space, value)


@lru_cache(maxsize=32)
def _block(dimensions: int, block: int) -> "Array":
    from scipy.stats.qmc import Sobol

    sequence = Sobol(dimensions, scramble=False, bits=_BITS)
    if block:
        sequence.fast_forward(block * _POINTS_PER_BLOCK)
    points: Array = sequence.random(_POINTS_PER_BLOCK)
    return points
