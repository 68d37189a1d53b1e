"""`Study`: what a user holds."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any, NoReturn, Self

from forktune.core import checks
from forktune.core.result import FrozenTrial
from forktune.core.sampler import Sampler
from forktune.core.scheduler import Scheduler
from forktune.driver import housekeeping, opening
from forktune.driver.driver import Driver
from forktune.results.verify import Verified
from forktune.running.limits import limits_for_asking
from forktune.running.listeners import Listener
from forktune.running.objective import Objective
from forktune.running.options import DEFAULT_PREEMPTION_GRACE, ExecutorChoice, RunOptions
from forktune.running.start import run_study
from forktune.running.summary import RunSummary
from forktune.storage.leases import DEFAULT_LEASE
from forktune.study import ask_tell, cleaning, learning, replay, retrieval, validation, verification
from forktune.study.reader import StudyReader, driver_of
from forktune.study.replay import Replay
from forktune.study.steering import Steering
from forktune.study.validation import Validation
from forktune.trial import Trial

DEFAULT_STORAGE = "forktune.db"


class Study(StudyReader):
    """A search, stored as it goes. Making one with a stored name reopens it.

    On reopening, an argument that is left out takes its stored value. A new `horizon`,
    `scheduler`, `sampler`, `keep_best`, `rehearse`, `learn_from`, `sizes` or `target` applies from
    then on. Any other change is an error.

    Args:
        name: The study's name within its database.
        storage: A SQLite file, ":memory:" or a postgresql:// URL.
        direction: "minimize" or "maximize", or a list of them for several objectives. If it is
            left out the study minimizes, and stops to ask if nearly all curves rise.
        unit: What a step is called, such as "epoch". By default "step". With "instance", steps are
            the ids of folds or problems, and a trial's score is their mean.
        horizon: The step at which a trial is fully trained. If you raise it, the trials that
            reached the old one and have a checkpoint train on.
        scheduler: Decides at each report whether a trial goes on, pauses, is pruned or is forked.
            `Auto()` suits most studies. By default every trial trains to its end.
        sampler: Picks each new trial's parameters. By default the scheduler's own, or else TPE.
        seed: The source of the study's random draws, and of `trial.seed`. By default 0.
        replicates: How many seeds each trial trains on. By default 1.
        fan_sync_steps: The interval at which a trial's replicates wait for each other and are
            judged together. By default, wherever the scheduler may act.
        aggregate: How the replicates' scores are combined: "mean" (the default), "median", "iqm"
            or "worst".
        checkpoints: A folder for the checkpoints, or a URL such as s3://bucket/path. By default a
            folder beside the database.
        score: "best" scores a trial by its best report, and "last" by its last. By default "best"
            under `Auto`, and otherwise "last".
        keep_best: How many of the best trials keep their weights. By default 3.
        rehearse: Whether to check, once the scheduler pauses or forks, that a resumed trial trains
            as an unbroken one does. By default True.
        learn_from: Earlier studies, whose best trials guide the first draws.
        sizes: The sizes to train at, as dicts of positive numbers such as
            {"width": 128, "horizon": 40}. The objective reads `trial.size`.
        target: The larger size, for which `extrapolate` forecasts the best values.
        cooldown: The last share of the horizon, over which `trial.lr_factor` falls to 0. Trials
            that differ only in their horizon then share their training up to there.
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
        rehearse: bool | None = None,
        learn_from: Iterable["Study"] = (),
        sizes: Iterable[Mapping[str, float]] | None = None,
        target: Mapping[str, float] | None = None,
        cooldown: float | None = None,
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
            rehearse=rehearse,
            sizes=sizes,
            target=target,
            cooldown=cooldown,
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
        progress: bool = True,
        worker_setup: Callable[[], object] | None = None,
        retries: int = 0,
        patience: int | None = None,
    ) -> RunSummary:
        """Run `objective` until a limit is met, and say which.

        `trials`, `budget`, `max_forks`, `max_cost` and `patience` count over the whole study, so
        after a crash the same call does only what is left. At the `budget`, `max_cost` or
        `timeout`, running trials save at their next report, and wait for the next run.

        Args:
            objective: A function of one `Trial`, or a `Subprocess`.
            trials: The most trials to start. Forks are not counted.
            budget: The most steps to train, in all trials together.
            max_forks: The most forks to make. By default there is no bound under a `budget`.
                Otherwise it is `trials` times the number of steps at which the scheduler may fork.
            max_cost: The most seconds to train, in all trials together. If the objective passes
                `cost=` to `report`, that is counted instead.
            timeout: The seconds after which this call winds down.
            trial_timeout: The seconds that a trial may stay on a worker at one time. Then the
                worker is killed, and the trial fails.
            workers: How many trials train at once.
            executor: Where they train: "inline", "process", "ray" or a `dask.distributed.Client`.
                By default inline for one worker with no time limit or GPU, and else in processes.
            cpus_per_trial: Each worker's threads. On Ray, the CPUs that it reserves.
            gpus_per_trial: Each worker's share of the visible GPUs, whole or a fraction.
            lease: The seconds for which this process may be silent before others take its trials.
            preemption_grace: The seconds that running trials have to report and save after SIGTERM.
            listeners: Functions that are called with each `Event` of this run. One that returns
                `STOP` ends the run.
            progress: Whether to show progress on stderr.
            worker_setup: A function that is called once in each process that trains, before its
                first trial.
            retries: How often a trial that raises is tried again from its checkpoint.
            patience: Ends the run once the training of this many full trials has gained nothing
                beyond the noise. It waits up to twice as long while more is expected to gain.
        """
        given = locals()
        options = RunOptions(**{field.name: given[field.name] for field in fields(RunOptions)})
        return run_study(self._driver, objective, options)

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

    def enqueue(
        self,
        params: Mapping[str, Any],
        *,
        size: Mapping[str, float] | None = None,
        again: bool = False,
    ) -> int:
        """Queue a trial with these parameters, ahead of sampled ones, and return its number.

        A script that is run again does not repeat it: the k-th identical call on a `Study` object
        returns the k-th such trial that still counts. `again=True` always makes a new one.
        In a study with sizes, it trains at `size`, by default the smallest.
        """
        return self._steering.enqueue(params, size, again=again)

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
        size: Mapping[str, float] | None = None,
        again: bool = False,
    ) -> int:
        """Add a result from elsewhere, and return its number. `reports` are its values by step.

        It ranks and teaches the sampler, and spends no budget. With no `value`, it is scored by its
        reports, and is pruned if they end before the horizon. `again` is as in `enqueue`. In a
        study with sizes, it needs the `size` that it was trained at.
        """
        return self._steering.add_trial(params, value, reports, size, again=again)

    def stop(self, n: int | None = None) -> None:
        """Prune trial `n`. With no `n`, have every live run save its trials and end.

        A running trial learns of either at its next report.
        """
        self._steering.stop(n)

    def resume(self, n: int) -> None:
        """Put a paused, pruned or failed trial first in line, to train to the horizon unjudged.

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

    def replay(
        self,
        objective: Objective,
        n: int | None = None,
        *,
        horizon: int | None = None,
        size: Mapping[str, float] | None = None,
        **options: Any,
    ) -> Replay:
        """Train the schedule of trial `n`, by default the best, again from step 0.

        It uses the study's own seeds, and changes nothing in the study. `options` are those of
        `run` that say where to train: `workers`, `executor`, `worker_setup`, the resources and
        `progress`. With another `horizon` or `size`, the same values train to the end, and the
        steps at which they change are stretched in proportion.
        """
        return replay.replay(self._driver, objective, n, horizon, size, **options)

    def validate(
        self,
        objective: Objective,
        n: int | None = None,
        *,
        seeds: int | Iterable[int] = 5,
        confidence: float = 0.95,
        objective_index: int = 0,
        horizon: int | None = None,
        size: Mapping[str, float] | None = None,
        **options: Any,
    ) -> Validation:
        """As `replay`, on seeds that tuning never used: that many, or the ones listed."""
        return validation.validate(
            self._driver, objective, n, seeds, confidence, objective_index, horizon, size, **options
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
