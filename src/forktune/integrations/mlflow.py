"""A study's trials as MLflow runs."""

import random
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from forktune.core.decisions import Pause
from forktune.core.extras import needs_extra
from forktune.core.results import FrozenTrial
from forktune.integrations._reporting import checked_trial
from forktune.integrations._tracking import Tracker, numbered, scalars_by_step, state_of
from forktune.study import Study
from forktune.trial import Trial, Unwind, attempt_of

with needs_extra("mlflow", "The MLflow integration"):
    import mlflow
    from mlflow.entities import Metric, Param, RunTag
    from mlflow.tracking.fluent import _get_experiment_id

__all__ = ["MlflowListener", "start_run"]

_STATUS = {
    "waiting": "SCHEDULED",
    "running": "RUNNING",
    "paused": "SCHEDULED",
    "complete": "FINISHED",
    "pruned": "KILLED",
    "discarded": "KILLED",
    "failed": "FAILED",
}
_ID_TAG = "forktune.id"
_DEFAULT_EXPERIMENT = "0"
_LONGEST_TEXT = 5000


class MlflowListener(Tracker):
    """Keeps one MLflow run for each trial of `study`, for `run(listeners=[...])`.

    A run goes on across pauses and reruns, and a child's is nested in its parent's. They go to
    MLflow's own tracking URI and experiment; with no experiment set, to one named after the study.
    """

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self._uri = mlflow.get_tracking_uri()
        self._runs: _Runs | None = None
        # For each trial: its run, and the steps and parameters that it has.
        self._known: dict[int, tuple[str, set[int], set[str]]] = {}

    def _write(self, trial: FrozenTrial) -> None:
        self._runs = self._runs or _Runs(self._uri, self._study.name, self._uid)
        client, now = self._runs.client, int(time.time() * 1000)
        if trial.number not in self._known:
            found = self._runs.of(trial.number)
            first = next(iter(numbered("value", [0.0] * len(self._study.directions))))
            history = client.get_metric_history(found.info.run_id, first)
            held = ({each.step for each in history}, set(found.data.params))
            self._known[trial.number] = (found.info.run_id, *held)
        run, steps, names = self._known[trial.number]
        points = list(scalars_by_step(trial, steps))
        if trial.values and trial.state not in ("waiting", "running"):
            points.append((trial.step or 0, numbered("score", trial.values)))
        params = {_name(name): str(value) for name, value in trial.params.items()}
        tags = {"forktune.state": state_of(trial), "forktune.reason": trial.reason or ""}
        if trial.parent is not None:
            parent = self._known.get(trial.parent) or [self._runs.of(trial.parent).info.run_id]
            tags |= {"mlflow.parentRunId": parent[0], "forktune.parent": str(trial.parent)}
        client.log_batch(
            run,
            [
                Metric(_name(k), v, now, step)
                for step, scalars in points
                for k, v in scalars.items()
            ],
            [
                Param(name, value[:_LONGEST_TEXT])
                for name, value in params.items()
                if name not in names
            ],
            [RunTag(name, value[:_LONGEST_TEXT]) for name, value in tags.items()],
            synchronous=True,
        )
        steps.update(trial.reports)
        names.update(params)
        is_over = trial.state.finished or trial.discarded
        (client.set_terminated if is_over else client.update_run)(run, _STATUS[state_of(trial)])


@contextmanager
def start_run(trial: Trial) -> Iterator[Any]:
    """As `mlflow.start_run`, inside an objective, but a pruned or paused trial has not failed.

    It is the trial's one run, so it goes on after a pause, and `MlflowListener` writes to it too.
    If MLflow cannot be reached, it warns and yields None.
    """
    attempt, status, run = attempt_of(checked_trial(trial)), "FAILED", None

    def warn(error: Exception) -> None:
        attempt.link.warn("mlflow", f"MLflow failed, and the trial goes on without it: {error}")

    try:
        runs = _Runs(
            mlflow.get_tracking_uri(), attempt.assignment.study, attempt.assignment.study_uid
        )
        found = runs.of(trial.number).info
        run = mlflow.start_run(found.run_id, found.experiment_id)
    except Exception as error:
        warn(error)
    try:
        yield run
        status = "FINISHED"
    except (Unwind, KeyboardInterrupt):
        status = "SCHEDULED"
        raise
    finally:
        if attempt.stopped:
            status = "SCHEDULED" if isinstance(attempt.decision, Pause) else "KILLED"
        try:
            mlflow.end_run(status) if run else None
        except Exception as error:
            warn(error)


class _Runs:
    """Finds the run of a trial, or makes it."""

    def __init__(self, uri: str, study: str, uid: str) -> None:
        self.client, self._study, self._uid = mlflow.MlflowClient(uri), study, uid
        self._experiment = _get_experiment_id() or _DEFAULT_EXPERIMENT
        if self._experiment == _DEFAULT_EXPERIMENT and study:
            with suppress(mlflow.MlflowException):  # It exists.
                self.client.create_experiment(study)
            self._experiment = self.client.get_experiment_by_name(study).experiment_id

    def of(self, number: int) -> Any:
        # A program that is run by hand has no study, and gets a new run each time.
        key = f"{self._uid or time.time_ns()}-{number}"
        tags = {_ID_TAG: key, "forktune.study": self._study, "forktune.trial": str(number)}
        while not (found := self._with(key)):
            made = self.client.create_run(self._experiment, tags=tags, run_name=f"trial-{number}")
            # An objective and the listener may both be making it.
            if len(self._with(key)) <= 1:
                return made
            self.client.delete_run(made.info.run_id)
            time.sleep(random.SystemRandom().random())
        return found[0] if len(found) == 1 else self._settled(number, found)

    def _settled(self, number: int, found: list[Any]) -> Any:
        time.sleep(1)  # Of two that were made at once, at least one is about to be deleted.
        return next(iter(self._with(found[0].data.tags[_ID_TAG])), None) or self.of(number)

    def _with(self, key: str) -> list[Any]:
        return list(self.client.search_runs([self._experiment], f"tags.`{_ID_TAG}` = '{key}'"))


def _name(name: str) -> str:
    """Return it in the characters that MLflow allows."""
    return re.sub(r"[^\w\-. /:]", "_", name)[:250]
