"""Training a lineage's schedule again, in a study of its own that is never stored."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from forktune.core import results
from forktune.core.errors import NoResultError, RunFailedError
from forktune.core.records import TrialView
from forktune.core.requests import Enqueue
from forktune.core.seeds import replicate_seed
from forktune.core.settings import Rerun
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.driver import opening
from forktune.driver.driver import Driver
from forktune.operations.replay_plugins import ScriptedForks, ScriptedParams, Segment
from forktune.operations.running import run_study
from forktune.runs.options import ExecutorChoice, RunOptions
from forktune.storage import MEMORY
from forktune.workers.objective import Objective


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
            checkpoint = results.require_checkpoint(view, view.trials[-1], replicate)
        return self._driver.store.read_state(checkpoint)


def replay(driver: Driver, objective: Objective, number: int | None, **options: Any) -> Replay:
    with driver.reading() as view:
        scratch = open_replay(view, results.trial_or_best(view, number), tuning_seeds(view))
    return train_again(scratch, objective, **options)


def tuning_seeds(view: StudyView) -> tuple[int, ...]:
    return tuple(replicate_seed(view.settings.seed, i) for i in range(view.settings.replicates))


def open_replay(view: StudyView, trial: TrialView, seeds: tuple[int, ...]) -> Driver:
    """A study in memory that will train the trial's schedule on `seeds`, as far as it got."""
    if view.score(trial) is None:
        raise NoResultError(f"Trial {trial.number} is {trial.state} with no result to reproduce.")
    line = results.training_line(view, trial)
    segments = [
        Segment(each.start_step, dict(each.params), each.origin.restart if each.origin else None)
        for each in line
    ]
    reached = view.scored_step(trial) if view.settings.ordered else len(trial.curve)
    runs_out = trial.state is TrialState.COMPLETE and view.scored_step(trial) in (
        None,
        trial.last_step,
    )
    driver = opening.create_or_reopen(
        f"{view.name}, trial {trial.number} again",
        MEMORY,
        ScriptedForks(segments, None if runs_out else reached),
        ScriptedParams(segments),
        directions=view.directions,
        unit=view.unit,
        horizon=trial.earlier.horizon
        if trial.earlier and trial.stands_on_earlier
        else trial.horizon,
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


def train_again(
    scratch: Driver,
    objective: Objective,
    *,
    workers: int = 1,
    executor: ExecutorChoice | None = None,
    cpus_per_trial: float | None = None,
    gpus_per_trial: float | None = None,
    progress: bool = False,
    worker_setup: Callable[[], object] | None = None,
) -> Replay:
    """Run the study that `open_replay` made."""
    options = RunOptions(
        trials=1,
        max_forks=sys.maxsize,
        workers=workers,
        executor=executor,
        cpus_per_trial=cpus_per_trial,
        gpus_per_trial=gpus_per_trial,
        preemption_grace=0,  # Nothing of it is stored, so there is nothing to save.
        progress=progress,
        worker_setup=worker_setup,
    )
    run_study(scratch, objective, options)
    return _read_replay(scratch)


def _read_replay(driver: Driver) -> Replay:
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


def _joined(parts: Iterable[dict[int, Any]]) -> dict[int, Any]:
    return {step: value for part in parts for step, value in part.items()}
