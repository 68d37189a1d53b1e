"""How little a study's early ranks can be trusted, as `Auto` finds out from the study itself."""

import math
from collections import defaultdict
from functools import partial

from forktune.core.ranking import Ranking, Standing, as_loss
from forktune.core.records import TrialView
from forktune.core.view import StudyView
from forktune.numerics.outlook import outlooks, rungs_below

_LEADERS = 3
_AT_FIRST, _PER_TURNED_SHARE, _PER_SHARE_AHEAD = 0.15, 0.5, 2.15
# The doubt moves in steps of a quarter, so that one trial seldom changes the rules.
_GRADES = 4
_FEWEST_TO_COMPARE = 3


class EarlyDoubt:
    """An index of two signs that what starts best does not end best.

    One is that today's leaders stood far back on the lower rungs. The other is that curves which
    were promoted have since turned for the worse.
    """

    def __init__(self) -> None:
        self._rungs: dict[int, Ranking] = defaultdict(partial(Ranking, "minimize"))
        self._best = Ranking("minimize")
        self._turned: set[int] = set()
        self._far: set[int] = set()
        self._unjudged: set[int] = set()
        self._horizon = 1

    @staticmethod
    def of(study: StudyView) -> "EarlyDoubt":
        return study.index((EarlyDoubt, study.horizon), EarlyDoubt)

    def update(self, study: StudyView, trial: TrialView) -> None:
        number, self._horizon = trial.number, study.horizon or 1
        if self._rungs[self._first_level].place_of(number) is not None:
            for ranking in (self._best, *self._rungs.values()):
                ranking.discard(number)
            self._turned.discard(number)
            self._far.discard(number)
            self._unjudged.discard(number)
        is_evidence = trial.counts and trial.parent is None and len(study.directions) == 1
        if not is_evidence or not (seen := outlooks(study, trial)):
            return
        for level, outlook in seen.items():
            self._rungs[level].put(number, outlook.step, outlook.scores[0])
        if trial.protected or trial.source != "sampled":
            self._unjudged.add(number)
        last = seen[max(seen)]
        if math.isfinite(last.best):
            self._best.put(number, last.step, last.best)
        # One that never improved is only noise about a plateau.
        if last.turned and last.best < as_loss(trial.curve.values[0][0], study.directions[0]):
            self._turned.add(number)
        if number in self._turned or 2 * last.step >= self._horizon:
            self._far.add(number)

    def leaders(self) -> list[Standing]:
        """Return the trials with the best values at any rung, the best first."""
        return [self._best[place] for place in range(min(_LEADERS, len(self._best)))]

    def level(self, study: StudyView) -> float:
        """Return the doubt, from 0 to 1."""
        if len(study.directions) > 1:
            return 0.0
        shares = self._shares_ahead(self._first_level)
        doubt = (
            _AT_FIRST
            + _PER_TURNED_SHARE * len(self._turned) / (len(self._far) + 1)
            + _PER_SHARE_AHEAD * sum(shares) / (len(shares) + 1)
        )
        return math.floor(min(doubt, 1) * _GRADES + 0.5) / _GRADES

    def lag(self, level: int) -> float:
        """Return the share of a rung that was ahead of today's leaders, or 0 if that is unknown."""
        shares = self._shares_ahead(level, past=level)
        return sum(shares) / (len(shares) + 0.5)  # One or two leaders are weak evidence.

    def share_ahead_of(self, trial: int) -> float | None:
        """Return the share of its rivals that lead a trial, on the highest rung that has a few."""
        rung = self._rungs.get(self._highest_shared(trial, _FEWEST_TO_COMPARE))
        return None if rung is None else rung.ahead_of(trial) / (len(rung) - 1)

    @property
    def _first_level(self) -> int:
        return (rungs_below(self._horizon) or (self._horizon,))[0]

    def _shares_ahead(self, level: int, past: int = 0) -> list[float]:
        """Return the share of the rung that was ahead of each leader that has trained far."""
        rung, far = self._rungs[level], max(self._horizon / 4, past + 1)
        leaders = (leader.trial for leader in self.leaders() if leader.step >= far)
        return [rung.ahead_of(trial) / len(rung) for trial in leaders if self._has_won(trial)]

    def _has_won(self, trial: int) -> bool:
        """A trial that passed no cuts, such as the baseline, may lead just by having gone first."""
        if trial not in self._unjudged:
            return True
        if 4 * (level := self._highest_shared(trial, 2)) < self._horizon:
            return False
        return 3 * self._rungs[level].ahead_of(trial) < len(self._rungs[level])

    def _highest_shared(self, trial: int, fewest: int) -> int:
        """Return the highest of a trial's rungs on which so many trials stand, or 0."""
        full = (item for item in self._rungs.items() if len(item[1]) >= fewest)
        return max((level for level, rung in full if rung.place_of(trial) is not None), default=0)
