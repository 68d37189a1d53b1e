"""A study's trials as MLflow runs."""

import os
import random
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from forktune.core.decisions import Pause
from forktune.core.extras import needs_extra
from forktune.core.result import FrozenTrial, Result
from forktune.integrations._reporting import checked_trial
from forktune.integrations._tracking import (
    Tracker,
    facts_of,
    is_rehearsal,
    numbered,
    replaced,
    run_key,
    scalars_by_step,
    scalars_of,
    state_of,
    warn_of,
)
from forktune.running.scopes import Scope
from forktune.study import Study
from forktune.trial import Trial, Unwind, attempt_of

with needs_extra("mlflow", "The MLflow integration"):
    import mlflow
    from mlflow.entities import Metric, Param, RunTag
    from mlflow.tracking import fluent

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
_ID_TAG, _PARENT_TAG = "forktune.id", "mlflow.parentRunId"
_DEFAULT_EXPERIMENT = "0"
_LONGEST_TEXT = 5000
_GUARDED = ("log_param", "log_params", "log_metric", "log_metrics", "set_tag", "set_tags")
# An objective in this process has `mlflow.start_run` replaced.
_start_run = fluent.start_run
_current: ContextVar["_OwnRun | None"] = ContextVar("own_run", default=None)


class MlflowListener(Tracker):
    """Keeps one MLflow run for each trial of `study`, for `run(listeners=[...])`.

    A run goes on across pauses and reruns, and what the objective logs lands in it. A child's is
    nested in its parent's, and any other in the run that the script has open. They go to MLflow's
    own tracking URI and experiment; with no experiment set, to one named after the study.
    """

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self._runs = _Runs(study.name, self._uid)
        # For each trial: its run, and the steps that it has.
        self._known: dict[int, tuple[str, set[int]]] = {}

    def scope(self, *, is_a_program: bool) -> Scope:
        if not self._known:
            self._runs = _Runs(self._study.name, self._uid)
        self._runs.outer = (active := mlflow.active_run()) and active.info.run_id
        if self._runs.uri.startswith("sqlite"):
            # Making its tables can outlast a short run, and two processes must not do so at once.
            with suppress(Exception):
                self._runs.client().search_experiments(max_results=1)
        return partial(_in_the_environment if is_a_program else _as_its_run, self._runs)

    def _write(self, trial: FrozenTrial, result: Result) -> bool:
        client, now = self._runs.client(), int(time.time() * 1000)
        if trial.number not in self._known:
            found = self._runs.of(str(trial.number)).run_id
            first = next(iter(numbered("value", [0.0] * len(self._study.directions))))
            self._known[trial.number] = (
                found,
                {m.step for m in client.get_metric_history(found, first)},
            )
        run, steps = self._known[trial.number]
        points = list(scalars_by_step(trial, steps))
        if trial.values and trial.state not in ("waiting", "running"):
            # MLflow shows the value with the highest step, and the scored step may be an early one.
            points.append((max(trial.reports, default=trial.start_step), scalars_of(result)))
        params = {_name(name): str(value) for name, value in trial.params.items()}
        tags = {f"forktune.{k}": "" if v is None else str(v) for k, v in facts_of(trial).items()}
        tags |= {f"params.{name}"[:250]: value for name, value in params.items()}
        if trial.parent is not None:
            known = self._known.get(trial.parent)
            tags[_PARENT_TAG] = known[0] if known else self._runs.of(str(trial.parent)).run_id
        # A param cannot change, so the objective has the first pick of the names.
        is_busy = self._is_training(trial.number) or trial.state == "running"
        taken = params if is_busy else client.get_run(run).data.params
        client.log_batch(
            run,
            [Metric(_name(k), v, now, step) for step, each in points for k, v in each.items()],
            [Param(k, value[:_LONGEST_TEXT]) for k, value in params.items() if k not in taken],
            [RunTag(name, value[:_LONGEST_TEXT]) for name, value in tags.items()],
            synchronous=True,
        )
        steps.update(trial.reports)
        is_over = trial.state.finished or trial.discarded
        (client.set_terminated if is_over else client.update_run)(run, _STATUS[state_of(trial)])
        return True


@contextmanager
def start_run(trial: Trial) -> Iterator[Any]:
    """As `mlflow.start_run`, inside an objective, but a pruned or paused trial has not failed.

    It is the trial's one run, so it goes on after a pause, and `MlflowListener` writes to it too.
    If MLflow cannot be reached, it warns and yields None.
    """
    assignment = attempt_of(checked_trial(trial)).assignment
    if (own := _current.get()) and own.trial is trial:
        yield own.take()
    else:
        with _as_its_run(_Runs(assignment.study, assignment.study_uid), trial) as own:
            yield own.take()


class _OwnRun:
    """The trial's run as its objective uses it. MLflow is not called until the objective logs."""

    def __init__(self, runs: "_Runs", trial: Trial) -> None:
        self._runs, self.trial = runs, trial
        self._run: Any = None
        self._is_taken = self._has_failed = False

    def start_run(self, run_id: str | None = None, *arguments: Any, **options: Any) -> Any:
        """Stand in for MLflow's. Only a run named by its id, or nested in this one, is another."""
        if run_id or (self._is_taken and options.get("nested")):
            is_inside = mlflow.active_run() is not None
            return _start_run(run_id, *arguments, **options | {"nested": is_inside})
        if not (run := self.take()):
            return nullcontext()
        if tags := options.get("tags"):
            mlflow.set_tags(tags)
        if name := options.get("run_name"):
            mlflow.set_tag("mlflow.runName", name)
        return run

    def take(self) -> Any:
        """Open it for the objective, whose further runs are then nested in it."""
        self._is_taken = True
        return self.open()

    def open(self) -> Any:
        if not self._has_failed and not self._is_active():
            try:
                found = self._runs.here().of(run_key(self.trial))
                # MLflow will resume a run only of the experiment that is set.
                with replaced(vars(fluent), {"_active_experiment_id": found.experiment_id}):
                    self._run = _KeptOpen(_start_run(found.run_id, nested=True))
            except Exception as error:
                self._has_failed = True
                warn_of(self.trial, "MLflow", error)
        return None if self._has_failed else self._run

    def guarded(self, log: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if mlflow.active_run() is None:
            self.take()
        if not self._has_failed:
            try:
                return log(*arguments, **options)
            except mlflow.MlflowException as error:
                warn_of(self.trial, "MLflow", error)
        return None

    def end(self, status: str) -> None:
        try:
            while self._is_active():
                is_own = mlflow.active_run().info.run_id == self._run.info.run_id
                mlflow.end_run(status if is_own else "KILLED")
            if self._run and is_rehearsal(self.trial):
                mlflow.delete_run(self._run.info.run_id)
        except Exception as error:
            warn_of(self.trial, "MLflow", error)

    def _is_active(self) -> bool:
        held = (each.info.run_id for each in fluent._active_run_stack.get())  # noqa: SLF001
        return self._run is not None and self._run.info.run_id in held


class _KeptOpen(mlflow.ActiveRun):  # type: ignore[misc]
    def __exit__(self, *_: object) -> None:
        """Leave it open. MLflow would take a pause or a prune for a failure."""


def _stand_in(*arguments: Any, **options: Any) -> Any:
    """Replace `mlflow.start_run`. A module may keep this past the trial that imported it."""
    return (own.start_run if (own := _current.get()) else _start_run)(*arguments, **options)


def _guarded(log: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    return (partial(own.guarded, log) if (own := _current.get()) else log)(*arguments, **options)


@contextmanager
def _as_its_run(runs: "_Runs", trial: Trial) -> Iterator[_OwnRun]:
    """Have whatever is logged through MLflow's functions go to the trial's run."""
    attempt, own, status = attempt_of(trial), _OwnRun(runs, trial), "FAILED"
    guards = {name: partial(_guarded, getattr(fluent, name)) for name in _GUARDED}
    starter, token = {"start_run": _stand_in}, _current.set(own)
    with replaced(vars(mlflow), guards | starter), replaced(vars(fluent), starter):
        if mlflow.active_run():  # Or it would go to the script's.
            own.open()
        try:
            yield own
            status = "FINISHED"
        except (Unwind, KeyboardInterrupt):
            status = "SCHEDULED"
            raise
        finally:
            if attempt.stopped:
                status = "SCHEDULED" if isinstance(attempt.decision, Pause) else "KILLED"
            _current.reset(token)
            own.end(status)


@contextmanager
def _in_the_environment(runs: "_Runs", trial: Trial) -> Iterator[None]:
    """Have a program's `mlflow.start_run` open the trial's run."""
    variables = {}
    try:
        found = runs.of(run_key(trial))
        variables = {"RUN_ID": found.run_id, "EXPERIMENT_ID": found.experiment_id}
    except Exception as error:
        warn_of(trial, "MLflow", error)
    variables["TRACKING_URI"] = runs.uri
    with replaced(os.environ, {f"MLFLOW_{name}": value for name, value in variables.items()}):
        try:
            yield
        finally:
            with suppress(Exception):
                if is_rehearsal(trial):
                    runs.client().delete_run(variables["RUN_ID"])


class _Runs:
    """Finds the run of a trial, or makes it, in the store and experiment that are set now."""

    def __init__(self, study: str, uid: str) -> None:
        self.uri, self._study, self._uid = mlflow.get_tracking_uri(), study, uid
        # The run that the script has open, in which new ones are nested.
        self.outer = (active := mlflow.active_run()) and active.info.run_id
        # MLflow would ask its server about one that the environment names.
        named = os.environ.get("MLFLOW_EXPERIMENT_NAME")
        self._experiment = vars(fluent)["_active_experiment_id"] or os.environ.get(
            "MLFLOW_EXPERIMENT_ID"
        )
        if not (self._experiment or named):
            self._experiment = fluent._get_experiment_id()  # noqa: SLF001
        self._experiment_name = named or study

    def here(self) -> "_Runs":
        """Return these, unless an objective has turned to another store."""
        return self if mlflow.get_tracking_uri() == self.uri else _Runs(self._study, self._uid)

    def client(self) -> Any:
        return mlflow.MlflowClient(self.uri)

    def of(self, name: str) -> Any:
        client = self.client()
        if self._experiment in (None, _DEFAULT_EXPERIMENT) and self._experiment_name:
            with suppress(mlflow.MlflowException):  # It exists.
                client.create_experiment(self._experiment_name)
            self._experiment = client.get_experiment_by_name(self._experiment_name).experiment_id
        # A program that is run by hand has no study, and gets a new run each time.
        key, number = f"{self._uid or time.time_ns()}-{name}", name.partition("-")[0]
        tags = {_ID_TAG: key, "forktune.study": self._study, "forktune.trial": number}
        if parent := (self.of(number).run_id if "replicate" in name else self.outer):
            tags[_PARENT_TAG] = parent
        while not (found := self._with(key)):
            made = client.create_run(self._where, tags=tags, run_name=f"trial-{name}")
            # An objective and the listener may both be making it.
            if len(self._with(key)) <= 1:
                return made.info
            client.delete_run(made.info.run_id)
            time.sleep(random.SystemRandom().random())
        if len(found) > 1:
            time.sleep(1)  # Of two that were made at once, at least one is about to be deleted.
            found = self._with(key)
        return found[0].info if found else self.of(name)

    @property
    def _where(self) -> str:
        return self._experiment or _DEFAULT_EXPERIMENT

    def _with(self, key: str) -> list[Any]:
        return list(self.client().search_runs([self._where], f"tags.`{_ID_TAG}` = '{key}'"))


def _name(name: str) -> str:
    """Return it in the characters that MLflow allows."""
    return re.sub(r"[^\w\-. /:]", "_", name)[:250]
