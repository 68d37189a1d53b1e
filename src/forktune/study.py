"""`Study`: what a user holds."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn, Self

from forktune.analysis.verify import Verified
from forktune.core import checks
from forktune.core.results import FrozenTrial
from forktune.core.sampler import Sampler
from forktune.core.scheduler import Scheduler
from forktune.driver import opening
from forktune.driver.driver import Driver
from forktune.operations import (
    ask_tell,
    cleaning,
    housekeeping,
    learning,
    replay,
    retrieval,
    running,
    validation,
    verification,
)
from forktune.operations.limits import limits_for_asking
from forktune.operations.replay import Replay
from forktune.operations.steering import Steering
from forktune.operations.validation import Validation
from forktune.reader import StudyReader, driver_of
from forktune.runs.listeners import Listener
from forktune.runs.options import DEFAULT_PREEMPTION_GRACE, ExecutorChoice, RunOptions
from forktune.runs.summary import RunSummary
from forktune.storage.leases import DEFAULT_LEASE
from forktune.trial import Trial
from forktune.workers.objective import Objective

DEFAULT_STORAGE = "forktune.db"


class Study(StudyReader):
    """A search, stored as it goes. Making one with a stored name reopens it.

    `storage` is a SQLite file, ":memory:" or a postgresql:// URL. `checkpoints` is a folder, or a
    URL such as s3://bucket/path. A new study minimizes, counts in "step", has no horizon, never
    prunes, samples by TPE and has seed 0. On reopening, a setting that is left out is the stored
    one. A new scheduler, sampler, horizon or `keep_best` applies from then on; any other change is
    an error. Raising the horizon reopens the trials that reached the old one with a checkpoint.

    `score="best"` scores a trial by its best report instead of its last. The checkpoints of the
    best `keep_best` trials are kept, by default one. `learn_from` lists earlier studies, whose
    best trials guide the first draws.

    With `replicates`, each trial is a fan: it runs on that many seeds, and is judged on their
    `aggregate` ("mean", "median", "iqm" or "worst") every `fan_sync_steps`, by default wherever
    the scheduler may act.
    """

    def __init__(
        self,
        name: str,
        *,
        storage: str | os.PathLike[str] = DEFAULT_STORAGE,
        direction: str | Sequence[str] | None = None,
        unit: str | None = None,
        horizon: int | None = None,
        scheduler: Scheduler | None = None,
        sampler: Sampler | None = None,
        seed: int | None = None,
        replicates: int | None = None,
        fan_sync_steps: int | None = None,
        aggregate: str | None = None,
        checkpoints: str | os.PathLike[str] | None = None,
        score: str | None = None,
        keep_best: int | None = None,
        learn_from: Iterable["Study"] = (),
    ) -> None:
        sources = learning.summaries(map(driver_of, _studies(learn_from)))
        driver = opening.create_or_reopen(
            name,
            storage,
            scheduler,
            sampler,
            directions=direction,
            unit=unit,
            horizon=horizon,
            seed=seed,
            replicates=replicates,
            fan_sync_steps=fan_sync_steps,
            aggregate=aggregate,
            checkpoints=checkpoints,
            score=score,
            keep_best=keep_best,
        )
        self._attach(driver)
        learning.learn(driver, sources)

    def _attach(self, driver: Driver) -> None:
        super().__init__(driver)
        self._steering = Steering(driver)

    def __repr__(self) -> str:
        return f"Study({self.name!r}, storage={self._driver.log.place!r})"

    def __reduce__(self) -> NoReturn:
        raise TypeError("it uses the Study, which stays in the process that opened it")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Let go of the database. Nothing is lost without this, and later use reopens it."""
        self._driver.close()

    def run(
        self,
        objective: Objective,
        *,
        trials: int | None = None,
        budget: int | None = None,
        max_forks: int | None = None,
        max_cost: float | None = None,
        timeout: float | None = None,
        trial_timeout: float | None = None,
        workers: int = 1,
        executor: ExecutorChoice | None = None,
        cpus_per_trial: float | None = None,
        gpus_per_trial: float | None = None,
        lease: float = DEFAULT_LEASE,
        preemption_grace: float = DEFAULT_PREEMPTION_GRACE,
        listeners: Iterable[Listener] = (),
        progress: bool | None = True,
        worker_setup: Callable[[], object] | None = None,
    ) -> RunSummary:
        """Run `objective` until a limit is met, and say which.

        `trials` (forks aside), `budget` (steps trained), `max_cost` (the reports' cost, by default
        seconds) and `max_forks` are totals for the study, so after a crash the same call does only
        what is left. At the `budget` or `max_cost`, or after `timeout` seconds, running trials save
        and wait. An attempt that takes over `trial_timeout` seconds is killed and fails. A driver
        that is silent for `lease` seconds loses its trials.
        `worker_setup` is called once in each process that trains, before its first trial.
        `gpus_per_trial`, whole or a fraction, gives each worker its share of the visible GPUs.
        On Ray, it and `cpus_per_trial` are what each actor reserves. `executor` is "inline",
        "process", "ray" or a `dask.distributed.Client`. After SIGTERM, running trials have
        `preemption_grace` seconds to report and save.
        Each of `listeners` is called with every `Event` of this run, and may return `STOP`.
        """
        options = RunOptions(
            trials=trials,
            budget=budget,
            max_forks=max_forks,
            timeout=timeout,
            trial_timeout=trial_timeout,
            workers=workers,
            executor=executor,
            gpus_per_trial=gpus_per_trial,
            cpus_per_trial=cpus_per_trial,
            lease=lease,
            preemption_grace=preemption_grace,
            listeners=listeners,
            progress=progress,
            max_cost=max_cost,
            worker_setup=worker_setup,
        )
        return running.run_study(self._driver, objective, options)

    def ask(
        self,
        *,
        trials: int | None = None,
        budget: int | None = None,
        max_forks: int | None = None,
        max_cost: float | None = None,
        lease: float | None = None,
    ) -> Trial | None:
        """The next piece of work: new, resumed or forked. None when there will be no more.

        It never blocks, and raises `NotReady` while running trials must report first. The trial
        is yours until you `tell`, or until it has been silent for `lease` seconds.
        """
        limits = limits_for_asking(self._driver, trials, budget, max_forks, max_cost)
        return ask_tell.ask(self._driver, limits, lease)

    def tell(
        self,
        trial: Trial | int,
        value: float | Sequence[float] | None = None,
        *,
        error: BaseException | str | None = None,
        replicate: int | None = None,
    ) -> FrozenTrial:
        """End an asked trial with `value`, with its last report, or as failed with `error`.

        It does nothing to a trial that a report has already stopped, or when it is repeated.
        A fan that is told by its number also needs the `replicate`.
        """
        number = ask_tell.tell(self._driver, trial, value, error, replicate)
        with self._driver.reading() as view:
            return self._freeze(view, view.trials[number])

    def enqueue(self, params: Mapping[str, Any], *, again: bool = False) -> int:
        """Queue a trial with these parameters, ahead of sampled ones, and return its number.

        A script that is run again does not repeat it: the k-th identical call on a `Study` object
        returns the k-th such trial that still counts. `again=True` always makes a new one.
        """
        return self._steering.enqueue(params, again=again)

    def fork(
        self, n: int, params: Mapping[str, Any], *, step: int | None = None, again: bool = False
    ) -> int:
        """Queue a child of trial `n` with `params` changed, and return its number.

        It starts from the checkpoint at `step`, by default the last before the horizon, and trains
        to the horizon whatever the scheduler thinks. `again` is as in `enqueue`.
        """
        return self._steering.fork(n, params, step, again=again)

    def add_trial(
        self,
        params: Mapping[str, Any],
        value: float | Sequence[float] | None = None,
        *,
        reports: Mapping[int, float | Sequence[float]] | None = None,
        again: bool = False,
    ) -> int:
        """Add a result from elsewhere, and return its number. `reports` are its values by step.

        It ranks and teaches the sampler, and spends no budget. With no `value`, it is scored by its
        reports, and is pruned if they end before the horizon. `again` is as in `enqueue`.
        """
        return self._steering.add_trial(params, value, reports, again=again)

    def stop(self, n: int | None = None) -> None:
        """Prune trial `n`. With no `n`, have every live run save its trials and end.

        A running trial learns of either at its next report.
        """
        self._steering.stop(n)

    def resume(self, n: int) -> None:
        """Put a paused or pruned trial first in line, to train to the horizon unjudged.

        With no checkpoint, it starts again.
        """
        self._steering.resume(n)

    def discard(self, n: int | Iterable[int], reason: str | None = None) -> list[int]:
        """Throw out trials and their descendants, and return the numbers of all of them.

        They stop, and count for nothing. Their checkpoints stay until `clean`.
        """
        return self._steering.discard(n, reason)

    def restore(self, n: int | Iterable[int]) -> list[int]:
        """Undo `discard`, and return the numbers of the trials that count again."""
        return self._steering.restore(n)

    def replay(self, objective: Objective, n: int | None = None, **options: Any) -> Replay:
        """Train the schedule of trial `n`, by default the best, again from step 0.

        It uses the study's own seeds, and changes nothing in the study. `options` are those of
        `run` that say where to train: `workers`, `executor`, `worker_setup`, the resources and
        `progress`.
        """
        return replay.replay(self._driver, objective, n, **options)

    def validate(
        self,
        objective: Objective,
        n: int | None = None,
        *,
        seeds: int | Iterable[int] = 5,
        confidence: float = 0.95,
        objective_index: int = 0,
        **options: Any,
    ) -> Validation:
        """As `replay`, on seeds that tuning never used: that many, or the ones listed."""
        return validation.validate(
            self._driver, objective, n, seeds, confidence, objective_index, **options
        )

    def verify(self, *schedulers: Scheduler) -> Verified:
        """Replay the log through its schedulers, and return how many decisions were checked.

        Raises `VerificationError` at the first that differs. Pass any `schedulers` of your own
        that the study has used, other than the one that it was opened with. Decisions of a
        retired revision cannot be replayed: the result's `taken` says how many there were.
        """
        return verification.verify(self._driver, schedulers)

    def fetch_checkpoint(self, n: int | None = None, replicate: int = 0) -> str:
        """Return the scored checkpoint of trial `n`, by default the best, as a local path.

        One in object storage is downloaded, and kept for as long as this object is.
        """
        return retrieval.fetch_checkpoint(self._driver, n, replicate)

    def clean(self, *, paused: bool = False, dry_run: bool = False) -> int:
        """Delete the managed checkpoints that are kept only in case, and return how many.

        Those are kept for future forks, or belong to stopped or discarded trials. With `paused`,
        those of paused trials go too, and such a trial starts again if it is ever resumed. The best
        `keep_best` trials keep theirs. `dry_run` only counts.
        """
        return cleaning.clean(self._driver, paused=paused, dry_run=dry_run)


def load(name: str | None = None, storage: str | os.PathLike[str] = DEFAULT_STORAGE) -> Study:
    """Open a stored study, and never create one. With no name, the database's only study."""
    study = Study.__new__(Study)
    study._attach(opening.open_existing(name, storage))  # noqa: SLF001
    return study


def delete(name: str, storage: str | os.PathLike[str] = DEFAULT_STORAGE) -> None:
    """Delete a stored study and its managed checkpoints. It is refused while a run is live."""
    housekeeping.delete(name, storage)


def rename(name: str, new: str, storage: str | os.PathLike[str] = DEFAULT_STORAGE) -> None:
    """Give a stored study another name. It is refused while a run is live."""
    housekeeping.rename(name, new, storage)


def _studies(given: object) -> list[Study]:
    listed: list[Any] = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(each, Study) for each in listed):
        raise checks.refuse("learn_from", 'a list of studies, such as [ft.load("small")]', given)
    return listed
