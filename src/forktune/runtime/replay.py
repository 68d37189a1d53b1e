"""Training a lineage's schedule again, in a study of its own that is never stored."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from typing import Any

from forktune.core import checks, results
from forktune.core.errors import InvalidArgumentError, NoResultError, RunFailedError
from forktune.core.records import TrialView
from forktune.core.requests import Enqueue
from forktune.core.seeds import replicate_seed
from forktune.core.settings import Rerun
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import show
from forktune.runtime import opening
from forktune.runtime.driver import Driver
from forktune.runtime.retracing import ScriptedForks, ScriptedParams, Segment
from forktune.storage import MEMORY


@dataclass(frozen=True, kw_only=True)
class Replay:
    """The result of training a schedule from step 0. In a fan, `value` is the aggregate."""

    value: float | None
    values: tuple[float, ...]
    seeds: tuple[int, ...]
    replicate_values: tuple[Any, ...]
    # The whole curve, across the changes of parameters.
    reports: dict[int, Any] = field(repr=False)
    replicate_reports: tuple[dict[int, Any], ...] = field(repr=False)
    _driver: Driver = field(repr=False, compare=False)

    def load_state(self, replicate: int = 0) -> Any:
        """The last `state=`. It is kept for as long as this object is."""
        with self._driver.reading() as view:
            checkpoint = results.last_checkpoint(view.trials[-1], replicate)
        return self._driver.store.read_state(checkpoint)


@dataclass(frozen=True, kw_only=True)
class Validation:
    """A schedule's score on fresh seeds, with Student's interval for the mean, beside `tuned`."""

    mean: float
    low: float
    high: float
    confidence: float
    tuned: float
    values: tuple[float, ...]
    seeds: tuple[int, ...]
    replay: Replay = field(repr=False)

    def __str__(self) -> str:
        return (
            f"{show(self.mean)} on {len(self.seeds)} fresh seeds ({self.confidence * 100:g}% "
            f"interval {show(self.low)} to {show(self.high)}); {show(self.tuned)} in tuning"
        )


def tuning_seeds(view: StudyView) -> tuple[int, ...]:
    return tuple(replicate_seed(view.settings.seed, i) for i in range(view.settings.replicates))


def fresh_seeds(view: StudyView, wanted: int | Iterable[int]) -> tuple[int, ...]:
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
    return tuple(islice(unused, checks.whole("seeds", wanted, minimum=2)))


def open_replay(view: StudyView, trial: TrialView, seeds: tuple[int, ...]) -> Driver:
    """A study in memory that will train the trial's schedule on `seeds`, as far as it got."""
    if view.score(trial) is None:
        raise NoResultError(f"Trial {trial.number} is {trial.state} with no result to reproduce.")
    line = results.training_line(view, trial)
    segments = [
        Segment(each.start_step, dict(each.params), each.origin.restart if each.origin else None)
        for each in line
    ]
    reached = trial.last_step if view.settings.ordered else len(trial.curve)
    driver = opening.create_or_reopen(
        f"{view.name}, trial {trial.number} again",
        MEMORY,
        ScriptedForks(segments, None if trial.state is TrialState.COMPLETE else reached),
        ScriptedParams(segments),
        directions=view.directions,
        unit=view.unit,
        horizon=trial.horizon,
        replicates=len(seeds),
        aggregate=view.settings.aggregate,
        rerun=Rerun(seeds, first_number=len(view.trials)),
    )
    # Enqueued values that the objective only reads from `trial.params` never reach a sampler.
    unsampled = {
        name: value for name, value in line[0].params.items() if name not in line[0].spaces
    }
    driver.submit(Enqueue(unsampled, token="replay"))
    return driver


def read_replay(driver: Driver) -> Replay:
    with driver.reading() as view:
        line = [results.freeze(view, trial) for trial in view.trials]
        seeds = view.settings.rerun.seeds if view.settings.rerun else ()
    if (last := line[-1]).values is None:
        raise RunFailedError(f"The replay failed after step {last.start_step}. {last.reason}")
    return Replay(
        value=last.value,
        values=last.values,
        seeds=seeds,
        replicate_values=last.replicate_values,
        reports=_joined(trial.reports for trial in line),
        replicate_reports=tuple(
            _joined(trial.replicate_reports[index] for trial in line) for index in range(len(seeds))
        ),
        _driver=driver,
    )


def summarise(replay: Replay, tuned: Sequence[float], index: int, confidence: float) -> Validation:
    from scipy.special import stdtrit

    values = tuple(each if len(tuned) == 1 else each[index] for each in replay.replicate_values)
    mean = sum(values) / len(values)
    spread = statistics.stdev(values) if all(map(math.isfinite, values)) else math.nan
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


def _joined(parts: Iterable[dict[int, Any]]) -> dict[int, Any]:
    return {step: value for part in parts for step, value in part.items()}
