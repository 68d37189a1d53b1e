"""A Hydra multirun as a study."""

import hashlib
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

from hydra.errors import CompactHydraException
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from forktune.cli.plugin_tables import SCHEDULERS, build
from forktune.cli.space_table import read_space
from forktune.cli.study_file import STUDY_KEYS, StudyFile
from forktune.cli.tables import result_lines
from forktune.core import checks
from forktune.core.errors import ForktuneError, RunFailedError
from forktune.core.states import TrialState
from forktune.hydra_sweeper.jobs import Jobs, Task, log, run_trial
from forktune.hydra_sweeper.keys import is_grid, make_sampler, read_keys
from forktune.hydra_sweeper.overrides import Overrides
from forktune.running.listeners import STOP, Event
from forktune.running.summary import RunSummary
from forktune.storage.urls import hide_passwords
from forktune.study import Study

# With other values of these, a sweep that has no name is another one.
_IDENTIFYING = {*STUDY_KEYS, "scheduler", "sampler", "custom_search_space"}
_IDENTIFYING -= {"storage", "horizon", "keep_best", "learn_from", "rehearse", "sizes"}


def sweep(config: DictConfig, context: HydraContext, task: Task, arguments: list[str]) -> None:
    try:
        _sweep(config, context, task, arguments)
    except ForktuneError as error:
        raise CompactHydraException(f"forktune: {error}") from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None


def _sweep(config: DictConfig, context: HydraContext, task: Task, arguments: list[str]) -> None:
    keys, overrides = read_keys(config), Overrides()
    for key, entry in keys["space"].items():
        overrides.search(key, entry)
    lines = [*(f"{key}={value}" for key, value in keys["params"].items()), *arguments]
    overrides.read(lines, context.config_loader, is_grid=is_grid(keys))
    space, plugins = read_space(overrides.space), {}
    if "scheduler" in keys:
        plugins["scheduler"] = build("scheduler", keys["scheduler"], SCHEDULERS)
    if "sampler" in keys:
        plugins["sampler"] = make_sampler(keys["sampler"], space)

    app = OmegaConf.to_yaml(OmegaConf.masked_copy(config, [str(k) for k in config if k != "hydra"]))
    definition = _digest(app, sorted(overrides.fixed.values()))
    identity = _digest(definition, overrides.space, [keys.get(key) for key in sorted(_IDENTIFYING)])
    keys.setdefault("name", f"{config.hydra.job.name}-{identity}")
    file = StudyFile(Path(config.hydra.runtime.cwd, config.hydra.job.name), keys, space, plugins)
    custom, replicates = keys.get("custom_search_space"), keys.get("replicates", 1)
    (jobs := Jobs(config, context, overrides, space, custom, replicates)).check()
    objective, options = partial(run_trial, jobs, task, definition), file.run_options()
    # Some of the script's arguments only say where to run. The rest are in `definition`.
    vars(objective)["ignores_script_arguments"] = True
    guard = _FailureRate(keys.get("max_failure_rate", 1), options.get("workers", 1))
    file.check_run(objective, options)

    (folder := Path(config.hydra.sweep.dir)).mkdir(parents=True, exist_ok=True)
    OmegaConf.save(config, folder / "multirun.yaml")
    with file.open() as study:
        log.info(
            f"To see the trials: forktune show {hide_passwords(file.storage)} --study {file.name}"
        )
        summary = study.run(objective, **options, listeners=[guard])
        OmegaConf.save(
            OmegaConf.create(_results(study, summary)), folder / "optimization_results.yaml"
        )
        for trial in [summary.best] if summary.best else study.pareto_front:
            log.info(
                "\n".join(
                    [
                        "Best:" if summary.best else "On the Pareto front:",
                        *result_lines(trial, study.schedule(trial.number), study.unit),
                    ]
                )
            )
    if guard.fault or summary.stopped_by == "failures":
        raise RunFailedError(guard.fault or summary.reason)


def _results(study: Study, summary: RunSummary) -> dict[str, Any]:
    """Return what the Optuna sweeper writes, and the schedule of a winner that was forked."""
    if (best := summary.best) is None:
        front = [{"params": t.params, "values": list(t.values or ())} for t in study.pareto_front]
        return {"name": "forktune", "solutions": front}
    results = {"name": "forktune", "best_params": best.params, "best_value": best.value}
    schedule = [{"from_step": step, "params": dict(params)} for step, params in study.schedule()]
    return results | ({"schedule": schedule} if len(schedule) > 1 else {})


def _digest(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=4).hexdigest()


class _FailureRate:
    """A listener that stops the run once too great a share of its trials have failed."""

    def __init__(self, most: object, workers: int) -> None:
        self._most, self._workers = checks.finite("max_failure_rate", most, minimum=0), workers
        self._ended: Counter[TrialState] = Counter()
        self.fault: str | None = None

    def __call__(self, event: Event) -> object:
        self._ended[event.state] += event.kind == "ended"
        failed, ended = self._ended[TrialState.FAILED], self._ended.total()
        if not self.fault and failed > self._most * max(ended, self._workers):
            self.fault = (
                f"{failed} of {ended} trials failed, which is over max_failure_rate="
                f"{self._most:g}. Trial {event.trial}: {event.reason}"
            )
        return STOP if self.fault else None
