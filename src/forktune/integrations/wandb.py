"""A study's trials as runs in Weights & Biases."""

import time
from typing import Any

from forktune.core.extras import needs_extra
from forktune.core.results import FrozenTrial
from forktune.integrations._tracking import Tracker, numbered, scalars_by_step, state_of
from forktune.study import Study

with needs_extra("wandb", "The Weights & Biases listener"):
    import wandb

__all__ = ["WandbListener"]

_REPORTS = "forktune/reports"


class WandbListener(Tracker):
    """Keeps one run for each trial of `study`, for `run(listeners=[...])`.

    A run goes on across pauses and reruns. Its summary has the trial's state, reason and parent,
    and only a trial that failed is marked as failed. `options`, such as `project`, go to
    `wandb.init`. The runs' group is by default the study's name.
    """

    def __init__(self, study: Study, **options: Any) -> None:
        super().__init__(study)
        self._options: dict[str, Any] = {
            "group": study.name,
            "settings": {"silent": True, "console": "off"},
        } | options
        self._open: dict[int, Any] = {}
        self._steps: dict[int, set[int]] = {}

    def _write(self, trial: FrozenTrial) -> None:
        run = self._open.get(trial.number) or self._start(trial)
        run.config.update(trial.params, allow_val_change=True)
        for step, scalars in scalars_by_step(trial, self._steps[trial.number]):
            run.log({"step": step, **scalars})
            self._steps[trial.number].add(step)
        facts = {"state": state_of(trial), "reason": trial.reason, "parent": trial.parent}
        run.summary.update(
            {f"forktune/{name}": value for name, value in facts.items()}
            | {_REPORTS: len(trial.reports), **numbered("score", trial.values or ())}
        )
        if trial.state.finished:
            self._open.pop(trial.number).finish(exit_code=int(trial.state == "failed"))

    def _start(self, trial: FrozenTrial) -> Any:
        identity = {"id": f"{self._uid}-{trial.number}", "name": f"trial-{trial.number}"}
        options: dict[str, Any] = self._options | identity
        run = wandb.init(**options, resume="allow", reinit="create_new")
        run.define_metric("*", step_metric="step")
        logged = list(trial.reports)[: run.summary.get(_REPORTS, 0) if run.resumed else 0]
        self._steps.setdefault(trial.number, set(logged))
        self._open[trial.number] = run
        return run

    def _close(self) -> None:
        while self._open:
            self._open.popitem()[1].finish()
            self._wrote_at = time.monotonic()
