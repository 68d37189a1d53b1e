"""`Study`: what a user holds."""

import os
import secrets
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn, Self

from forktune.analysis.verify import verify
from forktune.core import checks
from forktune.core.engine.setup import require_an_end, settle_limits
from forktune.core.errors import InvalidArgumentError, NoResultError, VerificationError
from forktune.core.requests import Enqueue
from forktune.core.results import FrozenTrial, last_checkpoint
from forktune.core.sampler import Sampler
from forktune.core.scheduler import PopulationReportMode, Scheduler
from forktune.core.settings import Limits
from forktune.reader import StudyReader, trial_or_best
from forktune.runtime import asked, opening
from forktune.runtime.driver import Driver
from forktune.runtime.executors import Executor
from forktune.runtime.interrupts import orderly_exit
from forktune.runtime.listeners import Listener
from forktune.runtime.objective import Objective
from forktune.runtime.options import DEFAULT_PREEMPTION_GRACE, ExecutorName, RunOptions
from forktune.runtime.replay import (
    Replay,
    Validation,
    fresh_seeds,
    open_replay,
    read_replay,
    summarise,
    tuning_seeds,
)
from forktune.runtime.run import Run
from forktune.runtime.scripted import find_attempt
from forktune.runtime.summary import RunSummary
from forktune.storage.leases import DEFAULT_LEASE
from forktune.trial import Trial
from forktune.ui.progress import progress_display

DEFAULT_STORAGE = "forktune.db"


class Study(StudyReader):
    """A search, stored as it goes. Making one with a stored name reopens it.

    `storage` is a SQLite file, ":memory:" or a postgresql:// URL. `checkpoints` is a folder, or a
    URL such as s3://bucket/path. A new study minimizes, counts in "step", has no horizon, never
    prunes, samples by TPE and has seed 0. On reopening, a setting that is left out is the stored
    one. A new scheduler, sampler or horizon applies from then on; any other change is an error.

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
    ) -> None:
        self._driver = opening.create_or_reopen(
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
        )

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
        timeout: float | None = None,
        trial_timeout: float | None = None,
        workers: int = 1,
        executor: ExecutorName | None = None,
        cpus_per_trial: float | None = None,
        gpus_per_trial: float | None = None,
        lease: float = DEFAULT_LEASE,
        preemption_grace: float = DEFAULT_PREEMPTION_GRACE,
        listeners: Iterable[Listener] = (),
        progress: bool | None = True,
    ) -> RunSummary:
        """Run `objective` until a limit is met, and say which.

        `trials` (forks aside), `budget` (steps trained) and `max_forks` are totals for the study,
        so after a crash the same call does only what is left. At the `budget` or after `timeout`
        seconds, running trials save and wait. An attempt that takes over `trial_timeout` seconds
        is killed and fails. A driver that is silent for `lease` seconds loses its trials.
        `gpus_per_trial`, whole or a fraction, gives each worker its share of the visible GPUs.
        On Ray, it and `cpus_per_trial` are what each actor reserves. After SIGTERM, running trials
        have `preemption_grace` seconds to report and save.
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
        )
        run, chosen = self._prepare(objective, options)
        with (
            orderly_exit(run.preempt, options.preemption_grace),
            progress_display(run, shown=bool(options.progress)) as display,
        ):
            with run.holding_lease():
                chosen.work(run, display.streams)
            display.summary = summary = run.summary()
        return summary

    def ask(
        self,
        *,
        trials: int | None = None,
        budget: int | None = None,
        max_forks: int | None = None,
        lease: float | None = None,
    ) -> Trial | None:
        """The next piece of work: new, resumed or forked. None when there will be no more.

        It never blocks, and raises `NotReady` while running trials must report first. The trial
        is yours until you `tell`, or until it has been silent for `lease` seconds.
        """
        limits = self._ask_limits(trials, budget, max_forks)
        seconds = None if lease is None else checks.positive("lease", lease)
        return asked.ask(self._driver, limits, seconds)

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
        if value is not None and error is not None:
            raise InvalidArgumentError("tell takes a value or an error, not both.")
        if not isinstance(error, BaseException | str | None):
            raise checks.refuse("error", "an exception or a message", error)
        if isinstance(trial, Trial):
            asked.tell(self._driver, trial, value, error)
            number = trial.number
        else:
            find_attempt(self._driver, trial, replicate).tell(value, error)
            number = trial
        with self._driver.reading() as view:
            return self._freeze(view, view.trials[number])

    def enqueue(self, params: Mapping[str, Any]) -> int:
        """Queue a trial with these parameters, ahead of sampled ones, and return its number."""
        request = Enqueue(checks.parameters("params", params), secrets.token_hex(6))
        return int(self._driver.submit(request))

    def replay(self, objective: Objective, n: int | None = None, **options: Any) -> Replay:
        """Train the schedule of trial `n`, by default the best, again from step 0.

        It uses the study's own seeds, and changes nothing in the study. `options` are those of
        `run` that say where to train: `workers`, `executor`, the resources and `progress`.
        """
        with self._driver.reading() as view:
            driver = open_replay(view, trial_or_best(view, n), tuning_seeds(view))
        return _train_again(driver, objective, **options)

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
        if not 0 < (confidence := checks.finite("confidence", confidence)) < 1:
            raise checks.refuse("confidence", "between 0 and 1", confidence)
        with self._driver.reading() as view:
            index = checks.whole("objective_index", objective_index, minimum=0)
            if index >= len(view.directions):
                raise checks.refuse("objective_index", f"below {len(view.directions)}", index)
            trial = trial_or_best(view, n)
            driver, tuned = open_replay(view, trial, fresh_seeds(view, seeds)), view.score(trial)
        return summarise(_train_again(driver, objective, **options), tuned or (), index, confidence)

    def verify(self, *schedulers: Scheduler) -> int:
        """Replay the log through its schedulers, and return how many decisions were checked.

        Raises `VerificationError` at the first that differs. Pass any `schedulers` of your own
        that the study has used, other than the one that it was opened with.
        """
        for scheduler in schedulers:
            self._driver.plugins.add_scheduler(opening.instance("scheduler", scheduler, Scheduler))
        events, unaltered = self._driver.audit()
        checked = verify(events, self._driver.plugins)
        if not unaltered:
            raise VerificationError(
                "No decision differs, but the log was altered: its events do not match their "
                "checksum. Restore a backup."
            )
        return checked

    def fetch_checkpoint(self, n: int | None = None, replicate: int = 0) -> str:
        """The last checkpoint of trial `n`, by default the best, as a path on this machine.

        One in object storage is downloaded, and kept for as long as this object is.
        """
        with self._driver.reading() as view:
            checkpoint = last_checkpoint(trial_or_best(view, n), replicate)
        if not checkpoint.managed:
            return checkpoint.ref
        if not (store := self._driver.store).exists(checkpoint.ref):
            store.require_reachable()
            raise NoResultError(f"The checkpoint {store.locate(checkpoint)} is missing.")
        return str(store.fetch(checkpoint.ref))

    def clean(self) -> int:
        """Delete the managed checkpoints kept only for future forks, and say how many."""
        discarded = self._driver.sweep(keep_donors=False)
        self._driver.delete_strays()
        return discarded

    def _plan(self, trials: object, budget: object, max_forks: object) -> tuple[Scheduler, Limits]:
        settings, plugins = self._settings, self._driver.plugins
        scheduler = plugins.scheduler(settings.scheduler)
        plugins.sampler(settings.sampler)  # A missing one is refused before any trial starts.
        return scheduler, settle_limits(scheduler, settings.horizon, trials, budget, max_forks)

    def _prepare(self, objective: Objective, options: RunOptions) -> tuple[Run, Executor]:
        """Check a run against the study. Nothing is written or started yet."""
        if not callable(objective):
            raise checks.refuse("The objective", "a function that takes a trial", objective)
        scheduler, limits = self._plan(options.trials, options.budget, options.max_forks)
        finite = self._driver.plugins.sampler(self._settings.sampler).finite
        require_an_end(scheduler, limits, ends_otherwise=finite or options.timeout is not None)
        chosen = Executor.choose(objective, options)
        run = Run(self._driver, limits, options, inline=chosen.inline, external=chosen.external)
        return run, chosen

    def _ask_limits(self, trials: object, budget: object, max_forks: object) -> Limits:
        scheduler, limits = self._plan(trials, budget, max_forks)
        if scheduler.population_report_mode() is PopulationReportMode.SYNCHRONOUS and not trials:
            raise InvalidArgumentError("A synchronous population needs trials=, its size.")
        return limits


def load(name: str | None = None, storage: str | os.PathLike[str] = DEFAULT_STORAGE) -> Study:
    """Open a stored study, and never create one. With no name, the database's only study."""
    return _study_on(opening.open_existing(name, storage))


def _study_on(driver: Driver) -> Study:
    study = Study.__new__(Study)
    study._driver = driver
    return study


def _train_again(
    driver: Driver,
    objective: Objective,
    *,
    workers: int = 1,
    executor: ExecutorName | None = None,
    cpus_per_trial: float | None = None,
    gpus_per_trial: float | None = None,
    progress: bool = False,
) -> Replay:
    _study_on(driver).run(
        objective,
        trials=1,
        max_forks=sys.maxsize,
        workers=workers,
        executor=executor,
        cpus_per_trial=cpus_per_trial,
        gpus_per_trial=gpus_per_trial,
        preemption_grace=0,  # Nothing of it is stored, so there is nothing to save.
        progress=progress,
    )
    return read_replay(driver)
