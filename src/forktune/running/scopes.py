"""What is opened around each attempt, in the process that trains it: a tracker's run."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

from forktune.trial import Trial

# It is pickled, to go to the workers.
Scope: TypeAlias = Callable[[Trial], AbstractContextManager[object]]


@dataclass(frozen=True)
class Scoped:
    """An objective that runs inside its listeners' scopes."""

    objective: Callable[[Trial], Any]
    scopes: Sequence[Scope]

    def __call__(self, trial: Trial) -> Any:
        with ExitStack() as stack:
            for scope in self.scopes:
                stack.enter_context(scope(trial))
            return self.objective(trial)


@contextmanager
def leaving_no_run_open() -> Iterator[None]:
    """End the W&B or MLflow run that an objective began, or the next trial would log to it.

    A pause or a prune leaves the objective before its own `finish()`.
    """
    earlier, failed = (_wandb_run(), _mlflow_run()), False
    try:
        yield
    except Exception:
        failed = True
        raise
    finally:
        with suppress(Exception):
            if (run := _wandb_run()) not in (None, earlier[0]):
                run.finish(exit_code=int(failed))
        with suppress(Exception):
            while _mlflow_run() not in (None, earlier[1]):
                sys.modules["mlflow"].end_run("FAILED" if failed else "FINISHED")


def _wandb_run() -> Any:
    return getattr(sys.modules.get("wandb"), "run", None)


def _mlflow_run() -> Any:
    active_run = getattr(sys.modules.get("mlflow"), "active_run", None)
    return active_run() if active_run else None
