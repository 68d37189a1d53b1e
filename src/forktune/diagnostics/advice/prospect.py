"""What more of the same search would gain. The closing summary, advice and `patience` all read it.

Doubling a search moves its best result on by about one gap between neighbours among its best few.
How long ago the best was found says little: in a random search it is as likely early as late.
"""

import math
from dataclasses import dataclass
from statistics import median, stdev

from forktune.core import standings
from forktune.core.lookup import lineage
from forktune.core.ranking import as_loss
from forktune.core.records import TrialView
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.numerics.noise import late_noise
from forktune.samplers.grid import GridSampler

# The leaders are the better half of the trials, within these numbers. If the fewest are level, they
# show a ceiling, however far behind the next are.
_FEWEST, _MOST = 5, 10
# The full runs that the leaders must add up to. With less they are all early reports.
_LEAST_TRAINED = 2
# Where scores show no noise, a gain counts if it is this share of the first results' spread.
_TRIFLE = 0.002
_FIRST_RESULTS = 15
_REPORTS_FOR_NOISE = 8


@dataclass(frozen=True, slots=True)
class Prospect:
    """Gains on the best value, from twice the training. They are positive in either direction."""

    expected: float
    # The whole gap among the leaders, which most gains stay within.
    most: float
    # The least gain that counts.
    noise: float

    def expected_from(self, share: float) -> float:
        """Return the gain from training that share more: each doubling gains about the same."""
        return self.expected * math.log2(1 + share)


def prospect(view: StudyView) -> Prospect | None:
    """Return None if there is too little to go on, or no one value that more would improve."""
    is_open = view.settings.sampler.name != GridSampler.stored_name and not view.settings.any_size
    if not (is_open and len(view.directions) == 1 and view.leaders):
        return None
    leaders = _leaders(view)
    trained = [_share_trained(view, trial) for trial in leaders]
    if len(leaders) < _FEWEST or sum(trained) < _LEAST_TRAINED:
        return None
    losses, noise = [loss_of(view, trial) for trial in leaders], _least_gain(view, leaders[0])
    # One that stopped early would have made up part of its gap.
    gaps = sorted(abs(x - losses[0]) * s**0.5 for x, s in zip(losses, trained, strict=True))
    gaps = gaps[:_FEWEST] if gaps[_FEWEST - 1] <= noise else gaps
    room, spread, share = _room(view, losses), gaps[-1], 1 / (len(gaps) - 1)
    if not math.isfinite(spread):
        return None
    if room == math.inf:
        return Prospect(share * spread, spread, noise)
    # Towards a limit, equal steps are equal factors of the way that is left.
    expected = room and room * (1 - (room / (room + spread)) ** share)
    return Prospect(expected, min(spread, room), noise)


def last_gain(view: StudyView) -> TrialView:
    """Return the first trial that was about as good as the best, or the front's newest."""
    leaders = [view.trials[number] for number in view.leaders]
    if len(view.directions) > 1:
        return max(leaders, key=lambda trial: trial.spent_at_ending)
    best, worst_violation = leaders[0], standings.violation(view, leaders[0])
    about_best = loss_of(view, best) + _least_gain(view, best)
    level = (
        trial
        for trial in view.trials
        if standings.has_result(view, trial) and loss_of(view, trial) <= about_best
        if standings.violation(view, trial) <= worst_violation
    )
    return min([best, *level], key=lambda trial: trial.spent_at_ending)


def _least_gain(view: StudyView, best: TrialView) -> float:
    """Return the least gain on the best trial that is neither noise nor a trifle."""
    first: list[float] = []
    for trial in view.trials:
        if trial.state is TrialState.COMPLETE and math.isfinite(loss := loss_of(view, trial)):
            first += [loss] * trial.counts
        if len(first) == _FIRST_RESULTS:
            break
    return max(score_noise(view, best), _TRIFLE * (median(first) - min(first)) if first else 0.0)


def loss_of(view: StudyView, trial: TrialView) -> float:
    return as_loss((view.score(trial) or (math.nan,))[0], view.directions[0])


def _leaders(view: StudyView) -> list[TrialView]:
    """Return the best trials, and of a trial and its forks only one: they are a single draw."""
    by_root: dict[int, TrialView] = {}
    ranked = standings.ordered(view)
    worst_violation = standings.violation(view, ranked[0])
    for trial in ranked:
        is_usable = math.isfinite(loss_of(view, trial)) and not trial.rejected
        if is_usable and standings.violation(view, trial) <= worst_violation:
            by_root.setdefault(lineage(view, trial)[0].number, trial)
        if len(by_root) == 2 * _MOST:
            break
    return list(by_root.values())[: len(by_root) // 2]


def _share_trained(view: StudyView, trial: TrialView) -> float:
    if trial.state is TrialState.COMPLETE:
        return 1.0
    full = view.horizon or standings.reached(view, view.trials[view.leaders[0]])
    return min(standings.reached(view, trial) / max(full, 1), 1.0)


def _room(view: StudyView, losses: list[float]) -> float:
    """Return the gain to a loss of 0 or an accuracy of 1, if the scores look like one of those."""
    if view.directions[0] == "minimize":
        return min(losses) if min(losses) >= 0 else math.inf
    return 1 + min(losses) if -1 <= min(losses) <= max(losses) <= 0 else math.inf


def score_noise(view: StudyView, trial: TrialView) -> float:
    """Return how much its score varies by chance: between its seeds, or else its late reports."""
    own = [values[0] for values in view.scored(trial).own_values if values]
    if len(own) > 1 and all(map(math.isfinite, own)):
        return stdev(own) / math.sqrt(len(own))
    curve: list[float] = []
    until = math.inf
    for each in reversed(lineage(view, trial)) if view.settings.ordered else ():
        points = zip(each.curve.steps, each.curve.values, strict=True)
        curve[:0] = [values[0] for step, values in points if step <= until]
        if len(curve) >= _REPORTS_FOR_NOISE:  # A parent's values may have made its curve rougher.
            break
        until = each.start_step
    return late_noise(curve)
