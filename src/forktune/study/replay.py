"""Training a lineage's schedule again, in a study of its own that is never stored."""

import atexit
import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from forktune.core import checks, lookup
from forktune.core.errors import NoResultError, RunFailedError
from forktune.core.records import Scored, TrialView
from forktune.core.requests import Enqueue
from forktune.core.result import freeze
from forktune.core.seeds import replicate_seed
from forktune.core.settings import Rerun
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.driver import opening
from forktune.driver.driver import Driver
from forktune.running.objective import Objective
from forktune.running.options import WHERE_TO_TRAIN, RunOptions
from forktune.running.start import run_study
from forktune.storage import MEMORY
from forktune.study import retrieval
from forktune.study.replay_plugins import ScriptedForks, ScriptedParams
from forktune.study.segments import segments_of
from forktune.study.stretching import stretch_for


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
    _number: int = field(repr=False, compare=False)

    @property
    def checkpoint(self) -> str | None:
        """The checkpoint of `value`, or None. A managed one is deleted when Python exits."""
        return self.checkpoints[0]

    @property
    def checkpoints(self) -> tuple[str | None, ...]:
        """As `checkpoint`, one for each replicate."""
        # The files go with the driver, and `study.replay(train).checkpoint` keeps no replay.
        atexit.register(self._driver.close)
        with self._driver.reading() as view:
            return freeze(view, view.trials[self._number], self._driver.store.locate).checkpoints

    def load_state(self, replicate: int = 0) -> Any:
        """Return the `state=` that goes with `value`."""
        return retrieval.load_state(self._driver, self._number, replicate)


def replay(
    driver: Driver,
    objective: Objective,
    number: int | None,
    horizon: object = None,
    size: object = None,
    **options: Any,
) -> Replay:
    with driver.reading() as view:
        trial = lookup.trial_or_best(view, number)
        scratch = open_replay(view, trial, tuning_seeds(view), horizon, size)
    return train_again(scratch, objective, **options)


def tuning_seeds(view: StudyView) -> tuple[int, ...]:
    return tuple(replicate_seed(view.settings.seed, i) for i in range(view.settings.replicates))


def open_replay(
    view: StudyView,
    trial: TrialView,
    seeds: tuple[int, ...],
    horizon: object = None,
    size: object = None,
) -> Driver:
    """A study in memory that will train the trial's schedule on `seeds`, as far as it got.

    With another `horizon` or `size`, it trains to the end.
    """
    if view.score(trial) is None:
        raise NoResultError(f"Trial {trial.number} is {trial.state} with no result to reproduce.")
    scored = view.scored(trial)
    earlier = trial.earlier_covering(scored.step)
    first, *rest = lookup.training_line(view, trial)
    # A child may return a value that one of its ancestors reported.
    line = [first, *(each for each in rest if _is_part_of(scored, each))]
    reached = scored.step if view.settings.ordered else len(trial.curve)
    is_peak = view.scores_by_peak and trial.peak == (scored.step, scored.values)
    is_tuning = seeds == tuning_seeds(view)
    has_returned = (earlier or trial.state is TrialState.COMPLETE) and not is_peak
    is_at_end = scored.step in (None, earlier.step if earlier else trial.last_step)
    # Replicates that are out of step with each other cannot be stopped at one.
    starts = {replica.start_step for replica in line[-1].replicas}
    runs_out = has_returned and (is_at_end or len({*scored.own_steps}) > 1 or len(starts) > 1)
    segments = segments_of(line, scored.own_steps)
    # Nothing is stopped at the horizon, where what it returns would take the report's place.
    is_final = is_peak and (reached or 0) >= (segments[-1].horizon or math.inf)
    # Nor where its own loop ended, as it may save only after that.
    is_last = scored.own_steps == tuple(replica.last_step for replica in trial.replicas)
    ran_out = trial.state is TrialState.COMPLETE and not trial.keeps_earlier_result
    ends_itself = is_peak and is_last and ran_out and is_tuning
    # A fan whose replicates shared no step is scored by the best report of each.
    is_apart = view.scores_by_peak and trial.is_fan and not trial.peak
    by_peak = (is_final or ends_itself or is_apart) and is_tuning
    stretch = stretch_for(view, trial, horizon, size)
    if stretch.scale is not None:  # The step that scored says nothing of where this one peaks.
        segments, runs_out, by_peak = stretch.of(segments), True, is_peak
    driver = opening.create_or_reopen(
        f"{view.name}, trial {trial.number} again",
        MEMORY,
        ScriptedForks(segments, None if runs_out else reached, stops=not ends_itself),
        ScriptedParams(segments),
        directions=view.directions,
        unit=view.unit,
        horizon=stretch.horizon,
        target=stretch.size,
        cooldown=view.settings.cooldown,
        score="best" if by_peak else "last",
        replicates=len(seeds),
        aggregate=view.settings.aggregate,
        rerun=Rerun(seeds, len(view.trials), tuple(each.horizon for each in segments)),
    )
    # Enqueued values that the objective only reads from `trial.params` never reach a sampler.
    unsampled = {
        name: value for name, value in line[0].params.items() if name not in line[0].spaces
    }
    driver.submit(Enqueue(unsampled, token="replay", size=stretch.size))
    return driver


def _is_part_of(scored: Scored, trial: TrialView) -> bool:
    steps = zip(scored.own_steps, trial.replicas, strict=True)
    return scored.step is None or any(step > replica.start_step for step, replica in steps)


def train_again(scratch: Driver, objective: Objective, **where: Any) -> Replay:
    """Run the study that `open_replay` made."""
    for name in where.keys() - WHERE_TO_TRAIN:
        raise TypeError(checks.unknown("option of a replay", name, sorted(WHERE_TO_TRAIN)))
    # Nothing of it is stored, so there is nothing to save when it is preempted.
    fixed: dict[str, Any] = {"trials": 1, "max_forks": sys.maxsize, "preemption_grace": 0}
    where.setdefault("progress", False)
    run_study(scratch, objective, RunOptions(**fixed, **where))
    return _read_replay(scratch)


def _read_replay(driver: Driver) -> Replay:
    with driver.reading() as view:
        line = [freeze(view, trial) for trial in view.trials]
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
        _number=last.number,
    )


def _joined(parts: Iterable[dict[int, Any]]) -> dict[int, Any]:
    return {step: value for part in parts for step, value in part.items()}
