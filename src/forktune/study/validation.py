"""`Study.validate`: a trial's schedule on fresh seeds, with an interval for its mean."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from typing import Any

from forktune.core import checks
from forktune.core.errors import InvalidArgumentError
from forktune.core.lookup import objective_in, trial_or_best
from forktune.core.seeds import replicate_seed
from forktune.core.view import StudyView
from forktune.core.wording import show
from forktune.diagnostics.warning import warn
from forktune.driver.driver import Driver
from forktune.running.objective import Objective
from forktune.study.replay import Replay, open_replay, train_again, tuning_seeds


@dataclass(frozen=True, kw_only=True)
class Validation:
    """A schedule's score on fresh seeds, with Student's interval for the mean, beside `tuned`.

    `low` and `high` are NaN if every seed scored the same, or one scored an infinity.
    """

    mean: float
    low: float
    high: float
    confidence: float
    tuned: float
    values: tuple[float, ...]
    seeds: tuple[int, ...]
    replay: Replay = field(repr=False)

    def __str__(self) -> str:
        if math.isnan(self.low):
            return (
                f"{show(self.mean)} on {len(self.seeds)} fresh seeds, with no interval; "
                f"{show(self.tuned)} in tuning"
            )
        return (
            f"{show(self.mean)} on {len(self.seeds)} fresh seeds ({self.confidence * 100:g}% "
            f"interval {show(self.low)} to {show(self.high)}); {show(self.tuned)} in tuning"
        )


def validate(
    driver: Driver,
    objective: Objective,
    number: int | None,
    seeds: int | Iterable[int],
    confidence: float,
    objective_index: int,
    horizon: object = None,
    size: object = None,
    **options: Any,
) -> Validation:
    if not 0 < (confidence := checks.finite("confidence", confidence)) < 1:
        raise checks.refuse("confidence", "between 0 and 1", confidence)
    with driver.reading() as view:
        index, trial = objective_in(view, objective_index), trial_or_best(view, number)
        scratch = open_replay(view, trial, _fresh_seeds(view, seeds), horizon, size)
        tuned = view.score(trial)
    found = _summarise(train_again(scratch, objective, **options), tuned or (), index, confidence)
    if len({*found.values}) == 1:
        message = (
            f"All {len(found.seeds)} seeds scored the same, which says nothing of luck, so there "
            "is no interval. Seed the training from trial.seed."
        )
        warn("seeds-identical", message)
    return found


def _fresh_seeds(view: StudyView, wanted: int | Iterable[int]) -> tuple[int, ...]:
    used = tuning_seeds(view)
    if isinstance(wanted, Iterable):
        seeds = tuple(checks.whole("Each seed", seed) for seed in wanted)
        if len(seeds) < 2 or len({*seeds} - {*used}) < len(seeds):
            raise InvalidArgumentError(
                f"seeds must be two or more, all different, and none of tuning's: {list(used)}."
            )
        return seeds
    drawn = (replicate_seed(view.settings.seed, index) for index in count())
    unused = (seed for seed in drawn if seed not in used)
    size = checks.whole("seeds", wanted, minimum=2, maximum=checks.MAX_REPLICATES)
    return tuple(islice(unused, size))


def _summarise(replay: Replay, tuned: Sequence[float], index: int, confidence: float) -> Validation:
    from scipy.special import stdtrit

    values = tuple(each if len(tuned) == 1 else each[index] for each in replay.replicate_values)
    mean = sum(values) / len(values)
    varies = len({*values}) > 1 and all(map(math.isfinite, values))
    spread = statistics.stdev(values) if varies else math.nan
    margin = float(stdtrit(len(values) - 1, (1 + confidence) / 2)) * spread / math.sqrt(len(values))
    return Validation(
        mean=mean,
        low=mean - margin,
        high=mean + margin,
        confidence=confidence,
        tuned=tuned[index],
        values=values,
        seeds=replay.seeds,
        replay=replay,
    )
