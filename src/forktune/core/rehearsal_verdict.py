"""Judging the side runs of a rehearsal against the report of the trial itself."""

import math
import statistics
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

from forktune.core.events import Inventory, Outcome, SideRunEnded, StretchChosen
from forktune.core.records import Replica
from forktune.core.wording import printable, show_values

MOST_INTERVALS = 4
# Among the sources of chance, since another processor may round differently.
MACHINE = "the machine"

# A report is beyond the noise if it lies outside the side runs' by so many of their deviations,
# and by so many times the roughness of the curve. That is many, as momentum smooths a curve.
_DEVIATIONS, _ROUGHNESSES = 4.0, 12.0
_REPORTS_ON_EACH_SIDE, _FEWEST_FOR_ROUGHNESS = 6, 7
# A curve too short to have a roughness is allowed these shares of its range and of its value.
_SHARE_OF_RANGE, _SHARE_OF_VALUE = 0.75, 0.15
# A fall is so many times the range of the reports from just before the stretch on.
_RANGES_OF_A_FALL, _BEFORE_A_FALL, _FEWEST_FOR_A_FALL = 1.5, 2, 4
# As multiples of the trial's progress. Much more is no return to the start, but another score.
_LEAST_FALL, _MOST_FALL = 0.5, 10
_ROUNDING = 1e-5
# An interval may have more or fewer updates when the data comes in another order.
_DRIFT_OF_A_COUNT = 0.25
_MOST_NAMED = 4


class Verdict(NamedTuple):
    outcome: Outcome
    # Words that follow "resumed from its checkpoint, ".
    finding: str


class Unrestored(NamedTuple):
    """The names of what differed as training went on, after a resume and without one."""

    schedules: list[str]
    optimizers: list[str]
    weights: list[str]
    numbers: list[str]
    chance: list[str]

    @classmethod
    def of(cls, stretch: StretchChosen, side_run: SideRunEnded) -> "Unrestored | None":
        pair = (stretch.inventory, side_run.inventory)
        one, other = pair if stretch.checkpoint else pair[::-1]  # The unbroken one comes first.
        if one is None or other is None:
            return None
        kinds = ((getattr(one, kind), getattr(other, kind)) for kind in cls._fields)
        found = cls(*([k for k in a if k in b and a[k] != b[k]] for a, b in kinds))
        # A spare model that only holds a copy of what was restored has lost nothing.
        restored = {each for name, each in one.weights.items() if other.weights.get(name) == each}
        lost = [name for name in found.weights if one.weights[name] not in restored]
        unknown = [k for k, each in (*one.chance.items(), *other.chance.items()) if each is None]
        counts = ((k, each, other.counts.get(k, each)) for k, each in one.counts.items())
        reset = [name for name, a, b in counts if not math.isclose(a, b, rel_tol=_DRIFT_OF_A_COUNT)]
        schedules, chance = found.schedules + reset, found.chance + unknown
        return found._replace(schedules=schedules, weights=lost, chance=chance)


def sees_variables(inventory: Inventory | None) -> bool:
    return inventory is not None and MACHINE in inventory.chance


def shows_all(stretch: StretchChosen) -> bool:
    """Whether the objective's variables were seen, and no lost model could pass for a spare copy.

    An average of the weights is such a copy after its first update.
    """
    if (seen := stretch.inventory) is None or not sees_variables(seen):
        return False
    return len(set(seen.weights.values())) == len(seen.weights)


def most_side_runs(stretch: StretchChosen) -> int:
    """One that has to start from 0 trains two intervals."""
    return MOST_INTERVALS if stretch.checkpoint else MOST_INTERVALS // 2


def needs_other_seeds(stretch: StretchChosen, side_runs: Sequence[SideRunEnded]) -> bool:
    """Whether the data's order may be unsaved, so that the noise must include other orders."""
    first = next((each for each in side_runs if each.values), None)
    if first is None or stretch.checkpoint is None:
        return False
    unrestored = Unrestored.of(stretch, first)
    return unrestored is None or bool(unrestored.chance)


def judge(
    stretch: StretchChosen, side_runs: Sequence[SideRunEnded], replica: Replica
) -> Verdict | None:
    """Return the verdict, or None if it takes another side run."""
    done = [each for each in side_runs if each.values]
    fault = side_runs[-1].fault
    is_last = len(side_runs) >= most_side_runs(stretch) or fault is not None
    if done and (verdict := _judge_reports(stretch, done, replica, is_last=is_last)):
        return verdict
    if is_last:
        return Verdict("unknown", f"it could not be compared: {fault or 'its worker was lost.'}")
    return None


def is_coarse(value: float) -> bool:
    """Whether it looks like a count over a total, such as an accuracy, and so may tie by chance."""
    return any(
        abs(float(Fraction(value).limit_denominator(total)) - value) <= abs(value) * precision
        for total, precision in ((100_000, 2**-50), (500, 2**-23))
    )


def _judge_reports(
    stretch: StretchChosen, done: list[SideRunEnded], replica: Replica, *, is_last: bool
) -> Verdict | None:
    unrestored = Unrestored.of(stretch, done[0])
    reports = [each.values for each in done]
    is_exact = stretch.values in reports
    is_proof = is_exact and not all(map(is_coarse, stretch.values))
    pair = (reports[0], stretch.values) if stretch.checkpoint else (stretch.values, reports[0])
    gave = "it reported {} where the unbroken run gave {}".format(*map(show_values, pair))
    # A schedule's next turn may be a long way off, so a report that matches does not clear it.
    has_lost_state = unrestored and (unrestored.optimizers or unrestored.weights) and not is_proof
    if unrestored and (unrestored.schedules or has_lost_state):
        lacks = f"{_listed(unrestored)} did not come back as saved"
        return Verdict("unfaithful", f"{lacks}." if is_exact else f"{gave}, and {lacks}.")
    if is_exact:
        return Verdict("exact", "it gave the same next report as the unbroken run.")

    is_controlled = unrestored is not None and not unrestored.chance
    differs = False
    for index, (own, *others) in enumerate(zip(stretch.values, *reports, strict=True)):
        if len(others) < 2:
            return None
        if not all(map(math.isfinite, others)):
            differs |= is_last and not any(map(math.isfinite, others))
            continue
        gap = max(min(others) - own, own - max(others)) - _ROUNDING * abs(own)
        if is_controlled and len(set(others)) == 1 and not is_coarse(own):
            differs |= gap > 0
        elif is_last:
            spread = _DEVIATIONS * statistics.stdev(others)
            near = _unbroken_reports(stretch, replica, index, _REPORTS_ON_EACH_SIDE)
            differs |= gap > max(spread, _allowance(near))
            differs |= _fell_back(stretch, replica, index, others)
    if differs:
        return Verdict("unfaithful", f"{gave}. {_suspects(unrestored)}")
    if not is_last:
        return None
    within = f"{gave}, which is within the objective's own noise."
    drawn = stretch.inventory.chance if stretch.inventory else {}
    if unrestored and (names := [k for k in unrestored.chance if drawn.get(k) and k != MACHINE]):
        return Verdict("reordered", f"{within} It drew other random numbers: {_quoted(names)}.")
    return Verdict("noisy", within)


def _unbroken_reports(
    stretch: StretchChosen, replica: Replica, index: int, before: int
) -> list[float]:
    """Return the trial's reports near the stretch, but none across a resume of its own.

    If that resume lost something, the jump would pass for noise.
    """
    resumes = [each.start_step for each in replica.attempts] if stretch.checkpoint else []
    since = max((step for step in resumes if step < stretch.until), default=-math.inf)
    until = min((step for step in resumes if step >= stretch.until), default=math.inf)
    steps, values = replica.curve.steps, replica.curve.values
    at = bisect_left(steps, stretch.until)
    first = max(at - before, bisect_right(steps, since))
    last = min(at + _REPORTS_ON_EACH_SIDE + 1, bisect_right(steps, until))
    return [each[index] for each in values[first:last] if math.isfinite(each[index])] or [0.0]


def _fell_back(stretch: StretchChosen, replica: Replica, index: int, others: list[float]) -> bool:
    """Whether the side runs are back near the trial's first report, as if its weights were lost.

    Each seed then starts from other weights, so the spread of the side runs hides the fault.
    """
    near = _unbroken_reports(stretch, replica, index, _BEFORE_A_FALL)
    own = stretch.values[index]
    progress = replica.curve.values[0][index] - own
    falls = [math.copysign(1, progress) * (each - own) for each in others]
    if len(near) < _FEWEST_FOR_A_FALL or min(falls) <= _RANGES_OF_A_FALL * (max(near) - min(near)):
        return False
    return _LEAST_FALL * abs(progress) < statistics.median(falls) < _MOST_FALL * abs(progress)


def _allowance(points: list[float]) -> float:
    """Return how far another order of the data might move a report, going by those near it.

    Side runs cannot show that if the objective's seed is a constant.
    """
    if len(points) < _FEWEST_FOR_ROUGHNESS:
        span = max(points) - min(points)
        return max(_SHARE_OF_VALUE * max(map(abs, points)), _SHARE_OF_RANGE * span)
    for _ in range(3):  # Third differences keep little of the trend, and 20 times the variance.
        points = [later - earlier for earlier, later in pairwise(points)]
    return _ROUGHNESSES * math.hypot(*points) / math.sqrt(20 * len(points))


def _suspects(unrestored: Unrestored | None) -> str:
    if unrestored and (names := _listed(unrestored)):
        return f"It seems that {names} did not come back as saved."
    return (
        "Something that training changes seems unsaved, such as a schedule's position, the "
        "optimizer's moments or an average of the weights."
    )


def _listed(unrestored: Unrestored) -> str:
    names = [*unrestored.weights, *unrestored.optimizers, *unrestored.schedules]
    return _quoted(names or unrestored.numbers)


def _quoted(names: list[str]) -> str:
    return printable(", ".join(f"`{name}`" for name in names[:_MOST_NAMED]))
