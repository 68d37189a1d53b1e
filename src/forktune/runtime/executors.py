"""Choosing where a run's objective executes."""

import warnings
from dataclasses import dataclass
from typing import Self

from forktune.core.errors import ForktuneWarning, InvalidArgumentError
from forktune.runtime.gpus import gpu_shares
from forktune.runtime.inline import run_inline
from forktune.runtime.objective import ExternalObjective, Objective
from forktune.runtime.options import RunOptions
from forktune.runtime.run import Run
from forktune.runtime.streams import Streams


@dataclass(frozen=True)
class Executor:
    objective: Objective
    # The pickled objective, for process workers.
    packed: bytes | None
    workers: int
    trial_timeout: float | None
    # What each worker may see of the GPUs, if they are pinned.
    gpus: list[str]

    @classmethod
    def choose(cls, objective: Objective, options: RunOptions) -> Self:
        name, workers, trial_timeout = options.executor, options.workers, options.trial_timeout
        gpus = gpu_shares(options.gpus_per_trial)
        needs_processes = workers > 1 or trial_timeout is not None or bool(gpus)
        if gpus and workers > len(gpus):
            message = (
                f"The GPUs hold {len(gpus)} trial(s) at once, so not all {workers} workers start."
            )
            warnings.warn(message, ForktuneWarning, stacklevel=3)
            workers = len(gpus)
        if name is None:
            name = "process" if needs_processes or options.timeout is not None else "inline"
        if name == "process":
            from forktune.runtime.pool import pack

            return cls(objective, pack(objective), workers, trial_timeout, gpus)
        if needs_processes:
            raise InvalidArgumentError(
                "executor='inline' has one worker, and can neither time it out nor pin its GPUs. "
                "Use executor='process'."
            )
        return cls(objective, None, workers, trial_timeout, gpus)

    @property
    def inline(self) -> bool:
        return self.packed is None

    @property
    def external(self) -> bool:
        return isinstance(self.objective, ExternalObjective)

    def work(self, run: Run, streams: Streams) -> None:
        if self.packed is None:
            run_inline(run, self.objective)
        elif not run.is_over():  # Starting a worker can take as long as importing PyTorch.
            from forktune.runtime.pool import Pool

            grace = self.objective.grace if isinstance(self.objective, ExternalObjective) else 0
            Pool(
                run, self.packed, self.workers, self.trial_timeout, grace, self.gpus, streams
            ).work()
