"""A study's trials as runs in Weights & Biases.

A run takes one writer at a time. If the objective calls `wandb.init`, that is the process which
trains, and the listener waits until it has left.
"""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any

from forktune.core.extras import needs_extra
from forktune.core.result import FrozenTrial, Result
from forktune.integrations._tracking import (
    Tracker,
    facts_of,
    is_rehearsal,
    replaced,
    run_key,
    scalars_by_step,
    scalars_of,
    summary_of,
    warn_of,
)
from forktune.running.scopes import Scope
from forktune.study import Study
from forktune.trial import Trial, attempt_of

with needs_extra("wandb", "The Weights & Biases listener"):
    import wandb

__all__ = ["WandbListener"]

_REPORTS = "forktune/reports"
# The attribute that tells the listener of an objective's own run, and where that is.
_OWN_RUN = "wandb"
_PLACE = ("entity", "project", "mode", "dir")
# What `wandb.init` points at its run.
_GLOBALS = (
    *("config", "summary", "log", "save", "watch", "unwatch", "alert", "define_metric"),
    *("use_artifact", "log_artifact", "log_model", "use_model", "link_model", "mark_preempting"),
)
# An objective in this process has `wandb.init` replaced.
_init = wandb.init
_openers: list[Callable[..., Any]] = []


class WandbListener(Tracker):
    """Keeps one run for each trial of `study`, for `run(listeners=[...])`.

    A run goes on across pauses and reruns, and `wandb.init()` in the objective returns it. Its
    summary has the trial's result, and only a trial that failed is marked as failed. `options`,
    such as `project`, go to `wandb.init`. The runs' group is by default the study's name.
    """

    def __init__(self, study: Study, **options: Any) -> None:
        super().__init__(study)
        self._options = options
        self._open: dict[int, Any] = {}
        # By trial: how many reports its run has, and the keys of the result that it was given.
        self._logged: dict[int, int] = {}
        self._keys: dict[int, set[str]] = {}
        self._is_a_program = False

    def scope(self, *, is_a_program: bool) -> Scope:
        self._is_a_program = is_a_program
        return partial(_in_the_environment if is_a_program else _as_its_run, self._options)

    def _write(self, trial: FrozenTrial, result: Result) -> bool:
        number, own = trial.number, trial.attrs.get(_OWN_RUN)
        is_own = self._is_a_program or isinstance(own, dict)
        is_busy = self._is_training(number) or trial.state == "running"
        if is_own:
            self._let_go(number)
        # Until its first report, an objective may yet open the run.
        is_due = trial.state.finished or (trial.reports and (self._is_last_pass or not is_own))
        if not is_due or (is_own and is_busy):
            return False
        place = {key: self._options.get(key) for key in _PLACE}
        place |= own if isinstance(own, dict) else {}
        record = _Record(f"{self._uid}-{number}", place)
        if number not in self._open:
            if record.summary == repr(summary_of(trial, result)):
                return True
            if is_busy and not self._is_training(number):
                return False  # Another driver is writing it.
            labels = {} if is_own else _labelled(self._options, self._study.name, str(number))
            self._start(number, record, labels | place)
        run = self._open[number]
        if is_own:
            run.config.setdefaults(trial.params)
        else:
            run.config.update(trial.params, allow_val_change=True)
        # Each row takes a step of W&B's, which an objective that goes on may count on having.
        if trial.state.finished or not is_own:
            for step, scalars in list(scalars_by_step(trial, set()))[self._logged[number] :]:
                run.log({"step": step, **scalars})
                self._logged[number] += 1
        # What an earlier result had, and this one lacks, is emptied.
        scored = dict.fromkeys(self._keys.get(number, ())) | scalars_of(result)
        self._keys[number] = set(scored)
        facts = {f"forktune/{name}": value for name, value in facts_of(trial).items()}
        run.summary.update(facts | scored | {_REPORTS: self._logged[number]})
        if trial.state.finished or is_own:
            self._let_go(number, failed=trial.state == "failed")
        record.keep(repr(summary_of(trial, result)), self._logged[number])
        return True

    def _start(self, number: int, record: "_Record", options: dict[str, Any]) -> None:
        quiet: dict[str, Any] = {"settings": {"silent": True, "console": "off"}}
        run = self._open[number] = _init(**quiet | options | _identity(record.id))
        for pattern in ("value*", "metrics/*"):
            run.define_metric(pattern, step_metric="step")
        held = run.summary.get(_REPORTS, 0) if run.resumed else record.reports
        self._logged.setdefault(number, held)

    def _let_go(self, number: int, *, failed: bool = False) -> None:
        if run := self._open.pop(number, None):
            run.finish(exit_code=int(failed))

    def _close(self) -> None:
        for number in list(self._open):
            self._let_go(number)
            self._wrote_at = time.monotonic()


class _Record:
    """What a run was last given, kept beside W&B's own files. Asking W&B would mean opening it."""

    def __init__(self, run_id: str, place: dict[str, Any]) -> None:
        root = Path(place["dir"] or os.environ.get("WANDB_DIR", "."))
        self.id, self._path = run_id, root / "wandb" / "forktune" / f"{run_id}.json"
        self._place = [str(place[key] or os.environ.get(f"WANDB_{key.upper()}")) for key in _PLACE]
        self.summary, self.reports = "", 0
        with suppress(OSError, ValueError):
            kept_place, *kept = json.loads(self._path.read_bytes())
            if kept_place == self._place:
                self.summary, self.reports = kept

    def keep(self, summary: str, reports: int) -> None:
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.write_text(json.dumps([self._place, summary, reports]))


class _OwnRun(wandb.Run):  # type: ignore[misc]
    def __exit__(self, *_: object) -> None:
        """Leave it open. W&B would take a pause or a prune for a crash, and print its traceback."""


def _stand_in(*arguments: Any, **keywords: Any) -> Any:
    """Take the place of `wandb.init`. A module may keep it past the trial that imported it."""
    given = signature(_init).bind(*arguments, **keywords).arguments
    asked = {name: value for name, value in given.items() if value is not None}
    return (_openers[-1] if _openers else _init)(**asked)


@contextmanager
def _as_its_run(options: dict[str, Any], trial: Trial) -> Iterator[None]:
    """Have `wandb.init` return the trial's run. One that the script has open is set aside."""
    attempt, key, outer, opened = attempt_of(trial), run_key(trial), wandb.run, list[Any]()

    def open_run(**asked: Any) -> Any:
        if opened and wandb.run is opened[-1]:
            if asked.get("config") is not None:
                wandb.config.update(asked["config"], allow_val_change=True)
            return wandb.run
        merged = _labelled(options, attempt.assignment.study, key) | asked
        merged |= {name: options[name] for name in _PLACE if name in options}
        if is_rehearsal(trial):
            merged["mode"] = "disabled"
        elif trial.replicate == 0:
            trial.set_attr(_OWN_RUN, {k: str(merged[k]) for k in _PLACE if merged.get(k)})
        try:
            run = _init(**merged | _identity(f"{attempt.assignment.study_uid}-{key}"))
        except Exception as error:
            warn_of(trial, "W&B", error)
            run = _init(mode="disabled", reinit="create_new", config=merged.get("config"))
        run.__class__ = _OwnRun
        opened.append(run)
        vars(wandb).update({name: getattr(run, name) for name in _GLOBALS}, run=run)
        return run

    as_they_are = {name: getattr(wandb, name) for name in ("run", *_GLOBALS)}
    with replaced(vars(wandb), as_they_are | {"init": _stand_in}):
        _openers.append(open_run)
        try:
            if outer:  # Or what the objective logs would go there.
                place = {
                    "entity": outer.entity,
                    "project": outer.project,
                    "mode": outer.settings.mode,
                }
                open_run(config=dict(outer.config), **place)
            yield
        finally:
            _openers.pop()
            try:
                if opened and wandb.run is opened[-1]:
                    wandb.finish()
            except Exception as error:
                warn_of(trial, "W&B", error)


@contextmanager
def _in_the_environment(options: dict[str, Any], trial: Trial) -> Iterator[None]:
    """Have a program's `wandb.init` open the trial's run."""
    assignment, key = attempt_of(trial).assignment, run_key(trial)
    merged = _labelled(options, assignment.study, key)
    merged |= {"mode": "disabled"} if is_rehearsal(trial) else {}
    variables = {name.upper(): merged.get(name) for name in (*_PLACE, "name")}
    variables |= {
        "RUN_ID": f"{assignment.study_uid}-{key}",
        "RUN_GROUP": merged["group"],
        "RESUME": "allow",
    }
    with replaced(os.environ, {f"WANDB_{k}": str(v) for k, v in variables.items() if v}):
        yield


def _labelled(options: dict[str, Any], study: str, key: str) -> dict[str, Any]:
    return {"group": study} | options | {"name": f"trial-{key}"}


def _identity(run_id: str) -> dict[str, Any]:
    return {"id": run_id, "resume": "allow", "reinit": "create_new"}
